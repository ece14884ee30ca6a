"""The activities of the built-in loop."""
