"""Keeping a long conversation inside the model's window."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from outpost_temporal.domain.messages import Message, Text, ToolCall, ToolResult
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.values import Count, Input, Positive

_SUMMARY = "Summary of the work so far, whose messages were removed to save room:\n\n"
"""Part of the stored format: it is how a later compaction recognises an earlier summary. Do not reword it."""
_MAX_KEPT_RESULT = 8000


@dataclass(frozen=True)
class Crowded:
    """A conversation that needs room."""

    messages: Sequence[Message]
    refused: bool
    """Whether the provider has refused it as too long, so that a little room will not do."""
    summarize: Callable[[Sequence[Message]], Awaitable[str]]
    """Has the model sum messages up. That counts as usage, and is paid once however often it is retried."""


@runtime_checkable
class ContextStrategy(Protocol):
    @property
    def trigger_tokens(self) -> int | None:
        """Compact once a step reports this many. None leaves it to the model's window and prices."""

    async def compact(self, crowded: Crowded) -> Sequence[Message]:
        """What the model sees from now on. It starts with a user message, and keeps calls with their results."""


class ShortenResults(Input):
    """Cuts all tool results but the latest few. It costs nothing, but cannot hold a run of any length."""

    kind: Literal["shorten"] = "shorten"
    trigger_tokens: Positive | None = None
    keep_recent: Count = 4
    max_characters: Positive = 2000

    async def compact(self, crowded: Crowded) -> Sequence[Message]:
        return _shortened(crowded.messages, 0 if crowded.refused else self.keep_recent, self.max_characters)


class Summarize(Input):
    """Keeps what the user said and the latest few steps, and a summary in place of the rest."""

    kind: Literal["summarize"] = "summarize"
    trigger_tokens: Positive | None = None
    keep_recent: Count = 3

    async def compact(self, crowded: Crowded) -> Sequence[Message]:
        messages = crowded.messages
        steps = [at for at, message in enumerate(messages) if message.role == "assistant"]
        kept = 0 if crowded.refused else max(0, min(self.keep_recent, len(steps) - 1))
        split = steps[-kept] if kept else len(messages)
        old, recent = messages[:split], messages[split:]
        said = [
            block.text
            for message in old
            if message.role == "user"
            for block in message.blocks
            if isinstance(block, Text)
        ]
        first, later = said[0], [text for text in said[1:] if not text.startswith(_SUMMARY)]
        summary = _SUMMARY + await crowded.summarize(old)
        opening = Message.user(first, *(cut(text, _MAX_KEPT_RESULT) for text in later[-20:]), summary)
        return [opening, *_shortened(recent, 1, _MAX_KEPT_RESULT)]


def _shortened(messages: Sequence[Message], spared: int, limit: int) -> list[Message]:
    results = [block for message in messages for block in message.blocks if isinstance(block, ToolResult)]
    # The allowance is for the mark of an earlier cut.
    long = {
        id(result)
        for result in results[: max(0, len(results) - spared)]
        if len(result.content) > limit + 100 or result.images
    }
    return [
        Message(
            role=message.role,
            blocks=tuple(
                block.model_copy(update={"content": cut(block.content, limit), "images": ()})
                if isinstance(block, ToolResult) and id(block) in long
                else block
                for block in message.blocks
            ),
        )
        for message in messages
    ]


def fault_in(messages: Sequence[Message]) -> str | None:
    """Why no provider would take this conversation."""
    if not all(isinstance(message, Message) for message in messages):
        return "it must be a list of Message"
    if not messages or messages[0].role != "user":
        return "it must start with a user message"
    waiting: list[str] = []
    for message in (*messages, Message.user()):
        if [block.call_id for block in message.blocks if isinstance(block, ToolResult)] != waiting:
            return "each tool call must have its result, in order, in the next message"
        waiting = [call.id for call in message.calls]
    return None


def as_text(messages: Sequence[Message], limit: int) -> str:
    """A conversation as one text, for a summary: as messages it would need its tools, and be just as long."""
    lines = []
    for message in messages:
        for block in message.blocks:
            match block:
                case Text():
                    lines.append(f"[{message.role}] {block.text}")
                case ToolCall():
                    lines.append(f"[call] {block.name} {cut(block.arguments, 2000)}")
                case ToolResult():
                    lines.append(f"[{'error' if block.is_error else 'result'}] {cut(block.content, 4000)}")
    return cut("\n".join(lines), limit)
