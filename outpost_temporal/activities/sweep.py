"""Saving and cleaning up the dispatches whose workflows ended without doing that, as a terminated one does."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

import structlog
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowExecutionStatus as Execution
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal.activities.notifying import tell_termination
from outpost_temporal.activities.orphans import Orphans, take_over
from outpost_temporal.activities.reporting import Reporter
from outpost_temporal.domain.calls import Save
from outpost_temporal.domain.counters import SWEEP_FAILURES, count
from outpost_temporal.domain.errors import SandboxLost
from outpost_temporal.engines.selection import engine_of
from outpost_temporal.host import lifecycle, saving
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.host import Host

ASK_S = 10.0
"""How long the server gets to say whether a dispatch has ended, and the store whether it has moved."""

_ENDED = (
    Execution.WORKFLOW_EXECUTION_STATUS_COMPLETED,
    Execution.WORKFLOW_EXECUTION_STATUS_FAILED,
    Execution.WORKFLOW_EXECUTION_STATUS_CANCELED,
    Execution.WORKFLOW_EXECUTION_STATUS_TERMINATED,
    Execution.WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
)
"""Any other status, such as paused or one that a later server adds, may go on."""
_log = structlog.get_logger()


async def keep_sweeping(client: Client, host: Host) -> None:
    """Every `sweep_s`, start each chore that is not still running. So one that fails or hangs holds up no other."""
    running: dict[str, asyncio.Task[None]] = {}
    orphans = Orphans(host, lambda manifest: has_ended(client, manifest.dispatch_id, manifest.first_run_id))
    reporter = Reporter(client, host)

    def start(name: str, chore: Callable[[], Awaitable[None]]) -> None:
        if name not in running:
            running[name] = asyncio.create_task(_logging_errors(host, name, chore))
            running[name].add_done_callback(lambda _: running.pop(name))

    async def resume_observers() -> None:
        host.observers.resume()

    async def start_dispatches() -> None:
        for name in host.names():
            start(name, partial(_sweep, client, host, name))

    async def look_at_orphan(name: str) -> None:
        if dispatch := await orphans.look_at(name):
            await _sweep(client, host, dispatch.site.root.name)

    async def start_orphans() -> None:
        for name in await orphans.names():
            start(f"the sandbox of {name}", partial(look_at_orphan, name))

    async def tell_sandbox(dispatch: LocalDispatch) -> None:
        with suppress(SandboxLost):  # The dispatch's next step finds that too.
            await dispatch.processes.sync()

    async def show_presence() -> None:
        while True:
            for name in host.names():
                with suppress(Exception):  # The dispatch's own sweep logs why it cannot be read.
                    if dispatch := host.find(name):
                        dispatch.processes.keep_watched()
                        start(f"the jobs of {name}", partial(tell_sandbox, dispatch))
            await asyncio.sleep(host.settings.orphan_s / 4)

    try:
        while True:
            start("the background jobs", show_presence)
            start("the observers", resume_observers)
            start("the dispatches", start_dispatches)
            start("the trash", host.empty_trash)
            start("the sandboxes", host.remove_leftover_sandboxes)
            start("the remote sandboxes", start_orphans)
            if reporter.is_heard:
                start("the metrics", reporter.report_own)
                start("the census of waits", reporter.report_waits)
            await asyncio.sleep(host.settings.sweep_s)
    finally:
        for task in running.values():
            task.cancel()


async def sweep(client: Client, host: Host, only: str) -> None:
    """Save and remove the dispatches with the id `only` that have ended."""
    for name in host.names():
        await _logging_errors(host, name, partial(_sweep, client, host, name, only))


async def _logging_errors(host: Host, name: str, chore: Callable[[], Awaitable[None]]) -> None:
    try:
        await chore()
    except Exception as error:
        count(SWEEP_FAILURES)
        _log.warning("could not sweep", folder=name, error=host.catalog.masker()(repr(error)))


async def _sweep(client: Client, host: Host, name: str, only: str | None = None) -> None:
    dispatch = host.find(name)
    if dispatch is None or only not in (None, dispatch.manifest.dispatch_id):
        return
    await dispatch.networking.keep_door()
    async with dispatch.sweeping:
        try:
            ended = await has_ended(client, dispatch.manifest.dispatch_id, dispatch.manifest.first_run_id)
        except RPCError:  # A host that is cut off from the server can still learn that it has been replaced.
            if await _abandon_if_moved(host, dispatch):
                return
            raise
        # The workflow may have closed the dispatch itself while the server was being asked.
        if host.find(name) is None:
            return
        try:
            if ended and not dispatch.processes.remote:  # First, since all that follows needs the store.
                await lifecycle.halt(dispatch, engine_of(dispatch))
            if not await _abandon_if_moved(host, dispatch) and ended:
                await _save_and_close(client, host, dispatch)
        except SandboxLost:
            await _start_over(client, host, dispatch)


async def _start_over(client: Client, host: Host, dispatch: LocalDispatch) -> None:
    """An ended dispatch has lost its remote sandbox. Restore the last checkpoint in another, and save that."""
    if dispatch.epoch and not dispatch.processes.installed:  # Another host has won the same epoch.
        await lifecycle.abandon(host, dispatch)
    elif successor := await take_over(host, dispatch.manifest):
        await _sweep(client, host, successor.site.root.name)


async def _abandon_if_moved(host: Host, dispatch: LocalDispatch) -> bool:
    async with asyncio.timeout(ASK_S):
        moved = await dispatch.records.fence.passed()
    if moved and host.find(dispatch.site.root.name):
        await lifecycle.abandon(host, dispatch)
        _log.info("fenced off", dispatch=dispatch.manifest.dispatch_id)
    return moved


async def _save_and_close(client: Client, host: Host, dispatch: LocalDispatch) -> None:
    await lifecycle.finish_takeover(dispatch)
    if dispatch.processes.remote:  # It is stopped only once it is known to be this host's.
        await lifecycle.halt(dispatch, engine_of(dispatch))
    await engine_of(dispatch).spent(dispatch, None)  # This stores the conversation, for a continuation.
    saved = await saving.save(dispatch, Save())
    await tell_termination(client, host.settings.task_queue, dispatch.manifest, saved)
    await lifecycle.close(host, dispatch)
    _log.info("swept", dispatch=dispatch.manifest.dispatch_id, branch=saved.branch)


async def has_ended(client: Client, dispatch_id: str, first_run_id: str) -> bool:
    """Whether the dispatch's whole chain of runs has ended. Raises unless the answer is definite."""
    # Not the handle's `describe`, which raises on a status that the SDK does not know.
    request = DescribeWorkflowExecutionRequest(
        namespace=client.namespace, execution=WorkflowExecution(workflow_id=dispatch_id)
    )
    try:
        described = await client.workflow_service.describe_workflow_execution(
            request, retry=True, timeout=timedelta(seconds=ASK_S)
        )
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
            return True
        raise
    latest = described.workflow_execution_info
    return latest.first_run_id not in ("", first_run_id) or latest.status in _ENDED
