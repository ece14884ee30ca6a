"""Several dispatches may have had one id, as a `reply` has that of the dispatch which it continues."""

from collections.abc import Callable

from temporalio.client import Client, WorkflowExecution
from temporalio.common import RawValue

from outpost_temporal.domain.result import Status
from outpost_temporal.wire.payloads import HOST_MEMO, WORKFLOW_TYPE, decode


def quoted(text: str) -> str:
    """`text` as a string in a visibility query."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


async def earlier_work(
    client: Client, id: str, is_removed: Callable[[WorkflowExecution], bool] = lambda _: False
) -> Status | None:
    """The status of the last dispatch with this id that had a workspace, the latest one aside.

    One that ends before it has a workspace, as when its start is denied, leaves that work as it was.
    """
    latest = await client.get_workflow_handle(id).describe()
    query = f"WorkflowType = '{WORKFLOW_TYPE}' AND WorkflowId = {quoted(id)} AND ExecutionStatus != 'ContinuedAsNew'"
    async for run in client.list_workflows(query):
        if run.run_id == latest.run_id or is_removed(run) or not await run.memo_value(HOST_MEMO, None):
            continue
        answer = await client.get_workflow_handle(id, run_id=run.run_id).query("status", result_type=RawValue)
        if (status := decode(Status, answer)).result and status.result.base:
            return status
    return None
