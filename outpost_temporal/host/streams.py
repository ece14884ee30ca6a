"""Journaling what a process prints while it runs."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from outpost_temporal.domain.events import Event
from outpost_temporal.file_watch import wait_for, watching
from outpost_temporal.host.records import Records
from outpost_temporal.sandbox.process import Process, Stream

_PAUSE_S = 0.2
_NEW_PROCESS_S = 10
"""How long a process that starts beside a silent one may go unnoticed."""
_CHUNK = 16_000


class OutputRecorder:
    """Journals a process's raw output, up to a limit.

    Each event's number is the offset at which it ends, so a new worker can go on from the journal's last.
    """

    def __init__(self, records: Records, event: Callable[[Stream, str], Event], limit: int) -> None:
        self._records = records
        self._event = event
        self._limit = limit
        self._offsets: dict[str, int] = {}

    @asynccontextmanager
    async def following(
        self, streams: Callable[[], Iterable[tuple[Process, Stream]]], *, even_if_short: bool
    ) -> AsyncIterator[None]:
        """Journal whole lines while the block runs.

        The output of a process that ends before the first poll is journaled only with `even_if_short`.
        """

        async def pump() -> None:
            while True:
                await asyncio.sleep(_PAUSE_S)
                followed, news = list(streams()), asyncio.Event()
                with watching([file for process, stream in followed for file in process.files(stream)], news):
                    for process, stream in followed:
                        await self._record(process, stream, final=False)
                    if any(process.exit is None for process, _ in followed):
                        await wait_for(news, _NEW_PROCESS_S)

        pumping = asyncio.create_task(pump())
        try:
            yield
        finally:
            pumping.cancel()
            wanted = even_if_short or self._offsets or any(process.attached for process, _ in streams())
            for process, stream in streams() if wanted else ():
                await self._record(process, stream, final=process.exit is not None)

    async def _record(self, process: Process, stream: Stream, *, final: bool) -> None:
        source, journal, mask = f"{process.key}.{stream}", self._records.journal, self._records.mask
        if source not in self._offsets and process.size(stream):
            self._offsets[source] = await journal.last(source)
        while (offset := self._offsets.get(source, 0)) < min(self._limit, process.size(stream)):
            data = process.read(stream, offset, _CHUNK)
            if not (whole := final and len(data) < _CHUNK):
                data = data[: data.rfind(b"\n") + 1] or (data if len(data) == _CHUNK else b"")
            text = data.decode(errors="replace")
            safe, held = (mask(text), "") if whole else mask.split(text)
            if (end := offset + len(data) - len(held.encode())) <= offset:
                return
            await journal.append(source, [self._event(stream, safe)], first=end)
            self._offsets[source] = end
