"""The built-in tools, in sets."""

from outpost_temporal.harness.tools import ask, edit, files, git, plan, search, shell

__all__ = ["ask", "edit", "files", "git", "plan", "search", "shell"]
