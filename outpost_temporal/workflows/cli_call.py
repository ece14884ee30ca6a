"""An agent CLI that the built-in loop calls as a tool: admitted like a dispatch, then run for one turn."""

from outpost_temporal.domain.calls import Errand, Returned, RunTurn
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.state import Running
from outpost_temporal.workflows.admission import admit, release
from outpost_temporal.workflows.cli_agent import follow, with_probed_usage
from outpost_temporal.workflows.context import Context


async def run_errand(context: Context, errand: Errand, title: str) -> Returned:
    state, admission = context.state, errand.admission
    try:
        returned = await _run(context, errand, title)
    except OutpostError as error:
        if state.running or error.code not in ("denied", "idempotency", "limit"):
            raise
        returned = Returned(failure=Failure.of(error))
    if admission.approval:
        state.approvals.forget(admission.approval)
    await release(context, admission.suffix, None if returned.failure else returned.text)
    await context.record_audit()
    return returned


async def _run(context: Context, errand: Errand, title: str) -> Returned:
    state = context.state
    if state.running is None:
        await context.may_spend(state.turn)
        if (earlier := await admit(context, errand.admission)) is not None:
            return Returned(text=str(earlier))
        call = RunTurn(
            key=state.next_key(),
            tool=errand.tool,
            prompts=[errand.prompt],
            allowance=state.ledger.left(),
            time_left_s=state.time_left_s,
        )
        state.running = Running(call=call, allowance=call.allowance)
    ended = await follow(context, state.running, title)
    if errand.probes and ended.conversation and not ended.totalled:
        ended = await with_probed_usage(context, state.running.call, ended)
    state.record_turn(ended)
    for frame in state.frames:
        frame.usage += ended.usage
    if ended.interrupted:
        return Returned(
            failure=Failure(code="process", message="It was interrupted. Check what it has changed.")
        )
    return Returned(text=ended.text, failure=ended.failure)
