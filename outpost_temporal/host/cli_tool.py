"""An import path of release 0.1.0, kept for users' programs. The code is in `agents.cli_tool`."""

from outpost_temporal.agents.cli_tool import CliTool, CliToolOptions

__all__ = ["CliTool", "CliToolOptions"]
