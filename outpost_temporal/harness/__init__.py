"""The parts of the built-in loop. The workflow drives them, one activity at a time."""
