"""A dispatch's events, in order, in a file of JSON lines. A cursor is an offset into it."""

import asyncio
import fcntl
import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import structlog
from pydantic import TypeAdapter
from pydantic_core import from_json

from outpost_temporal.domain.calls import Page
from outpost_temporal.domain.events import KINDS, Event, TextDelta
from outpost_temporal.domain.recorded import RECORDED
from outpost_temporal.domain.values import Value
from outpost_temporal.store.store import Store

_PAGE_BYTES = 256 * 1024
_FEW = 8
_HOLE = b"\0"
"""What a power cut leaves in place of bytes that had not reached the disk. No JSON holds one."""
_JOINED_TEXT = 16_000
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_log = structlog.get_logger()


class _Line(Value):
    version: Literal[1] = 1
    source: str
    index: int
    event: Event


class Journal:
    _POLL_S = 0.02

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
        deadline = asyncio.get_running_loop().time() + wait_s
        while True:
            if await self.refresh() > after:
                page = await asyncio.to_thread(self._read, after, kinds)
                if page.events:
                    return page
                if page.cursor > after:  # All of it was passed over, and more may follow.
                    after = page.cursor
                    continue
            if asyncio.get_running_loop().time() >= deadline:
                return Page(events=[], cursor=after)
            await asyncio.sleep(self._POLL_S)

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
                if _HOLE not in text:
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

    def _read(self, cursor: int, kinds: Collection[str]) -> Page:
        events: list[Event] = []
        with self._path.open("rb") as file:
            file.seek(max(0, cursor - 1))
            if cursor:
                cursor += len(file.readline()) - 1  # Moves on only from the middle of a line.
            for text in file.readlines(_PAGE_BYTES):
                if text.endswith(b"\n"):
                    cursor += len(text)
                    if _HOLE not in text and (event := from_json(text)["event"])["kind"] in kinds:
                        events.append(_EVENT.validate_python(event | {"cursor": cursor}, context=RECORDED))
        return Page(events=events, cursor=cursor)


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
