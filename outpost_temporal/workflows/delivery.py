"""The workflow that delivers one notice. It outlives its sender, so a dead receiver holds nothing up."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.calls import Address
from outpost_temporal.domain.calls.notifying import Deliver
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.workflows.calling import execute

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 900.0
_PATIENCE = timedelta(days=1)


@workflow.defn(name=wire.NOTICE_TYPE, sandboxed=False)
class OutpostNotice:
    @workflow.run
    async def run(self, argument: RawValue) -> None:
        """Each attempt is an activity of its own, so that the history shows what the receiver answered."""
        call, pause_s = wire.decode(Deliver, argument), _FIRST_PAUSE_S
        while (attempt := await execute(call, Address(name=call.id), "Post the webhook")).problem:
            if attempt.final or workflow.now() > workflow.info().workflow_start_time + _PATIENCE:
                problem = f"The notice was not delivered. {attempt.problem}"
                raise wire.to_failure(OutpostError("process", problem))
            wait_s = min(max(pause_s, attempt.retry_after_s), _LONGEST_PAUSE_S)
            await workflow.sleep(wait_s, summary="Until the next attempt")
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
