"""A conversation of the built-in loop, as a chain of immutable segments.

Each model request adds one segment, named by its key. Each of its tool calls adds one outcome beside
it. A reference to the last segment therefore stands for the whole conversation.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from outpost_temporal.domain.masked_messages import (
    MessageMasks,
    hide_messages,
    restore_call,
    restore_messages,
)
from outpost_temporal.domain.masks import Masking
from outpost_temporal.domain.messages import Image, Message, ToolCall, ToolResult
from outpost_temporal.domain.plan_steps import PlanStep
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.secrets import Masker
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
    warning: str | None = added(None)
    masks: MessageMasks | None = added(None)
    """What it takes to restore `said`, `reply` and `history`, which are stored masked."""

    def masked(self, masking: Masking) -> "Segment":
        return self._with(*hide_messages(self._messages, masking))

    def as_written(self, masking: Masking) -> "Segment":
        """With the values back that this worker has. If it has lost one, that stays masked."""
        if self.masks is None:
            return self
        return self._with(restore_messages(self._messages, self.masks, masking), None)

    def call_as_written(self, index: int, masking: Masking) -> ToolCall:
        """A tool call of the reply, to be run. Raises `Retry` if this worker lacks a value in it."""
        call = self.reply.calls[index]
        if self.masks is None:
            return call
        return restore_call(self._messages, self.masks, masking, call)

    @property
    def _messages(self) -> list[Message]:
        return [self.said, self.reply, *(self.history or ())]

    def _with(self, messages: Sequence[Message], masks: MessageMasks | None) -> "Segment":
        said, reply, *history = messages
        return self.model_copy(
            update={"said": said, "reply": reply, "history": self.history and tuple(history), "masks": masks}
        )


class ToolOutcome(Record):
    content: str
    is_error: bool = False
    elapsed_s: float = 0
    failure: Failure | None = None
    images: tuple[Image, ...] = added(())
    plan: tuple[PlanStep, ...] | None = added(None)
    fault: str | None = added(None)
    """For an error: a digest of the call and of how it failed, by which a repeat is known."""


def outcome_name(segment: str, index: int) -> str:
    return f"{segment}.{index}"


class Transcripts:
    """Reads conversations, and remembers the latest so that a step reads only what is new."""

    def __init__(self, store: Store, masking: Masking | None = None) -> None:
        self._store = store
        self._masking = masking or Masking(Masker())
        self._recent: dict[str, Record] = {}
        self._latest: dict[str | None, tuple[Message, ...]] = {}
        self._caches: dict[int, dict[object, object]] = {}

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

    async def outcome(self, segment: str, index: int) -> ToolOutcome | None:
        return await self._get(ToolOutcome, outcome_name(segment, index))

    async def messages(self, end: str | None) -> tuple[Message, ...]:
        """The conversation through segment `end`, with one result for each tool call, in order.

        What the user and the model wrote is as they wrote it. The tools' results are masked.
        """
        newer: list[Sequence[Message]] = []
        name = end
        while name is not None and name not in self._latest:
            segment = (await self.segment(name)).as_written(self._masking)
            newer.append(segment.history or await self._messages_of(name, segment))
            name = None if segment.history else segment.parent
        messages = (*self._latest.pop(name, ()), *(message for step in reversed(newer) for message in step))
        self._latest[end] = messages
        if len(self._latest) > _CONVERSATIONS_KEPT:
            del self._latest[next(iter(self._latest))]
        return messages

    def cache_of(self, turn: int) -> dict[object, object]:
        """The provider's cache for the turn whose first request has this key. Only the latest turns keep theirs."""
        cache = self._caches[turn] = self._caches.pop(turn, {})
        if len(self._caches) > _CONVERSATIONS_KEPT:
            del self._caches[next(iter(self._caches))]
        return cache

    async def _messages_of(self, name: str, segment: Segment) -> list[Message]:
        results = []
        for index, call in enumerate(segment.reply.calls):
            outcome = await self.outcome(name, index)
            outcome = outcome or ToolOutcome(content=_NO_RESULT, is_error=True)
            results.append(
                ToolResult(
                    call_id=call.id, content=outcome.content, is_error=outcome.is_error, images=outcome.images
                )
            )
        step = [segment.said, segment.reply, Message(role="user", blocks=tuple(results))]
        return [message for message in step if message.blocks]
