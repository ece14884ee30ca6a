"""Signalling a CLI turn's progress to its workflow, which cannot see an activity's heartbeat details."""

import asyncio
from contextlib import suppress

import structlog
from temporalio.client import Client
from temporalio.service import RPCError

from outpost_temporal import wire
from outpost_temporal.domain.calls import Progress
from outpost_temporal.host.dispatch import LocalDispatch

_GATHER_S = 0.2
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.8, 30
"""Each signal is billed, and adds to history. So the pause after one doubles, and only urgent news cuts it short."""

_log = structlog.get_logger()


async def report_progress(client: Client, dispatch: LocalDispatch) -> None:
    handle, mailbox = client.get_workflow_handle(dispatch.manifest.dispatch_id), dispatch.mailbox
    reported, pause_s = None, _FIRST_PAUSE_S
    while True:
        while mailbox.progress in (None, reported):
            await mailbox.next_report()
        await asyncio.sleep(_GATHER_S)
        progress = mailbox.progress
        assert progress is not None
        try:
            await handle.signal(wire.PROGRESS_SIGNAL, wire.whole(progress))
            reported = progress
        except RPCError as error:
            _log.warning("progress was not reported", error=error.message)
        await asyncio.sleep(_FIRST_PAUSE_S)
        with suppress(TimeoutError):
            async with asyncio.timeout(pause_s - _FIRST_PAUSE_S):
                while not _is_urgent(dispatch, reported):
                    await mailbox.next_report()
        pause_s = min(_LONGEST_PAUSE_S, 2 * pause_s)


def _is_urgent(dispatch: LocalDispatch, reported: Progress | None) -> bool:
    progress, allowance = dispatch.mailbox.progress, dispatch.mailbox.allowance
    if progress is None or reported is None:
        return True
    # With no slices, the others in a pool know only of the spend that has been reported.
    if dispatch.manifest.plan.budget.pool and not allowance.renewable and progress.usage != reported.usage:
        return True
    return progress.is_urgent_after(reported, allowance)
