"""A journal in a shared store, which cannot append: there it is a row of chunks, each named by its offset."""

import asyncio
import shutil
from collections.abc import Sequence
from contextlib import suppress

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.events import Event
from outpost_temporal.files import locked
from outpost_temporal.store.journal import Journal
from outpost_temporal.store.store import Store

_UPLOAD_PAUSE_S = 0.2


def journal_of(store: Store, dispatch: str, epoch: int = 0) -> Journal:
    return SharedJournal(store, dispatch, epoch) if store.shared else Journal(store, dispatch)


class SharedJournal(Journal):
    """Readers see only a copy of what was uploaded, so no cursor points at events that die with a host."""

    def __init__(self, store: Store, dispatch: str, epoch: int) -> None:
        super().__init__(store, dispatch)
        self._store = store
        self._dispatch = dispatch
        self._draft = self._path.with_name(f".draft-{epoch}")
        self._uploader: asyncio.Task[None] | None = None
        self._behind = False

    async def append(self, source: str, events: Sequence[Event], first: int = 0) -> None:
        with suppress(OSError):
            await self._begin()
            await super().append(source, events, first)
        self._behind = True
        if self._uploader is None or self._uploader.done():
            self._uploader = asyncio.create_task(self._keep_uploading())

    async def last(self, source: str) -> int:
        await self._begin()
        return await super().last(source)

    async def flush(self) -> None:
        if self._draft.exists():
            async with locked(self._path.with_name(".upload")):
                offset = await self.refresh()
                with self._draft.open("rb") as file:
                    file.seek(offset)
                    data = file.read()
                if whole := data[: data.rfind(b"\n") + 1]:
                    await self._store.write(self._chunk(offset), whole)
                    await self.refresh()  # For the watchers that read this host's copy.

    async def finish(self) -> None:
        await self.flush()
        self._draft.unlink(missing_ok=True)

    async def refresh(self) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        async with locked(self._path):
            while chunk := await self._store.read(self._chunk(size := self._path.stat().st_size)):
                with self._path.open("ab", buffering=0) as file:
                    if file.write(chunk) != len(chunk):
                        file.truncate(size)
                        raise Retry("The disk has no room for a copy of the journal.")
        return size

    def _refresh_in_s(self, waited_s: float) -> float:
        return min(1, 0.1 + waited_s / 10)

    def _chunk(self, offset: int) -> str:
        return f"{self._dispatch}/journal/{offset:012}"

    async def _begin(self) -> None:
        """A new host's draft starts as what the last one had uploaded."""
        if not self._draft.exists():
            await self.refresh()
            async with locked(self._path):
                if not self._draft.exists():
                    shutil.copy(self._path, self._draft.with_suffix(".new"))
                    self._draft.with_suffix(".new").rename(self._draft)

    async def _keep_uploading(self) -> None:
        while self._behind:
            self._behind = False
            await asyncio.sleep(_UPLOAD_PAUSE_S)
            try:
                await self.flush()
            except (Retry, OSError):
                self._behind = True
            except OutpostError:  # This host has been fenced off.
                return
