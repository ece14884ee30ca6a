"""Putting a conversation into an API's format, each message once.

Every request carries the whole conversation. Encoding it anew each time would make a step's cost grow with its length.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self

from pydantic_core import to_json

from outpost_temporal.domain.messages import Block, Message
from outpost_temporal.harness.model import ModelRequest
from outpost_temporal.harness.providers.blocks import Json, Role, sendable


class Item(dict[str, Any]):
    """One entry of an encoded conversation. It keeps its JSON text, so it must not be changed."""

    @cached_property
    def json(self) -> bytes:
        return _json(self)


class Encoder(ABC):
    """A conversation as the items of one API. `origin` names the server and the model."""

    def __init__(self, request: ModelRequest, origin: str) -> None:
        self.items: list[Item] = []
        self.model = request.model
        self._context = _context(request, origin)
        self._messages: tuple[Message, ...] = ()
        self._last_role: Role | None = None

    @classmethod
    def of(cls, request: ModelRequest, origin: str) -> Self:
        """An encoder that holds all the request's messages: that of the request before, if this one only adds to it."""
        encoder = request.cache.pop(cls, None)
        if not (isinstance(encoder, cls) and encoder._catch_up(request, origin)):
            encoder = cls(request, origin)
            encoder._catch_up(request, origin)
        request.cache[cls] = encoder
        return encoder

    @abstractmethod
    def encode(self, role: Role, content: list[Block]) -> Iterable[Json]:
        """The items for what one side says next. It is called in the order of the conversation."""

    def _catch_up(self, request: ModelRequest, origin: str) -> bool:
        """Encode the messages that are new. False if the request would change an item that has been made."""
        messages, known = tuple(request.messages), len(self._messages)
        if _context(request, origin) != self._context or messages[:known] != self._messages:
            return False
        new = sendable(messages[known:], origin)
        if new and new[0][0] == self._last_role:  # Two messages of one side are sent as one.
            return False
        for role, content in new:
            self.items += map(Item, self.encode(role, content))
            self._last_role = role
        self._messages = messages
        return True


def serialized(body: Json) -> bytes:
    """A request's body as JSON, from the text that its items keep."""
    pieces = [b"{"]
    for index, (name, value) in enumerate(body.items()):
        pieces += [b"," if index else b"", _json(name), b":", *_pieces(value)]
    return b"".join([*pieces, b"}"])


def _pieces(value: object) -> Iterator[bytes]:
    if not isinstance(value, list):
        yield _json(value)
        return
    yield b"["
    for index, item in enumerate(value):
        if index:
            yield b","
        yield item.json if isinstance(item, Item) else _json(item)
    yield b"]"


def _json(value: object) -> bytes:
    return to_json(value, inf_nan_mode="null")


def _context(request: ModelRequest, origin: str) -> object:
    """All but the messages that an item may depend on."""
    return origin, request.model, request.system, tuple(request.tools)
