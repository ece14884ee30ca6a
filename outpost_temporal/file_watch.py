"""Waking tasks when files change.

One timer looks at the files of all waiting tasks, which costs far less than waking each task to look for itself. It
needs nothing of the file system, so it also sees what a container in a virtual machine writes.
"""

import asyncio
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

_LOOK_EVERY_S = 0.1

_Stamp = tuple[int, int] | None


def _stamp(path: str) -> _Stamp:
    if not os.access(path, os.F_OK):  # Most are missing, and this is quicker than an exception.
        return None
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


class _Watcher:
    """All the files that the tasks of one event loop wait on."""

    def __init__(self) -> None:
        self._stamps: dict[str, _Stamp] = {}
        self._waiting: dict[str, list[asyncio.Event]] = {}
        self._is_scheduled = False

    def add(self, path: str, news: asyncio.Event) -> None:
        if path not in self._stamps:
            self._stamps[path], self._waiting[path] = _stamp(path), []
        self._waiting[path].append(news)
        self._schedule()

    def remove(self, path: str, news: asyncio.Event) -> None:
        self._waiting[path].remove(news)
        if not self._waiting[path]:
            del self._stamps[path], self._waiting[path]

    def _schedule(self) -> None:
        if self._stamps and not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_later(_LOOK_EVERY_S, self._look)

    def _look(self) -> None:
        for path, before in self._stamps.items():
            if (now := _stamp(path)) != before:
                self._stamps[path] = now
                for news in self._waiting[path]:
                    news.set()
        self._is_scheduled = False
        self._schedule()


_watchers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Watcher] = WeakKeyDictionary()


@contextmanager
def watching(files: Iterable[Path], news: asyncio.Event) -> Iterator[None]:
    """While the block runs, set `news` within 0.1 s after any of the files is made, written or removed."""
    watcher, paths = _watchers.setdefault(asyncio.get_running_loop(), _Watcher()), list(map(os.fspath, files))
    for path in paths:
        watcher.add(path, news)
    try:
        yield
    finally:
        for path in paths:
            watcher.remove(path, news)


async def wait_for(news: asyncio.Event, timeout_s: float | None) -> bool:
    """Wait until `news` is set, and clear it. False if the time ran out first."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await news.wait()
    has_news = news.is_set()
    news.clear()
    return has_news
