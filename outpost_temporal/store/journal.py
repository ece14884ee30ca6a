"""A dispatch's events, in order, in a file of JSON lines. A cursor is an offset into it."""

import asyncio
import fcntl
import json
import math
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import structlog

from outpost_temporal.domain.calls import JournalFile, Page
from outpost_temporal.domain.events import KINDS, Event, TextDelta
from outpost_temporal.domain.values import Value
from outpost_temporal.file_watch import wait_for, watching
from outpost_temporal.journal_file import HOLE, read_page
from outpost_temporal.store.store import Store

_FEW = 8
_JOINED_TEXT = 16_000
_log = structlog.get_logger()


class _Line(Value):
    version: Literal[1] = 1
    source: str
    index: int
    event: Event


class Journal:
    def __init__(self, store: Store, dispatch: str) -> None:
        self._path = store.folder / dispatch / "journal.jsonl"
        self._draft = self._path
        """The file that is written to."""
        self._written: dict[str, int] = {}
        """For each source, the index of its last event in the first `_scanned` bytes."""
        self._scanned = 0
        self._turn = asyncio.Lock()

    async def append(self, source: str, events: Sequence[Event], first: int = 0) -> None:
        """Add the events of `source` that are numbered from `first`, less those that a retry already added.

        A journal that cannot be written never changes a dispatch's outcome.
        """
        if not events:
            return None
        async with self._turn:
            try:
                if self._scanned and len(events) < _FEW:  # Quicker than to wake a thread.
                    with suppress(BlockingIOError):
                        return self._append(source, events, first, fcntl.LOCK_NB)
                await asyncio.to_thread(self._append, source, events, first)
            except OSError as error:
                _log.warning("events were not journaled", error=str(error))

    async def last(self, source: str) -> int:
        """The number of a source's last event, or 0."""
        async with self._turn:
            with suppress(OSError):
                await asyncio.to_thread(self._append, source, [], 0)
        return self._written.get(source, 0)

    async def read(self, after: int, wait_s: float, kinds: Collection[str] = KINDS) -> Page:
        """The next events of the given kinds, waiting up to `wait_s` for the first."""
        began, news = time.monotonic(), asyncio.Event()
        with watching([self._path], news):
            while True:
                if await self.refresh() > after:
                    page = await asyncio.to_thread(read_page, self._path, after, kinds)
                    if page.events:
                        return page
                    if page.cursor > after:  # All of it was passed over, and more may follow.
                        after = page.cursor
                        continue
                if (waited_s := time.monotonic() - began) >= wait_s:
                    return Page(events=[], cursor=after)
                await wait_for(news, min(wait_s - waited_s, self._refresh_in_s(waited_s)))

    def _refresh_in_s(self, waited_s: float) -> float:
        """When to look again if the file has not changed."""
        return math.inf

    def file_on(self, host: str) -> JournalFile | None:
        with suppress(FileNotFoundError):
            return JournalFile(host=host, path=str(self._path), inode=self._path.stat().st_ino)
        return None

    async def flush(self) -> None:
        """Return once other hosts could read all that was added."""

    async def finish(self) -> None:
        """Like `flush`, for the last time."""

    async def refresh(self) -> int:
        """Catch up with other hosts' writes, and return the cursor at the journal's end."""
        return self._path.stat().st_size if self._path.exists() else 0

    def _append(self, source: str, events: Sequence[Event], first: int, how: int = 0) -> None:
        if not self._scanned:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        with open(self._draft, "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | how)
            file.seek(self._scanned)
            for text in file:
                if not text.endswith(b"\n"):  # Its writer was killed.
                    os.truncate(file.fileno(), self._scanned)
                    break
                if HOLE not in text:
                    line = json.loads(text)
                    self._written[line["source"]] = line["index"]
                self._scanned += len(text)
            known = max(0, self._written.get(source, -1) + 1 - first)
            now = {"at": datetime.now(UTC)}
            lines = [
                _Line(source=source, index=index, event=event.model_copy(update=now))
                for index, event in _joined(events[known:], first + known)
            ]
            data = "".join(f"{line.model_dump_json(exclude_none=True)}\n" for line in lines).encode()
            file.write(data)
            file.flush()
            if lines:
                self._written[source], self._scanned = lines[-1].index, self._scanned + len(data)


def _joined(events: Sequence[Event], first: int) -> Iterator[tuple[int, Event]]:
    """Number the events, and make one of each run of text deltas, under its last number."""
    pieces: list[str] = []
    size = 0
    for at, event in enumerate(events):
        if isinstance(event, TextDelta):
            pieces.append(event.text)
            size += len(event.text)
            following = events[at + 1] if at + 1 < len(events) else None
            if (
                isinstance(following, TextDelta)
                and following.subagent == event.subagent
                and size < _JOINED_TEXT
            ):
                continue
            event, pieces, size = TextDelta(text="".join(pieces), subagent=event.subagent), [], 0
        yield first + at, event
