"""How a turn runs on its host: `loop` for the built-in loop, and `cli_agent` for an agent CLI."""
