"""The user's functions at fixed points of the loop. Each is plain or async, and takes a `ToolContext` first."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias, TypeVar

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Message, ToolCall, ToolResult
from outpost_temporal.harness.tool import ToolContext

T = TypeVar("T")
Maybe: TypeAlias = Awaitable[T | None] | T | None


@dataclass(frozen=True)
class Deny:
    """From `before_tool`: do not run the call, and tell the model why."""

    reason: str


@dataclass(frozen=True)
class Rewrite:
    """From `before_tool`: run the call with this input, if the schema and the permissions allow it."""

    input: Mapping[str, Any]


@dataclass(frozen=True)
class Hooks:
    """Each list runs in order. To return None changes nothing; to raise fails the turn."""

    session_start: Sequence[Callable[[ToolContext, str], Maybe[str]]] = ()
    """Gets the prompt, and may return more instructions."""
    before_model: Sequence[Callable[[ToolContext, Sequence[Message]], Maybe[None]]] = ()
    after_model: Sequence[Callable[[ToolContext, Message], Maybe[None]]] = ()
    before_tool: Sequence[Callable[[ToolContext, ToolCall], Maybe[Deny | Rewrite]]] = ()
    after_tool: Sequence[Callable[[ToolContext, ToolCall, ToolResult], Maybe[str]]] = ()
    """May return the text that the model gets in place of the result's."""
    stop: Sequence[Callable[[ToolContext, str], Maybe[str]]] = ()
    """Gets the answer, and may return words that send the model back to work."""

    def __post_init__(self) -> None:
        for point in fields(self):
            hooks = getattr(self, point.name)
            if not isinstance(hooks, Sequence) or not all(map(callable, hooks)):
                raise OutpostError("configuration", f"hooks.{point.name} must be a list of functions.")
