"""An update of a dispatch for its parent, since one workflow cannot update another."""

from temporalio import activity
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import digest
from outpost_temporal.wire.updates import RELAY_ACTIVITY, Relayed, send_update


@activity.defn(name=RELAY_ACTIVITY)
async def relay_update(call: RawValue) -> None:
    """Each attempt sends the same update id, so a retry gets the first one's outcome."""
    relayed, info = wire.decode(Relayed, call), activity.info()
    handle = activity.client().get_workflow_handle(relayed.dispatch_id)
    id = digest(info.workflow_run_id or "", info.activity_id)
    try:
        await send_update(handle, relayed.name, relayed.argument, id=id)
    except OutpostError as error:
        raise wire.to_failure(error) from None
