"""Masking the messages of a conversation for the store, and restoring them."""

import json
from collections.abc import Iterator, Sequence

from pydantic import Field, JsonValue

from outpost_temporal.domain.masks import Masking, Masks
from outpost_temporal.domain.messages import Block, Message, ToolCall
from outpost_temporal.domain.secrets import MASK

_FIELDS = {
    "text": ("text",),
    "reasoning": ("text", "raw"),
    "tool_call": ("name", "arguments"),
    "tool_result": ("content",),
}
"""The fields of each kind of block that are masked. Each is one part, and parts are numbered in order."""


class MessageMasks(Masks):
    reasoning: dict[int, str] = Field(default_factory=dict)
    """By part, the masked JSON of each vendor's reasoning block that held a secret.

    A vendor refuses such a block if it was changed. So the message itself has none, and a worker that cannot
    restore it sends none.
    """


def hide_messages(messages: Sequence[Message], masking: Masking) -> tuple[list[Message], MessageMasks | None]:
    fields = list(_fields(messages))
    texts, masks = masking.hide([_text(block, field) for block, field in fields])
    changed = {place.part for place in masks.places} if masks else set()
    values: list[JsonValue] = [*texts]
    reasoning = {}
    for part, (block, field) in enumerate(fields):
        if field == "raw" and part in changed:
            values[part], reasoning[part] = None, texts[part]
        elif field == "raw":
            values[part] = getattr(block, field)
    return _filled(messages, values), MessageMasks(**dict(masks), reasoning=reasoning) if masks else None


def restore_messages(messages: Sequence[Message], masks: MessageMasks, masking: Masking) -> list[Message]:
    fields = list(_fields(messages))
    stored = [masks.reasoning.get(part) or _text(*field) for part, field in enumerate(fields)]
    texts = masking.restore_known(stored, masks)
    values: list[JsonValue] = [*texts]
    for part, (block, field) in enumerate(fields):
        if field == "raw":
            values[part] = getattr(block, field)
        if part in masks.reasoning:
            restored = len(MASK.findall(stored[part])) - len(MASK.findall(texts[part]))
            if restored == sum(place.part == part for place in masks.places):
                values[part] = json.loads(texts[part])
    return _filled(messages, values)


def restore_call(messages: Sequence[Message], masks: Masks, masking: Masking, call: ToolCall) -> ToolCall:
    """One call of `messages` as it was written. Raises `Retry` if this worker lacks a value in it."""
    first = next(part for part, (block, _) in enumerate(_fields(messages)) if block is call)
    places = [
        place._replace(part=place.part - first) for place in masks.places if place.part - first in (0, 1)
    ]
    name, arguments = masking.restore([call.name, call.arguments], Masks(places=tuple(places)))
    return call.model_copy(update={"name": name, "arguments": arguments})


def _fields(messages: Sequence[Message]) -> Iterator[tuple[Block, str]]:
    return (
        (block, field) for message in messages for block in message.blocks for field in _FIELDS[block.type]
    )


def _text(block: Block, field: str) -> str:
    value = getattr(block, field)
    return json.dumps(value) if field == "raw" else str(value)


def _filled(messages: Sequence[Message], values: Sequence[JsonValue]) -> list[Message]:
    """The same messages, with these values for their parts."""
    remaining = iter(values)

    def fill(block: Block) -> Block:
        return block.model_copy(update={field: next(remaining) for field in _FIELDS[block.type]})

    return [message.model_copy(update={"blocks": tuple(map(fill, message.blocks))}) for message in messages]
