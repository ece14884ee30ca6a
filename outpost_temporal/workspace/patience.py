"""How long the worker waits for a remote: timeouts on silence, retries with backoff, and less of both after a stop.

A transfer has no limit on its length, since a large repository takes as long as it takes. It only has to progress.
"""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import structlog

from outpost_temporal.domain.text import line
from outpost_temporal.domain.waits import on_stall
from outpost_temporal.workspace.git import GitError

SILENCE_S = 120.0
"""How long one attempt may go without progress."""
RETRY_S = 3.0
"""For how long a fault is retried while no work is at stake. There is always one retry."""
SAVE_RETRY_S = 600.0
"""The same for all of a save's commands together."""
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 30.0

# Once the dispatch has been stopped, someone is waiting for it to end.
STOPPED_SILENCE_S = 7.0
STOPPED_RETRY_S = 1.5
STOPPED_TOTAL_S = 40.0

_TICK_S = 0.2
_log = structlog.get_logger()

T = TypeVar("T")


class Unreachable(GitError):
    """The remote is down, overloaded or silent. It has not refused anything."""


class Silence(Exception):
    """An attempt was ended for taking too long. The text is a sentence."""


class Patience:
    """The time that one task may lose to its remotes."""

    def __init__(self, retry_s: float, stopped: Callable[[], bool] = lambda: False) -> None:
        self._retry_s = retry_s
        self._is_stopped = stopped
        self._stopped_at = math.inf
        self._last_fault: Unreachable | None = None
        """Set once a stopped dispatch has given up, after which no remote is asked again."""

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` with backoff while it raises `Unreachable`, until the time for that is used up."""
        try:
            return await self._retrying(attempt)
        finally:
            on_stall.get()(None)

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        pause_s, retried = FIRST_PAUSE_S, False
        while self._last_fault is None:
            began = time.monotonic()
            try:
                return await attempt()
            except Unreachable as fault:
                stopped = self._stopped()
                self._retry_s -= time.monotonic() - began
                if self._retry_s <= 0 and (retried or stopped):
                    self._last_fault = fault if stopped else None
                    raise
                _log.warning("waiting for a remote", reason=line(fault.stderr, 300))
                on_stall.get()(f"The remote cannot be reached: {line(fault.stderr, 300)}")
            await self._pause(pause_s * random.uniform(0.75, 1))
            pause_s, retried = min(2 * pause_s, LONGEST_PAUSE_S), True
        raise self._last_fault

    async def watching(self, work: Awaitable[T], progress: Callable[[], object]) -> T:
        """Await `work`. If the value of `progress` stays the same for too long, cancel it and raise `Silence`."""
        task = asyncio.ensure_future(work)
        seen, since = progress(), time.monotonic()
        try:
            while not (await asyncio.wait([task], timeout=_TICK_S))[0]:
                limit_s, now = STOPPED_SILENCE_S if self._stopped() else SILENCE_S, time.monotonic()
                if (latest := progress()) != seen:
                    seen, since = latest, now
                if now - since > limit_s:
                    raise Silence(f"The remote did not answer for {limit_s:g} s.")
                if now - self._stopped_at > STOPPED_TOTAL_S:
                    raise Silence(
                        f"The transfer was not done {STOPPED_TOTAL_S:g} s after the dispatch's stop."
                    )
            return task.result()
        finally:
            if task.cancel():
                await asyncio.gather(task, return_exceptions=True)

    async def _pause(self, seconds: float) -> None:
        """Sleep. A stop cuts that short."""
        began = time.monotonic()
        while time.monotonic() - began < (min(seconds, self._retry_s) if self._stopped() else seconds):
            await asyncio.sleep(min(_TICK_S, seconds))
        self._retry_s -= time.monotonic() - began

    def _stopped(self) -> bool:
        if self._stopped_at == math.inf and self._is_stopped():
            self._stopped_at, self._retry_s = time.monotonic(), min(self._retry_s, STOPPED_RETRY_S)
        return self._stopped_at != math.inf


_saving: ContextVar[Patience | None] = ContextVar("saving", default=None)


@contextmanager
def while_saving(stopped: Callable[[], bool]) -> Iterator[None]:
    """Have all remote commands in this block, for submodules and large files too, share a save's patience."""
    token = _saving.set(Patience(SAVE_RETRY_S, stopped))
    try:
        yield
    finally:
        _saving.reset(token)


def current_patience() -> Patience:
    return _saving.get() or Patience(RETRY_S)
