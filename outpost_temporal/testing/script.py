"""What a script sees of a request, and what it may answer."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from outpost_temporal.domain.usage import Tokens

Format = Literal["anthropic", "openai", "openai-responses", "gemini"]
Stop = Literal["end", "tool_calls", "max_tokens", "refusal", "context_window"]

_USUAL_USAGE = Tokens(input=100, cached=40, output=10)


@dataclass(frozen=True)
class Call:
    """A tool call. A string `input` is sent as it is, so it may be broken JSON.

    The default `id` is derived from the request: a retry gets the same one, and a later step another.
    `namespace` is for the Responses API, where tools may be grouped.
    """

    name: str
    input: Mapping[str, Any] | str
    id: str | None = None
    namespace: str | None = None

    @property
    def arguments(self) -> str:
        return self.input if isinstance(self.input, str) else json.dumps(dict(self.input))


@dataclass(frozen=True)
class Reply:
    """A streamed answer: thinking, then text, then calls.

    `usage=None` reports none, and `stop` forces the finish reason whatever the calls. After the first
    delta is on the wire, `pause` is called, and then `cut` drops the connection or `error` ends the
    stream with an error event: an overload, or a `Fault`.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    thinking: str | None = None
    usage: Tokens | None = _USUAL_USAGE
    stop: Stop | None = None
    cut: bool = False
    error: "Literal['overloaded'] | Fault | None" = None
    pause: Callable[[], object] | None = None

    @property
    def finish(self) -> Stop:
        return self.stop or ("tool_calls" if self.calls else "end")


@dataclass(frozen=True)
class Fault:
    """An HTTP error, in the shape of the vendor whose API was called."""

    status: int
    message: str = ""
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Seen:
    """A valid request, in no vendor's format.

    `step` is the number of assistant turns in it. `timeline` holds (kind, text) pairs of the kinds "user",
    "assistant", "call" (whose text is the tool's name) and "result". Header names are in lower case.
    """

    format: Format
    model: str
    system: str
    tools: list[str]
    step: int
    timeline: list[tuple[str, str]]
    headers: Mapping[str, str] = field(repr=False)
    body: Mapping[str, Any] = field(repr=False)

    @property
    def prompts(self) -> list[str]:
        return [text for kind, text in self.timeline if kind == "user"]

    @property
    def results(self) -> list[str]:
        return [text for kind, text in self.timeline if kind == "result"]


Script = Sequence[Reply | Fault] | Callable[[Seen], Reply | Fault]
