"""A dispatch's status for its parent, since one workflow cannot query another."""

from temporalio import activity
from temporalio.common import RawValue


@activity.defn(name="OutpostReadStatus")
async def read_status(id: str) -> RawValue:
    status: RawValue = await activity.client().get_workflow_handle(id).query("status", result_type=RawValue)
    return status
