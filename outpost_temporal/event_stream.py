"""Reading a dispatch's events: from its journal's file where that can be read, and otherwise through Temporal."""

import asyncio
import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio.client import ActivityFailureError, Client, WorkflowHandle
from temporalio.common import RetryPolicy
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import wire
from outpost_temporal.domain.calls import Address, Call, JournalFile, Output, Page, ReadJournal
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.events import Closed, Event
from outpost_temporal.domain.result import Status
from outpost_temporal.journal_file import read_page
from outpost_temporal.wire.changes import Changes
from outpost_temporal.wire.standalone import run_standalone

UNANSWERED = (
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)
"""The ways in which a query fails when no worker is there to answer it."""

_WAIT_S, _PATIENCE_S = 5, 120
"""How long a worker of 0.1.0, and a later one, holds a request for a page while there are no events."""
_PICKUP_S = 10
_LOCAL_WAIT_S, _LOCAL_POLL_S = 1, 0.02
_GRACE_S = 2


class EventStream:
    def __init__(
        self, client: Client, handle: WorkflowHandle[Any, Any], query: Callable[[], Awaitable[Status]]
    ) -> None:
        self._client = client
        self._handle = handle
        self._query = query
        self._changes = Changes(handle)
        self._file: JournalFile | None = None
        """The journal, once it is known to be on this machine."""

    async def events(self, after: int) -> AsyncIterator[Event]:
        await self._changes.happened()
        status = await self._status()
        while status.host is None and not self._changes.has_ended:
            await self._changes.next()
            status = await self._status()
        shared_queue = (await self._handle.describe()).task_queue if status.shared_store else None
        while status.host:
            ended = self._changes.has_ended
            page = await self._read_locally(status, after) or await self._ask(
                shared_queue or status.host, status, after
            )
            for event in page.events:
                yield event
                if isinstance(event, Closed):
                    return
            if page.cursor > after:
                after = page.cursor
                await self._pause(0 if self._local_path(status) else page.pause_s)
            elif ended:
                return
            elif await self._changes.happened() and not self._changes.has_ended and self._may_move(status):
                host, status = status.host, await self._status()
                if status.host != host and not shared_queue:
                    # A full host has passed the dispatch on, and the next has a journal of its own.
                    after = 0

    def _may_move(self, status: Status) -> bool:
        return status.shared_store or not (status.turn or status.phase == "running")

    async def _status(self) -> Status:
        """A dispatch that still runs will have a worker again, so that is waited for."""
        while True:
            try:
                return await self._query()
            except RPCError as error:
                if error.status not in UNANSWERED or (await self._handle.describe()).close_time:
                    raise
            await asyncio.sleep(1)

    def _local_path(self, status: Status) -> Path | None:
        """The journal's file, if this process can read it and the dispatch's host writes it."""
        if (file := self._file) and file.host == status.host:
            with suppress(OSError):
                if os.stat(file.path).st_ino == file.inode and os.access(file.path, os.R_OK):
                    return Path(file.path)
        return None

    async def _read_locally(self, status: Status, after: int) -> Page | None:
        """None if a worker must be asked. At the end one is, in case another host has written the last events."""
        give_up_at = time.monotonic() + _LOCAL_WAIT_S
        with suppress(OSError):
            while path := self._local_path(status):
                if path.stat().st_size > after:
                    page = await asyncio.to_thread(read_page, path, after)
                    if page.cursor > after:
                        return page
                if self._changes.has_ended:
                    break
                if time.monotonic() > give_up_at:
                    return Page(events=[], cursor=after)
                await asyncio.sleep(_LOCAL_POLL_S)
        return None

    async def _ask(self, queue: str, status: Status, after: int) -> Page:
        call = ReadJournal(after=after, wait_s=0, any_kind=True)
        if self._changes.has_ended:
            if page := await ask_host(self._client, queue, status.journal, call):
                return page
            raise silent_host(queue)
        call = call.model_copy(update={"wait_s": _WAIT_S, "patience_s": _PATIENCE_S})
        asking = asyncio.create_task(ask_host(self._client, queue, status.journal, call, _PATIENCE_S))
        doubting = asyncio.create_task(self._changes_without_events())
        try:
            await asyncio.wait([asking, doubting], return_when=asyncio.FIRST_COMPLETED)
            if not asking.done():
                doubting.result()
            elif page := asking.result():
                self._file = page.file
                return page
            return Page(events=[], cursor=after)
        finally:
            asking.cancel()
            doubting.cancel()

    async def _changes_without_events(self) -> None:
        """Return if the dispatch has changed and still no page has come. The worker that was asked may be dead."""
        changes = Changes(self._handle)
        await changes.happened()
        await changes.next()
        await asyncio.sleep(_GRACE_S)

    async def _pause(self, seconds: float) -> None:
        """The end of the dispatch cuts it short."""
        if seconds:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not self._changes.has_ended:
                        await self._changes.next()


async def ask_host(
    client: Client, host: str, journal: str, call: Call[Output], wait_s: float = 0
) -> Output | None:
    """Run a standalone activity, which adds nothing to the dispatch's history. None if no worker answers."""
    try:
        return await run_standalone(
            client,
            call,
            Address(name=journal),
            id=f"outpost-journal-{uuid.uuid4()}",
            task_queue=host,
            schedule_to_start_timeout=timedelta(seconds=_PICKUP_S),
            schedule_to_close_timeout=timedelta(seconds=_PICKUP_S + wait_s),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=1)),
        )
    except ActivityFailureError as failure:
        if error := wire.from_failure(failure.cause):
            raise error from None
        return None


def silent_host(host: str) -> OutpostError:
    return OutpostError("timeout", f"The events are on host {host}, which is silent. Start its worker.")
