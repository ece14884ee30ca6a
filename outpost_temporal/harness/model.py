"""The seam between the built-in loop and a vendor's API."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pydantic import JsonValue

from outpost_temporal.domain.messages import Message
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: Mapping[str, JsonValue]


@dataclass(frozen=True)
class ModelRequest:
    model: Model
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    cache: dict[object, object] = field(default_factory=dict, compare=False, repr=False)
    """Where a provider may keep what it has worked out, for the turn's next request. It may be emptied at any time."""


@dataclass(frozen=True)
class Delta:
    """A piece of the answer's text. It is empty when the stream only shows a sign of life."""

    text: str = ""


@dataclass(frozen=True)
class Reply:
    """A whole response. `tokens` is None when the server reported no final count."""

    message: Message
    stop: Literal["end", "max_tokens", "refusal"]
    tokens: Tokens | None
    warning: str | None = None
    """A reason to doubt it, for the dispatch's warnings."""


class ProviderError(Exception):
    """A request that got no reply.

    `kind` says whether trying again can help. `billed` is true when the server may have charged for
    tokens that it never reported.
    """

    def __init__(
        self,
        kind: Literal["transient", "unreachable", "quota", "too_long", "fatal"],
        message: str,
        *,
        retry_after_s: float | None = None,
        billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_s = retry_after_s
        self.billed = billed


class Provider(Protocol):
    @property
    def vendor(self) -> str:
        """Whose price list applies."""

    @property
    def api_key_env(self) -> str | None:
        """The variable that holds the key, or None when the provider needs none."""

    def prepare(self, model: Model) -> None:
        """Import what requests need, and raise `OutpostError` for options that the API lacks."""

    def stream(self, request: ModelRequest, api_key: str | None) -> AsyncGenerator[Delta | Tokens | Reply]:
        """Send one request, never retried. Yields a `Reply` last, or raises `ProviderError`.

        `Tokens` on the way are the request's counts so far.
        """
