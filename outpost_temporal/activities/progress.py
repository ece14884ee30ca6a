"""Signalling a CLI turn's progress to its workflow, which cannot see an activity's heartbeat details."""

import asyncio

import structlog
from temporalio.client import Client
from temporalio.service import RPCError

from outpost_temporal import wire
from outpost_temporal.host.dispatch import LocalDispatch

_PAUSE_S = 1
"""After each signal, since each adds to history."""

_log = structlog.get_logger()


async def report_progress(client: Client, dispatch: LocalDispatch) -> None:
    handle, reported = client.get_workflow_handle(dispatch.manifest.dispatch_id), None
    while True:
        await asyncio.sleep(0.2)
        if (progress := dispatch.mailbox.progress) and progress != reported:
            try:
                await handle.signal(wire.PROGRESS_SIGNAL, wire.whole(progress))
                reported = progress
            except RPCError as error:
                _log.warning("progress was not reported", error=error.message)
            await asyncio.sleep(_PAUSE_S)
