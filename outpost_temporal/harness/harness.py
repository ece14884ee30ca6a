"""The built-in loop, as its user sets it up."""

from collections.abc import Iterable

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import Limits, ToolExecution
from outpost_temporal.harness.model import Provider
from outpost_temporal.harness.tool import Tool

_PREAMBLE = (
    "You are a coding agent, working unattended in a git repository. Paths are relative to its top. "
    "Whatever you change is saved on a branch. When the task is done, answer with what you did."
)


class Harness:
    """A model provider, the tools that its model may call, and the rules of the loop."""

    def __init__(
        self,
        provider: Provider,
        *,
        instructions: str = "",
        tools: Iterable[Tool | Iterable[Tool]] = (),
        limits: Limits | None = None,
        tool_execution: ToolExecution | None = None,
    ) -> None:
        self.provider = provider
        self.instructions = instructions or _PREAMBLE
        self.tools = _by_name(tools)
        self.limits = limits or Limits()
        self.tool_execution = tool_execution or ToolExecution()


def _by_name(entries: Iterable[Tool | Iterable[Tool]]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for entry in entries:
        for tool in entry if isinstance(entry, Iterable) and not isinstance(entry, str) else [entry]:
            if not isinstance(tool, Tool):
                raise OutpostError("configuration", f"{tool!r} is not a tool. Put @tool on the function.")
            if tools.setdefault(tool.name, tool) is not tool:
                raise OutpostError("configuration", f"Two tools are named {tool.name}. Rename one.")
    return tools
