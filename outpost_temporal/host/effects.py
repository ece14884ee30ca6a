"""Running each keyed piece of work at most once at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.file_watch import wait_for, watching
from outpost_temporal.files import locked

T = TypeVar("T")

_WIND_UP_S = 5
"""How long cancelled work is waited for. It may be waiting for the store, or be a user's tool that will not end."""


class Effects:
    """The work in progress of one dispatch.

    Each piece runs as a task of the worker, not of the activity that asked for it. So nothing is wasted when
    Temporal gives up on an attempt. The next attempt joins the task or, in another process, waits for its lock
    and then finds its outcome in the store.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._mark = folder / "stopped"
        self._stopped_here = False
        self._tasks: dict[str, asyncio.Task[Any]] = {}
        self._must_finish: set[str] = set()

    @property
    def stopped(self) -> bool:
        """Whether any process has stopped the dispatch."""
        return self._stopped_here or self._mark.exists()

    async def once(
        self,
        key: str,
        work: Callable[[], Awaitable[T]],
        *,
        must_finish: bool = False,
        after_stop: bool = False,
    ) -> T:
        """Run `work` under `key`, or join the run in progress.

        A worker's shutdown waits for work that `must_finish`, such as a model request, which no other worker
        could pick up. Only work marked `after_stop` runs once the dispatch has been stopped.
        """
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._under_lock(key, work, after_stop))
            self._tasks[key].add_done_callback(lambda task: self._forget(key, task))
            if must_finish:
                self._must_finish.add(key)
        task: asyncio.Task[T] = self._tasks[key]
        await asyncio.wait([task])
        if task.cancelled():
            raise Retry("The work was interrupted.")
        return task.result()

    async def stop(self) -> None:
        """End all work, in other processes too, and refuse any that starts late."""
        self._stopped_here = True
        with suppress(OSError):  # A full disk must not keep the agent running.
            self._mark.touch()
        await self._cancel(list(self._tasks))

    async def drain(self, timeout_s: float) -> None:
        """For a worker's shutdown: cancel what another worker can pick up, and give the rest time to finish."""
        await self._cancel([key for key in self._tasks if key not in self._must_finish])
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=timeout_s)
        await self._cancel(list(self._tasks))

    async def _cancel(self, keys: list[str]) -> None:
        tasks = [self._tasks[key] for key in keys]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_WIND_UP_S)

    def _forget(self, key: str, task: asyncio.Task[Any]) -> None:
        del self._tasks[key]
        self._must_finish.discard(key)
        if not task.cancelled():
            task.exception()  # Keeps asyncio from logging it. The next attempt will meet the same error.

    async def _under_lock(self, key: str, work: Callable[[], Awaitable[T]], after_stop: bool) -> T:
        async with locked(self._folder / f"{key}.lock"):
            return await (work() if after_stop else self._until_stopped(work))

    async def _until_stopped(self, work: Callable[[], Awaitable[T]]) -> T:
        if not self.stopped:
            task, news = asyncio.ensure_future(work()), asyncio.Event()
            task.add_done_callback(lambda _: news.set())
            try:
                with watching([self._mark], news):
                    while not (task.done() or self.stopped):
                        await wait_for(news, None)
                if task.done():
                    return task.result()
            finally:
                if task.cancel():
                    await asyncio.gather(task, return_exceptions=True)
        raise OutpostError("process", "The dispatch has been stopped.")
