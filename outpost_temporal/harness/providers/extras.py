"""Fields of a reply that we do not know. They go back to the server that sent them, which may insist on it.

They are kept as `Reasoning` blocks with no text. The end of the block's origin says what they were fields of.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from outpost_temporal.domain.messages import Block, Reasoning
from outpost_temporal.harness.providers.blocks import Json

_OF_NEXT_BLOCK = " next"
_OF_MESSAGE = " message"
_STREAMED_TEXT = ("text", "summary", "thinking")


def unknown_fields(item: Json, known: Collection[str]) -> Json:
    return {
        name: value for name, value in item.items() if name not in known and value not in (None, "", [], {})
    }


def of_next_block(origin: str, fields: Json) -> list[Block]:
    """What to put before a block that came with these fields."""
    return [Reasoning(origin=origin + _OF_NEXT_BLOCK, raw=fields)] if fields else []


def of_message(origin: str, fields: Json) -> list[Block]:
    return [Reasoning(origin=origin + _OF_MESSAGE, raw=fields)] if fields else []


def paired(content: Sequence[Block]) -> Iterator[tuple[Block, Json]]:
    """Each block of a message, with the unknown fields that it came with."""
    fields: Json = {}
    for block in content:
        if (
            block.type == "reasoning"
            and block.origin.endswith(_OF_NEXT_BLOCK)
            and isinstance(block.raw, dict)
        ):
            fields = block.raw
        else:
            yield block, fields
            fields = {}


def joined(whole: Any, piece: Any, name: str = "") -> Any:
    """A field that arrives in a stream, with its next piece added. Some servers repeat a label in each piece."""
    if isinstance(whole, dict) and isinstance(piece, dict):
        return whole | {key: joined(whole.get(key), value, key) for key, value in piece.items()}
    if isinstance(whole, list) and isinstance(piece, list):
        items = [*whole]
        for item in piece:
            if items and _goes_on(items[-1], item):
                items[-1] = joined(items[-1], item)
            else:
                items.append(item)
        return items
    if isinstance(whole, str) and isinstance(piece, str) and (name in _STREAMED_TEXT or piece != whole):
        return whole + piece
    return whole if piece is None else piece


def _goes_on(item: object, following: object) -> bool:
    """Whether two entries of a list are pieces of one text, as in OpenRouter's `reasoning_details`."""
    return (
        isinstance(item, dict)
        and isinstance(following, dict)
        and any(name in item for name in _STREAMED_TEXT)
        and all(item.get(name) == following.get(name) for name in ("type", "index"))
    )
