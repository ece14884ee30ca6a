"""Finding the host that has an ended dispatch's conversation, where no store is shared."""

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import wire


async def host_of_latest(client: Client, dispatch_id: str) -> str | None:
    """Of the latest ended dispatch of that id that had a workspace."""
    try:
        latest = await client.get_workflow_handle(dispatch_id).describe()
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            return None
        raise
    if latest.close_time and (host := await _host(latest)):
        return host
    quoted = dispatch_id.replace("\\", "\\\\").replace('"', '\\"')
    async for earlier in client.list_workflows(f'WorkflowId = "{quoted}"', limit=100):
        # Visibility lags, and may still have the run that has just ended as running.
        own_chain = earlier.raw_info.first_run_id == latest.raw_info.first_run_id
        if not own_chain and (host := await _host(earlier)):
            return host
    return None


async def _host(execution: WorkflowExecution) -> str | None:
    host: str | None = await execution.memo_value(wire.HOST_MEMO, None)
    return host
