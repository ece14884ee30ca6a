"""A conversation of the built-in loop, as a chain of immutable segments.

Each model request adds one segment, named by its key. Each of its tool calls adds one outcome beside
it. A reference to the last segment therefore stands for the whole conversation.
"""

from typing import Literal

from outpost_temporal.domain.messages import Message, ToolResult
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.usage import Usage
from outpost_temporal.store.store import Record, Store, lost

_UNANSWERED = "This call has no result: it was interrupted, or never ran."


class Segment(Record):
    """One step: what the model was newly told, its reply, and what all attempts at it cost."""

    parent: str | None
    said: Message
    reply: Message
    stop: Literal["end", "max_tokens", "refusal"]
    usage: Usage
    metered: bool
    """Whether the server reported this reply's usage."""
    elapsed_s: float
    steers: list[int]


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
        self._latest: tuple[str | None, tuple[Message, ...]] = (None, ())

    async def segment(self, name: str) -> Segment:
        if segment := await self._store.get(Segment, name):
            return segment
        raise lost(name)

    async def messages(self, end: str | None) -> tuple[Message, ...]:
        """The conversation through segment `end`, with one result for each tool call, in order."""
        known, messages = self._latest
        newer: list[list[Message]] = []
        name = end
        while name is not None and name != known:
            segment = await self.segment(name)
            newer.append(await self._messages_of(name, segment))
            name = segment.parent
        messages = (*(messages if name else ()), *(message for step in reversed(newer) for message in step))
        self._latest = (end, messages)
        return messages

    async def _messages_of(self, name: str, segment: Segment) -> list[Message]:
        results = []
        for index, call in enumerate(segment.reply.calls):
            outcome = await self._store.get(ToolOutcome, outcome_name(name, index))
            outcome = outcome or ToolOutcome(content=_UNANSWERED, is_error=True)
            results.append(ToolResult(call_id=call.id, content=outcome.content, is_error=outcome.is_error))
        step = [segment.said, segment.reply, Message(role="user", blocks=tuple(results))]
        return [message for message in step if message.blocks]
