"""One vocabulary for what agents do, whichever kind they are."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.domain.values import Value


class _Event(Value):
    cursor: int = 0
    """Pass it to `events(after=…)` to read on from here."""
    at: datetime | None = None


class Step(_Event):
    """A model request begins."""

    kind: Literal["step"] = "step"
    index: int
    model: str


class TextDelta(_Event):
    """Text as it streams. A `Text` with all of it follows, or a `Discarded`."""

    kind: Literal["text-delta"] = "text-delta"
    text: str


class Text(_Event):
    """A whole message of the agent's."""

    kind: Literal["text"] = "text"
    text: str


class Reasoning(_Event):
    kind: Literal["reasoning"] = "reasoning"
    text: str


class Discarded(_Event):
    """An attempt failed: the text deltas since the last `Step` or `Discarded` are void."""

    kind: Literal["discarded"] = "discarded"
    reason: str


class Tool(_Event):
    kind: Literal["tool"] = "tool"
    name: str
    input: JsonValue = None
    call_id: str | None = None


class ToolResult(_Event):
    """The start and end of a tool's result. `stored` names the whole in the store."""

    kind: Literal["tool-result"] = "tool-result"
    call_id: str | None = None
    name: str = ""
    preview: str = ""
    is_error: bool = False
    stored: str | None = None


class Spend(_Event):
    """Tokens spent since the last such event."""

    kind: Literal["usage"] = "usage"
    tokens: Tokens
    model: str | None = None


class Steered(_Event):
    """An instruction reached the agent."""

    kind: Literal["steer"] = "steer"
    text: str


class Notice(_Event):
    kind: Literal["warning"] = "warning"
    message: str


class Closed(_Event):
    """The last event of a dispatch."""

    kind: Literal["closed"] = "closed"


def summary(name: str, input: JsonValue) -> str:
    """A tool call on one line: its name, and its first few short inputs."""
    values = list(input.values())[:3] if isinstance(input, dict) else [input]
    words = [" ".join(map(str, value)) if isinstance(value, list) else value for value in values]
    shown = [
        word for at, word in enumerate(words) if isinstance(word, str) and (at == 0 or word.isprintable())
    ]
    return line(f"{name}: {' '.join(shown)}" if shown else name)


Event = Annotated[
    Step | TextDelta | Text | Reasoning | Discarded | Tool | ToolResult | Spend | Steered | Notice | Closed,
    Field(discriminator="kind"),
]
