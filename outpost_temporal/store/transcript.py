"""A conversation of the built-in loop, as a chain of immutable segments.

Each model request adds one segment, named by its key. Each of its tool calls adds one outcome beside
it. A reference to the last segment therefore stands for the whole conversation.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from outpost_temporal.domain.messages import Message, ToolResult
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.usage import Usage
from outpost_temporal.store.store import Record, Store, Stored, lost

_CONVERSATIONS_KEPT = 4
_RECORDS_KEPT = 8
_NO_RESULT = "This call has no result: it was interrupted, or never ran."


class Segment(Record):
    """One step: what the model was newly told, its reply, and what all attempts at it cost. Or one compaction."""

    parent: str | None
    usage: Usage
    elapsed_s: float
    subagent: str | None = None
    model: str | None = None
    said: Message = Message(role="user", blocks=())
    steers: list[int] = Field(default_factory=list)
    reply: Message = Message(role="assistant", blocks=())
    stop: Literal["end", "max_tokens", "refusal"] = "end"
    size: int = 0
    """The conversation's tokens with this reply, or 0 if the server did not say."""
    least_size: int = 0
    """The same, at the first step after the latest compaction."""
    history: tuple[Message, ...] | None = None
    """A compaction's messages, which stand for all before them."""
    after_refusal: bool = False
    builtins: str | None = added(None)
    """The name of the default prompt and tool schemas that the conversation began with. None for 0.1.0's."""


class ToolOutcome(Record):
    content: str
    is_error: bool = False
    elapsed_s: float = 0
    failure: Failure | None = None


def outcome_name(segment: str, index: int) -> str:
    return f"{segment}.{index}"


class Transcripts:
    """Reads conversations, and remembers the latest so that a step reads only what is new."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: dict[str, Record] = {}
        self._latest: dict[str | None, tuple[Message, ...]] = {}

    async def add(self, name: str, record: Segment | ToolOutcome) -> None:
        await self._store.put(name, record)
        self._recent[name] = record
        if len(self._recent) > _RECORDS_KEPT:
            del self._recent[next(iter(self._recent))]

    async def _get(self, kind: type[Stored], name: str) -> Stored | None:
        return (
            known if isinstance(known := self._recent.get(name), kind) else await self._store.get(kind, name)
        )

    async def segment(self, name: str) -> Segment:
        if segment := await self._get(Segment, name):
            return segment
        raise lost(name)

    async def messages(self, end: str | None) -> tuple[Message, ...]:
        """The conversation through segment `end`, with one result for each tool call, in order."""
        newer: list[Sequence[Message]] = []
        name = end
        while name is not None and name not in self._latest:
            segment = await self.segment(name)
            newer.append(segment.history or await self._messages_of(name, segment))
            name = None if segment.history else segment.parent
        messages = (*self._latest.pop(name, ()), *(message for step in reversed(newer) for message in step))
        self._latest[end] = messages
        if len(self._latest) > _CONVERSATIONS_KEPT:
            del self._latest[next(iter(self._latest))]
        return messages

    async def _messages_of(self, name: str, segment: Segment) -> list[Message]:
        results = []
        for index, call in enumerate(segment.reply.calls):
            outcome = await self._get(ToolOutcome, outcome_name(name, index))
            outcome = outcome or ToolOutcome(content=_NO_RESULT, is_error=True)
            results.append(ToolResult(call_id=call.id, content=outcome.content, is_error=outcome.is_error))
        step = [segment.said, segment.reply, Message(role="user", blocks=tuple(results))]
        return [message for message in step if message.blocks]
