"""The host's own copy of where a dispatch's conversation stands.

The workflow knows this too, but a terminated workflow runs no code, and a continuation still needs it.
"""

from contextlib import suppress
from pathlib import Path

from outpost_temporal.domain.calls import ConversationPosition, RunTurn
from outpost_temporal.files import write_atomically
from outpost_temporal.store.store import Record, read_unflushed


class Position(Record, ConversationPosition):
    turn: RunTurn | None = None
    """The latest CLI turn that was begun."""


class PositionFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "position.json"

    def read(self) -> Position:
        return read_unflushed(Position, self._path) or Position()

    def update(self, **changes: object) -> None:
        position = self.read().model_copy(update=changes)
        with suppress(OSError):  # On a full disk, the older position has to do.
            write_atomically(self._path, position.model_dump_json().encode())
