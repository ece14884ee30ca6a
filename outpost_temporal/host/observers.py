"""Calling the user's `observe` functions. They read the journal in the background, so they cannot slow a dispatch."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import structlog

from outpost_temporal.domain.events import Closed, Event
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.files import locked, write_atomically
from outpost_temporal.harness.callbacks import invoke, name_of
from outpost_temporal.store.shared_journal import journal_of
from outpost_temporal.store.store import Store

Observer = Callable[[str, Event], object]
"""Gets the dispatch's id and an event. It may be async."""

_log = structlog.get_logger()


class Observers:
    """Feeds each journal to each observer, once and in order, across restarts of the worker.

    An observer's place in a journal is kept in a file: a cursor of fixed width, then the dispatch's id.
    """

    def __init__(self, folder: Path, store: Store, observers: Sequence[Observer], mask: Masker) -> None:
        self._folder = folder
        self._store = store
        self._observers = observers
        self._mask = mask
        self._tasks: dict[Path, asyncio.Task[None]] = {}
        self._busy: set[Path] = set()
        self._draining = False

    def follow(self, name: str, dispatch_id: str, cursor: int = 0) -> None:
        """Start to feed the journal of the dispatch `name`, from `cursor`."""
        for number in range(len(self._observers)):
            self._folder.mkdir(exist_ok=True)
            write_atomically(
                self._folder / f"{name}.{number}", f"{cursor:020}{dispatch_id}".encode(), replace=False
            )
            self._start(self._folder / f"{name}.{number}")

    def forget(self, name: str) -> None:
        for place in self._folder.glob(f"{name}.*"):
            if task := self._tasks.get(place):
                task.cancel()
            place.unlink(missing_ok=True)

    def resume(self) -> None:
        """Pick up the journals that an earlier worker was feeding."""
        for place in self._folder.glob("[!.]*"):
            self._start(place)

    async def drain(self, timeout_s: float) -> None:
        """Let calls in progress end, so that none is repeated."""
        self._draining, tasks = True, dict(self._tasks)
        if busy := [task for place, task in tasks.items() if place in self._busy]:
            await asyncio.wait(busy, timeout=timeout_s)
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)

    def _start(self, place: Path) -> None:
        if place not in self._tasks and int(place.suffix[1:]) < len(self._observers):
            self._tasks[place] = asyncio.create_task(self._feed(place))
            self._tasks[place].add_done_callback(lambda _: self._tasks.pop(place))

    async def _feed(self, place: Path) -> None:
        observer, journal = self._observers[int(place.suffix[1:])], journal_of(self._store, place.stem)
        async with locked(place):
            closed = not (text := place.read_text())  # Another worker saw it to its end.
            while not closed:
                for event in (await journal.read(int(text[:20]), wait_s=30)).events:
                    self._busy.add(place)
                    try:
                        await invoke(observer, text[20:], event)
                    except Exception as error:
                        _log.warning(
                            "observer raised", observer=name_of(observer), error=self._mask(repr(error))
                        )
                    finally:
                        self._busy.discard(place)
                    closed, text = isinstance(event, Closed), f"{event.cursor:020}{text[20:]}"
                    with place.open("r+b", buffering=0) as file:
                        os.pwrite(file.fileno(), text[:20].encode(), 0)
                    if self._draining and not closed:
                        return
            place.unlink(missing_ok=True)
