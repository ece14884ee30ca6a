"""An agent CLI that the built-in loop calls as a tool. It is admitted like a dispatch, and runs for one turn."""

from outpost_temporal.domain.calls import CliCall, Returned, RunTurn
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.state_parts import RunningTurn
from outpost_temporal.workflows.admission import admit, release
from outpost_temporal.workflows.cli_agent import follow, with_probed_usage
from outpost_temporal.workflows.context import Context


async def run_cli_call(context: Context, cli_call: CliCall, title: str) -> Returned:
    """Admit and run the call. A policy's refusal goes back to the model as the call's result."""
    state, admission = context.state, cli_call.admission
    try:
        returned = await _run(context, cli_call, title)
    except OutpostError as error:
        if state.turn.cli or error.code not in ("denied", "idempotency", "limit"):
            raise
        returned = Returned(failure=Failure.of(error))
    if admission.approval:
        state.approvals.forget(admission.approval)
    await release(context, admission.suffix, None if returned.failure else returned.text)
    await context.record_audit()
    return returned


async def _run(context: Context, cli_call: CliCall, title: str) -> Returned:
    state = context.state
    if state.turn.cli is None:
        await context.wait_for_budget(state.counters.turn)
        if (earlier := await admit(context, cli_call.admission)) is not None:
            return Returned(text=str(earlier))
        call = RunTurn(
            key=state.counters.next_key(),
            tool=cli_call.tool,
            prompts=[cli_call.prompt],
            allowance=await context.debit(context.allowance()),
            time_left_s=state.time_left_s,
        )
        state.turn.cli = RunningTurn(call=call, allowance=call.allowance)
    ended = await follow(context, state.turn.cli, title)
    if cli_call.probes and ended.conversation and not ended.totalled:
        ended = await with_probed_usage(context, state.turn.cli.call, ended)
    state.record_turn(ended)
    for frame in state.turn.frames:
        frame.usage += ended.usage
    if ended.interrupted == "budget":
        state.warn(f"The budget cut short a call of {cli_call.tool.name}, so its work may be half done.")
        message = "The budget ran out before it had finished. Check what it has changed, and call it again to go on."
        return Returned(failure=Failure(code="process", message=message))
    if ended.interrupted:
        return Returned(
            failure=Failure(code="process", message="It was interrupted. Check what it has changed.")
        )
    unmetered = not (ended.usage.complete or ended.usage.total)
    return Returned(text=ended.text, failure=ended.failure, unmetered=unmetered)
