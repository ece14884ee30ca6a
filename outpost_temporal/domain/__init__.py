"""Values and pure rules. Nothing here does I/O, so workflow code may use all of it."""
