"""Finding the host on which a dispatch ended."""

from typing import NamedTuple

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import wire


class LastSeen(NamedTuple):
    host: str
    cut_short: bool
    """Temporal ended it, or it gave up on closing, so its work waits for that host's sweep."""


async def last_seen(client: Client, dispatch_id: str) -> LastSeen | None:
    """Where the latest ended dispatch with this id had its workspace, if it had one."""
    try:
        latest = await client.get_workflow_handle(dispatch_id).describe()
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            return None
        raise
    if latest.close_time and (seen := await _seen(latest)):
        return seen
    quoted = dispatch_id.replace("\\", "\\\\").replace('"', '\\"')
    async for earlier in client.list_workflows(f'WorkflowId = "{quoted}"', limit=100):
        # Visibility lags, and may still have the run that has just ended as running.
        own_chain = earlier.raw_info.first_run_id == latest.raw_info.first_run_id
        if not own_chain and (seen := await _seen(earlier)):
            return seen
    # The history of the earlier dispatch has expired, but the workflow that started this one knew its host.
    host: str | None = await latest.memo_value(wire.EARLIER_HOST_MEMO, None)
    return LastSeen(host, cut_short=False) if host else None


async def _seen(execution: WorkflowExecution) -> LastSeen | None:
    host: str | None = await execution.memo_value(wire.HOST_MEMO, None)
    cut_short = execution.status in (WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.TIMED_OUT)
    cut_short = cut_short or await execution.memo_value(wire.UNSWEPT_MEMO, False)
    return LastSeen(host, cut_short) if host else None
