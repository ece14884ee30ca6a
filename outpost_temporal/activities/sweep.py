"""Saving and cleaning up the dispatches of terminated workflows, which run no closing code of their own."""

import asyncio

import structlog
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal.domain.calls import Save
from outpost_temporal.engines.selection import engine_of
from outpost_temporal.host import lifecycle, saving
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.host import Host

_log = structlog.get_logger()


async def keep_sweeping(client: Client, host: Host) -> None:
    while True:
        host.observers.resume()
        await sweep(client, host)
        await host.empty_trash()
        await asyncio.sleep(host.settings.sweep_s)


async def sweep(client: Client, host: Host, only: str | None = None) -> None:
    """Save and remove what has ended: of all dispatches, or of those with the id `only`."""
    for name in host.names():
        try:
            dispatch = host.find(name)
            if dispatch and only in (None, dispatch.manifest.dispatch_id):
                async with dispatch.sweeping:
                    await _sweep(client, host, dispatch)
        except Exception as error:
            _log.warning("could not sweep", folder=name, error=host.catalog.masker()(repr(error)))


async def _sweep(client: Client, host: Host, dispatch: LocalDispatch) -> None:
    if await dispatch.records.fence.passed():
        await lifecycle.abandon(host, dispatch)
        _log.info("fenced off", dispatch=dispatch.manifest.dispatch_id)
        return
    # The workflow may close the dispatch itself while the server is being asked.
    if await has_ended(client, dispatch.manifest.dispatch_id, dispatch.manifest.first_run_id) and host.find(
        dispatch.site.name
    ):
        await lifecycle.stop(dispatch, engine_of(dispatch))
        saved = await saving.save(dispatch, Save())
        await lifecycle.close(host, dispatch)
        _log.info("swept", dispatch=dispatch.manifest.dispatch_id, branch=saved.branch)


async def has_ended(client: Client, dispatch_id: str, first_run_id: str) -> bool:
    """Whether the dispatch's whole chain of runs has ended. Raises unless the answer is definite."""
    try:
        latest = await client.get_workflow_handle(dispatch_id).describe()
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
            return True
        raise
    if latest.raw_description.workflow_execution_info.first_run_id not in ("", first_run_id):
        return True
    return latest.status not in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
