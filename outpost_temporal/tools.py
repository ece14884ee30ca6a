"""The built-in tools, in sets."""

from outpost_temporal.harness.tools import edit, files, git, plan, search, shell

__all__ = ["edit", "files", "git", "plan", "search", "shell"]
