"""Named records, each written whole."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.values import Value
from outpost_temporal.files import write_atomically


class Record(Value):
    """The base of every stored format."""

    version: Literal[1] = 1


Stored = TypeVar("Stored", bound=Record)


class Entry(NamedTuple):
    name: str
    size: int
    modified: datetime


def lost(name: str) -> OutpostError:
    return OutpostError(
        "conversation", f"The store has lost {name} of the conversation. Start a new dispatch."
    )


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def read(self, name: str) -> bytes | None:
        path = self.folder / name
        return await asyncio.to_thread(path.read_bytes) if path.exists() else None

    async def write(self, name: str, data: bytes) -> None:
        def write() -> None:
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data, durable=True)

        await asyncio.to_thread(write)

    async def text(self, name: str) -> str:
        if (data := await self.read(name)) is None:
            raise lost(name)
        return data.decode()

    async def get(self, kind: type[Stored], name: str) -> Stored | None:
        data = await self.read(name)
        return None if data is None else kind.model_validate_json(data)

    async def put(self, name: str, record: Record) -> None:
        await self.write(name, record.model_dump_json().encode())

    async def excerpt(self, name: str, text: str, limit: int) -> str:
        """`text` cut to `limit` characters. When that loses any, the whole is kept under `name`."""
        if len(text) > limit:
            await self.write(name, text.encode())
        return cut(text, limit, name)

    async def list(self, prefix: str) -> list[Entry]:
        """All that is stored under the folder `prefix`, which may be empty."""
        return await asyncio.to_thread(lambda: sorted(self._entries(self.folder / prefix)))

    async def delete(self, names: Iterable[str]) -> None:
        """In the order given. A name that is already gone is no error."""

        def delete() -> None:
            for name in names:
                (self.folder / name).unlink(missing_ok=True)
                for folder in Path(name).parents[:-1]:
                    with suppress(OSError):  # It holds more.
                        (self.folder / folder).rmdir()

        await asyncio.to_thread(delete)

    def _entries(self, path: Path) -> Iterable[Entry]:
        with suppress(FileNotFoundError):
            if path.is_dir():
                for name in os.listdir(path):
                    yield from self._entries(path / name)
            elif not path.name.startswith("."):  # A draft is not yet a record.
                status = path.stat()
                modified = datetime.fromtimestamp(status.st_mtime, UTC)
                yield Entry(str(path.relative_to(self.folder)), status.st_size, modified)
