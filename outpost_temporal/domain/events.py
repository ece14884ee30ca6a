"""One vocabulary for what agents do, whichever kind they are."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import Field, JsonValue

from outpost_temporal.domain.plan_steps import PlanStep
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.domain.values import Value


class _Event(Value):
    cursor: int = 0
    """Pass it to `events(after=…)` to read on from here."""
    at: datetime | None = None
    subagent: str | None = None
    """Set when the event is a subagent's."""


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
    plan: tuple[PlanStep, ...] = added(())
    """The agent's plan, if the call was the built-in `update_plan`."""


class Spend(_Event):
    """Tokens spent since the last such event. An adapter may give the conversation's `cumulative` total instead."""

    kind: Literal["usage"] = "usage"
    tokens: Tokens
    model: str | None = None
    cumulative: bool = False


class MessageUsage(_Event):
    """From adapters only: one request's counts so far. They stand in, once each, until the next `Spend`."""

    kind: Literal["message-usage"] = "message-usage"
    tokens: Tokens
    message_id: str | None = None
    model: str | None = None
    cut: bool = False
    """Its stream broke off, so the next `Spend` can only guess at its output."""


class FileChange(_Event):
    kind: Literal["file-change"] = "file-change"
    paths: list[str]
    call_id: str | None = None
    diff: str = added("")
    """For each file whose text is known: the line `diff PATH`, then up to 200 lines of unified hunks."""


class Conversation(_Event):
    """The CLI's name for its conversation."""

    kind: Literal["conversation"] = "conversation"
    id: str


class Answer(_Event):
    """The last of these is a turn's text. Without one, that is all its `Text`, or else the end of stdout."""

    kind: Literal["result"] = "result"
    text: str


class Failed(_Event):
    """Fails the turn, whatever the exit status. `over_budget` means that the CLI obeyed `Turn.usd_left`."""

    kind: Literal["failure"] = "failure"
    message: str
    over_budget: bool = False
    provider_down: bool = added(False)
    """Whether the CLI gave up because its model's server could not be reached, or kept failing."""


class Quota(_Event):
    """The quota is spent. This matters only if the turn then fails."""

    kind: Literal["quota"] = "quota"
    message: str
    reset_at: datetime | None = None


class Finished(_Event):
    """The CLI has dealt with all the messages that it has taken."""

    kind: Literal["finished"] = "finished"


class ToolOutput(_Event):
    """What a command prints while it runs, up to 64 KB a stream. One that ends at once has only its result."""

    kind: Literal["tool-output"] = "tool-output"
    call_id: str
    stream: Literal["out", "err"]
    text: str


class Stderr(_Event):
    kind: Literal["stderr"] = "stderr"
    text: str


class Raw(_Event):
    """A line of a CLI's stdout: each one when verbose, or else the first thousand that its adapter does not know."""

    kind: Literal["raw"] = "raw"
    line: str


class Exchange(_Event):
    """Only when verbose: a whole request or response. Past 256 KB `body` is left out, but it is `stored`."""

    kind: Literal["model-request", "model-response"]
    body: JsonValue = None
    stored: str


class Decided(_Event):
    """An entry of the audit record."""

    kind: Literal["decision"] = "decision"
    policy: str
    subject: str
    decision: str
    by: str | None = None
    reason: str | None = None


class Compaction(_Event):
    """The conversation was made shorter, and now has this many messages."""

    kind: Literal["compaction"] = "compaction"
    messages: int


class Steered(_Event):
    """An instruction was passed to the agent."""

    kind: Literal["steer"] = "steer"
    text: str


class Notice(_Event):
    kind: Literal["warning"] = "warning"
    message: str


class PhaseChanged(_Event):
    """The dispatch's `status.phase` has become this. Its status says what it waits for."""

    kind: Literal["phase"] = "phase"
    phase: str


class Closed(_Event):
    """The last event of a dispatch."""

    kind: Literal["closed"] = "closed"


def spends(usage: Usage) -> list[Spend]:
    return [Spend(tokens=tokens, model=model) for model, tokens in usage.by_model.items()]


def summary(name: str, input: JsonValue) -> str:
    """A tool call on one line: its name, and its first few short inputs."""
    values = list(input.values())[:3] if isinstance(input, dict) else [input]
    words = [" ".join(map(str, value)) if isinstance(value, list) else value for value in values]
    shown = [
        word for at, word in enumerate(words) if isinstance(word, str) and (at == 0 or word.isprintable())
    ]
    return line(f"{name}: {' '.join(shown)}" if shown else name)


Event = Annotated[
    Step
    | TextDelta
    | Text
    | Reasoning
    | Discarded
    | Tool
    | ToolResult
    | Spend
    | MessageUsage
    | FileChange
    | Conversation
    | Answer
    | Failed
    | Quota
    | Finished
    | ToolOutput
    | Stderr
    | Raw
    | Exchange
    | Decided
    | Compaction
    | Steered
    | Notice
    | PhaseChanged
    | Closed,
    Field(discriminator="kind"),
]

KINDS_IN_0_1 = frozenset(
    """step text-delta text reasoning discarded tool tool-result usage message-usage file-change conversation result
    failure quota finished tool-output stderr raw model-request model-response decision compaction steer warning
    closed""".split()  # noqa: SIM905
)
"""0.1.0's client raises on any other kind, so those go only to a reader that asks for them."""

KINDS = frozenset(
    kind for event in get_args(get_args(Event)[0]) for kind in get_args(event.model_fields["kind"].annotation)
)
"""The kinds that this release knows. A reader passes over the others."""
