"""Named records, each written whole."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self, TypeVar
from urllib.parse import unquote, urlsplit

import structlog

from outpost_temporal.domain.errors import OutpostError, Retry, SandboxLost
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.values import Value
from outpost_temporal.domain.waits import on_stall
from outpost_temporal.files import write_atomically
from outpost_temporal.store.backends import Backend, Bucket, Entry, Folder

_log = structlog.get_logger()


class Record(Value):
    """The base of every stored format."""

    version: Literal[1] = 1


Stored = TypeVar("Stored", bound=Record)


def lost(name: str) -> OutpostError:
    """The error for a part of a conversation that is missing from the store."""
    return OutpostError(
        "conversation", f"The store has lost {name} of the conversation. Start a new dispatch."
    )


def read_unflushed(kind: type[Stored], path: Path) -> Stored | None:
    """Read a record that was written without `fsync`. None if it is absent, or a power cut has emptied it."""
    with suppress(FileNotFoundError):
        if data := path.read_bytes().strip(b"\0"):
            return read_recorded(kind, data)
    return None


async def retry_until_stored(work: Callable[[], Awaitable[None]]) -> None:
    """Retry `work` here until the store takes it. A retry by Temporal would lose what the caller holds in memory."""
    pause_s = 0.25
    try:
        while True:
            try:
                return await work()
            except SandboxLost:
                raise
            except Retry as error:
                _log.warning("waiting for the store", reason=str(error))
                on_stall.get()(str(error))
            await asyncio.sleep(pause_s := min(5, 2 * pause_s))
    finally:
        if pause_s > 0.25:
            on_stall.get()(None)


class Store:
    def __init__(self, folder: Path, url: str | None = None) -> None:
        """With a `url` the records are there, for every host, and `folder` only has copies of journals."""
        self.folder = folder
        self.shared = url is not None
        self._guard: Callable[[], Awaitable[None]] | None = None
        self._backend: Backend
        if url is None or url.startswith("file:"):
            self._backend = Folder(Path(unquote(urlsplit(url).path)) if url else folder)
        else:
            self._backend = Bucket(url)

    def guarded(self, guard: Callable[[], Awaitable[None]]) -> Self:
        """The same store, but each write first awaits `guard`, which may raise."""
        store = copy.copy(self)
        store._guard = guard
        return store

    async def check(self) -> None:
        """Raises unless a shared store can be written."""
        try:
            if self.shared:
                await self._backend.write("probe", b"")
        except Retry as error:
            raise OutpostError("configuration", f"{error} Check its address and credentials.") from None

    async def read(self, name: str) -> bytes | None:
        return await self._backend.read(name)

    async def write(self, name: str, data: bytes) -> None:
        """Write, waiting out an outage or a full disk. `data` may be the only copy of something that was paid for."""

        async def write() -> None:
            if self._guard:
                await self._guard()
            await self._backend.write(name, data)

        await retry_until_stored(write)

    async def put_unflushed(self, name: str, record: Record) -> None:
        """Like `put`, but without waiting for the disk. The record survives the worker, but maybe not a power cut."""
        if not self.shared:
            with suppress(OSError):
                write_atomically(self.folder / name, record.model_dump_json().encode())
                return
        await self.put(name, record)

    async def text(self, name: str) -> str:
        if (data := await self.read(name)) is None:
            raise lost(name)
        return data.decode()

    async def get(self, kind: type[Stored], name: str) -> Stored | None:
        data = await self.read(name)
        return None if data is None else read_recorded(kind, data)

    async def put(self, name: str, record: Record) -> None:
        await self.write(name, record.model_dump_json(by_alias=True).encode())

    async def excerpt(self, name: str, text: str, limit: int) -> str:
        """`text` cut to `limit` characters. When that loses any, the whole is kept under `name`."""
        if len(text) > limit:
            await self.write(name, text.encode())
        return cut(text, limit, name)

    async def delete(self, names: Iterable[str]) -> None:
        """In the order given. A name that is already gone is no error."""
        await self._backend.delete([*names])

    async def list(self, prefix: str) -> list[Entry]:
        """All that is stored under the folder `prefix`, which may be empty."""
        return await self._backend.entries(prefix)
