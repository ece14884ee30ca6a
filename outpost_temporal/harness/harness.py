"""The built-in loop, as its user sets it up."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.plan import Limits, LoopPlan, ToolExecution
from outpost_temporal.harness.context import ContextStrategy, Summarize
from outpost_temporal.harness.hooks import Hooks
from outpost_temporal.harness.mcp import McpServer
from outpost_temporal.harness.model import Provider
from outpost_temporal.harness.permissions import Permissions
from outpost_temporal.harness.routing import Routing, usable_models
from outpost_temporal.harness.skills import FromRepository, Skill, skills_in
from outpost_temporal.harness.tool import FunctionTool, Tool, ToolContext, Traits
from outpost_temporal.harness.tools import edit, files, git, plan, search, shell

Instruction = str | FromRepository | Callable[[ToolContext], str | Awaitable[str]]

_SUMMARIZE = Summarize()
BUILTIN_TOOLS = (*files, *search, *edit, *git, *shell, *plan)
_STANDARD_TOOLS = ("load_skill", *(tool.name for tool in BUILTIN_TOOLS))


class Harness:
    """A model provider, the tools that its model may call, and the rules of the loop.

    `instructions` replace the default prompt, and with it the repository's own instructions and skills.
    `extra_instructions` are added to either.

    With `context=None` nothing is compacted, and a conversation that outgrows the model fails with `limit`.
    """

    def __init__(
        self,
        provider: Provider,
        *,
        instructions: Instruction | Sequence[Instruction] = (),
        extra_instructions: str = "",
        tools: Iterable[Tool | Iterable[Tool]] = (),
        limits: Limits | None = None,
        tool_execution: ToolExecution | None = None,
        permissions: Permissions | None = None,
        hooks: Hooks | None = None,
        context: ContextStrategy | None = _SUMMARIZE,
        skills: Iterable[Skill | FromRepository | Path | str] = (),
        mcp_servers: Mapping[str, McpServer] = {},
        routing: Routing | None = None,
    ) -> None:
        if context is not None and not isinstance(context, ContextStrategy):
            raise OutpostError("configuration", "context needs `trigger_tokens` and an async `compact`.")
        if not isinstance(extra_instructions, str):
            raise OutpostError("configuration", "extra_instructions must be a text.")
        if isinstance(instructions, str) or not isinstance(instructions, Sequence):
            instructions = [instructions] if instructions else []
        self.provider = provider
        self.has_default_prompt = not instructions
        self.instructions: Sequence[Instruction] = instructions
        self.extra_instructions = extra_instructions
        self.skills = list(_skills(skills))
        self.tools = _by_name([*tools, *(skill.tools for skill in self.skills if isinstance(skill, Skill))])
        self.limits = limits or Limits()
        self.tool_execution = tool_execution or ToolExecution()
        self.permissions = permissions
        self.hooks = hooks or Hooks()
        self.context = context
        self.mcp_servers = dict(mcp_servers)
        self.routing = routing
        if permissions:
            permissions.check_names({*_STANDARD_TOOLS, *self._tool_names()})

    def _tool_names(self) -> Iterator[str]:
        """With those of its subagents, which inherit its permissions."""
        for name, tool in self.tools.items():
            yield name
            if isinstance(tool, Subagent):
                yield from tool.harness._tool_names()

    @property
    def plan(self) -> LoopPlan:
        return LoopPlan(limits=self.limits.recorded(), concurrency=self.tool_execution.concurrency)

    def family(self, model: Model) -> Iterator[tuple["Harness", Model]]:
        """This harness and those of its subagents, each with every model that it may use."""
        for candidate in usable_models(model, self.routing):
            yield self, candidate
        for tool in self.tools.values():
            if isinstance(tool, Subagent):
                yield from tool.harness.family(tool.model or model)


class Subagent(FunctionTool):
    """A tool that gives a task to another loop, in the same sandbox. By default it uses its parent's model."""

    def __init__(
        self, name: str, description: str, harness: Harness, *, model: Model | str | None = None
    ) -> None:
        def task(
            prompt: Annotated[str, Field(pattern=r"\S", description="The whole task: it sees nothing else")],
        ) -> str:
            return prompt

        task.__doc__ = description
        super().__init__(task, Traits(), name)
        self.harness = harness
        self.model = None if model is None else Model.of(model)


def _skills(entries: Iterable[Skill | FromRepository | Path | str]) -> Iterator[Skill | FromRepository]:
    for entry in entries:
        yield from skills_in(Path(entry)) if isinstance(entry, Path | str) else [entry]


def _by_name(entries: Iterable[Tool | Iterable[Tool]]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for entry in entries:
        for tool in entry if isinstance(entry, Iterable) and not isinstance(entry, str) else [entry]:
            if not isinstance(tool, Tool):
                raise OutpostError("configuration", f"{tool!r} is not a tool. Put @tool on the function.")
            if tools.setdefault(tool.name, tool) is not tool:
                raise OutpostError("configuration", f"Two tools are named {tool.name}. Rename one.")
    return tools
