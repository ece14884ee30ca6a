"""Sending claims to coordinator workflows, and finding out for them which dispatches have ended."""

from temporalio.client import Client, WithStartWorkflowOperation, WorkflowUpdateFailedError
from temporalio.common import RawValue, WorkflowIDConflictPolicy
from temporalio.service import RPCError

from outpost_temporal import wire
from outpost_temporal.activities.locating import last_seen
from outpost_temporal.activities.sweep import has_ended
from outpost_temporal.domain.calls import Coordinate, Ended, FindEnded
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.leases import CoordinatorInput, Leases, Verdict
from outpost_temporal.domain.text import digest, slug
from outpost_temporal.host.settings import Settings


async def coordinate(client: Client, settings: Settings, call: Coordinate) -> Verdict:
    # An id is outside any payload codec, so a key's text stays out of it.
    label = "" if call.kind == "key" else f"{slug(call.name)}-"
    start: WithStartWorkflowOperation[object, None] = WithStartWorkflowOperation(
        wire.COORDINATOR_TYPE,
        wire.whole(CoordinatorInput(book=Leases(kind=call.kind), check_s=settings.sweep_s)),
        id=f"outpost-{call.kind}-{label}{digest(settings.task_queue, call.name)}",
        task_queue=settings.task_queue,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
    )
    try:
        verdict = await client.execute_update_with_start_workflow(
            wire.CLAIM_UPDATE, wire.terse(call.claim), start_workflow_operation=start, result_type=RawValue
        )
    except (RPCError, WorkflowUpdateFailedError) as error:
        raise Retry(f"The coordinator did not answer: {error}") from None
    return wire.decode(Verdict, verdict)


async def find_ended(client: Client, call: FindEnded) -> Ended:
    ended = []
    for holder in call.holders:
        if await has_ended(client, holder.dispatch_id, holder.first_run_id):
            seen = await last_seen(client, holder.dispatch_id)  # It may have moved since its claim.
            ended.append(holder.model_copy(update={"host": seen.host}) if seen else holder)
    return Ended(holders=ended)
