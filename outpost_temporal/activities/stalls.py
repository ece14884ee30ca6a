"""Telling a dispatch's workflow why one of its activities makes no progress, for `status.waiting_for`.

Each signal adds to a history that may not be able to continue as new meanwhile. So only changes are sent, and the
pause between two doubles each time.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from weakref import WeakSet

import structlog
from temporalio import activity
from temporalio.service import RPCError

from outpost_temporal import wire
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.waits import Stalled, on_stall
from outpost_temporal.file_watch import wait_for

OVERDUE_S = 20.0
"""After this long, an activity that is usually quick counts as stalled."""

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1, 300
_REMEMBERED = 10_000
_UNKNOWN = ""
_NEXT_ATTEMPT_S = 15
"""How long after it is due a retry may still come. After that, it went to another worker or was cancelled."""
_log = structlog.get_logger()
_stalled: "WeakSet[Stall]" = WeakSet()


class Stall:
    """What the workflow has been told of one activity, over those of its attempts that ran in this process."""

    def __init__(self, call: str, mask: Callable[[str], str], *, quick: bool) -> None:
        self._call = call
        self._mask = mask
        self._quick = quick
        self._shown = _UNKNOWN if activity.info().attempt > 1 else None
        self._in_place: str | None = None
        self._pause_s = _FIRST_PAUSE_S
        self._sent_at = 0.0
        self._has_news = asyncio.Event()
        self._since = 0.0
        self._is_running = False
        self._retry_by = 0.0

    def since(self) -> float | None:
        """When it stalled, as `time.time()` gives it. None once its attempts in this process are over."""
        return self._since if self._is_running or time.monotonic() < self._retry_by else None

    @contextmanager
    def watched(self) -> Iterator[None]:
        """While an attempt runs, report a wait inside it, or that it has outlived the last failure."""
        watching, token = asyncio.create_task(self._watch()), on_stall.set(self._wait_in_place)
        self._is_running, self._retry_by = True, 0
        try:
            yield
        finally:
            self._is_running = False
            watching.cancel()
            on_stall.reset(token)

    def _wait_in_place(self, reason: str | None) -> None:
        self._in_place = reason
        self._has_news.set()

    async def _watch(self) -> None:
        began = time.monotonic()
        while True:
            if not self._quick and self._in_place == self._shown:
                await wait_for(self._has_news, None)
            await asyncio.sleep(self._pause_s)
            reason = self._in_place
            if self._quick:  # For it, to be still running is no sign of progress.
                reason = reason or self._shown or None
                if reason is None and time.monotonic() - began > OVERDUE_S:
                    reason = "It takes longer than usual. The worker's log may say why."
            await self._show(reason)

    async def failed(self, reason: str, retry_in: timedelta | None) -> None:
        """Report an attempt that will be retried, unless it is a first fault that is over in a moment."""
        self._retry_by = time.monotonic() + (retry_in or timedelta()).total_seconds() + _NEXT_ATTEMPT_S
        passing = activity.info().attempt == 1 and (retry_in or timedelta()) < timedelta(seconds=2)
        too_soon = self._shown and time.monotonic() - self._sent_at < self._pause_s
        if not (passing or too_soon):
            await self._show(reason)

    async def _show(self, reason: str | None) -> None:
        if reason == self._shown:
            return
        if reason is None:
            _stalled.discard(self)
        elif self not in _stalled:
            self._since = time.time()
            _stalled.add(self)
        info = activity.info()
        handle = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        report = Stalled(call=self._call, reason=reason and cut(self._mask(reason), 1000))
        try:
            await handle.signal(wire.STALL_SIGNAL, wire.whole(report), rpc_timeout=timedelta(seconds=2))
        except RPCError as error:
            _log.debug("a wait was not reported", error=error.message)
        else:
            self._shown = reason
        self._sent_at, self._pause_s = time.monotonic(), min(_LONGEST_PAUSE_S, 2 * self._pause_s)


class Stalls:
    """The `Stall` of each activity of one kind that may be tried again."""

    def __init__(self, *, quick: bool) -> None:
        self._quick = quick
        self._known: OrderedDict[tuple[str | None, str], Stall] = OrderedDict()

    def take(self, call: str, mask: Callable[[str], str]) -> Stall | None:
        """The current activity's. None for a coordinator's or a reader's, which have no status."""
        if activity.info().workflow_type not in (wire.WORKFLOW_TYPE, wire.PULL_REQUEST_TYPE):
            return None
        return self._known.pop(_identity(), None) or Stall(call, mask, quick=self._quick)

    def keep(self, stall: Stall) -> None:
        """Remember it for the next attempt. That may never come here, so the oldest are forgotten."""
        self._known[_identity()] = stall
        if len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)


def stalled_since() -> list[float]:
    """For each activity of this process that is stalled now, when that began."""
    return [since for stall in _stalled if (since := stall.since())]


def _identity() -> tuple[str | None, str]:
    return activity.info().workflow_run_id, activity.info().activity_id
