"""Running one of the activities of `domain.calls`."""

import asyncio
from contextlib import nullcontext, suppress
from datetime import timedelta

from temporalio import exceptions, workflow
from temporalio.common import RawValue, RetryPolicy

from outpost_temporal import wire
from outpost_temporal.domain.calls import Address, Call, Output, Sweep
from outpost_temporal.domain.errors import OutpostError, SandboxLost
from outpost_temporal.domain.plan import HEARTBEAT_TIMEOUT_S
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import YEAR_S
from outpost_temporal.domain.waits import Waits
from outpost_temporal.workflows.cutoff import may_give_up

# Activities limit their own running time and retries. Temporal only has to notice when heartbeats stop.
_UNBOUNDED = timedelta(seconds=YEAR_S)
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=250), maximum_interval=timedelta(seconds=5))


SWEEP_S = 60.0
"""How long a host gets to sweep one dispatch for a workflow that waits on it."""


class TimedOut(Exception):
    """No worker took an activity in time, or its deadline passed."""

    def __init__(self, fault: str | None = None, *, missed_heartbeat: bool = False) -> None:
        self.missed_heartbeat = missed_heartbeat
        """Whether a worker had taken it, and fell silent for the whole heartbeat timeout."""
        self.fault = fault
        """Why its last attempt failed, if a worker was answering to the end."""


async def execute(
    call: Call[Output],
    address: Address,
    summary: str,
    *,
    queue: str | None = None,
    heartbeat_s: float = HEARTBEAT_TIMEOUT_S,
    pickup_timeout_s: float | None = None,
    deadline_s: float | None = None,
    waits: Waits | None = None,
) -> Output:
    """Run the activity for `call`, and raise its failure as an `OutpostError`.

    `pickup_timeout_s` bounds the wait for a worker, because no other timeout fires on a queue that nobody polls.
    `deadline_s` bounds all attempts together. `waits` takes the activity's reports that it has stalled.
    """
    payload = wire.terse(call)
    try:
        with waits.calling(wire.call_key(payload), line(summary)) if waits else nullcontext():
            output = await workflow.execute_activity(
                call.activity(guarded=bool(address.guards)),
                args=[payload, wire.terse(address)],
                task_queue=queue,
                result_type=RawValue,
                summary=line(summary),
                start_to_close_timeout=_UNBOUNDED,
                heartbeat_timeout=timedelta(seconds=heartbeat_s),
                schedule_to_start_timeout=timedelta(seconds=pickup_timeout_s) if pickup_timeout_s else None,
                schedule_to_close_timeout=timedelta(seconds=deadline_s) if deadline_s else None,
                retry_policy=_RETRY,
            )
    except exceptions.ActivityError as error:
        match error.cause:
            case exceptions.CancelledError():
                raise asyncio.CancelledError from None
            case exceptions.TimeoutError(
                cause=exceptions.TimeoutError(type=exceptions.TimeoutType.HEARTBEAT)
            ):
                raise TimedOut(missed_heartbeat=True) from None
            case exceptions.TimeoutError():
                raise TimedOut from None
            case exceptions.ApplicationError(type=wire.SANDBOX_LOST, message=cause):
                raise SandboxLost(cause) from None
            # If the next attempt would start after the deadline, Temporal reports the last failure and no timeout.
            case exceptions.ApplicationError(message=fault) if (
                error.retry_state == exceptions.RetryState.TIMEOUT and may_give_up()
            ):
                raise TimedOut(fault) from None
        raise wire.from_failure(error.cause) or OutpostError("process", str(error.cause)) from None
    return wire.decode(call.returns(), output)


async def sweep(dispatch_id: str, host: str, address: Address) -> None:
    """Have a host stop a terminated dispatch and save its work. Give up if it does not poll, or hangs."""
    with suppress(TimedOut):
        call = Sweep(dispatch_id=dispatch_id)
        await execute(call, address, "Sweep", queue=host, pickup_timeout_s=15, deadline_s=SWEEP_S)
