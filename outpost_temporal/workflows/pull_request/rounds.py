"""Running one of a pull request's dispatches, as a child workflow."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.calls import Locate
from outpost_temporal.domain.calls.forge import Post, ReadRound
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.result import Failure, Result
from outpost_temporal.domain.usage import Usage
from outpost_temporal.wire.controls import already_running
from outpost_temporal.workflows.parents import Child, cancel_and_wait
from outpost_temporal.workflows.pull_request.context import Context

_RARE_LOOK_S = 6 * 3600
"""A run cannot continue as new while it has a child, so once its history is long it looks only this often."""


async def run_round(context: Context, request: Request) -> Result[Any]:
    """Run a dispatch to its end, however it ends, and record that. Raises if another has its id."""
    context.check_cancelled()
    state = context.state
    context.enter("working")
    try:
        child = await workflow.start_child_workflow(
            wire.WORKFLOW_TYPE,
            wire.terse(request),
            id=state.dispatch_id,
            result_type=RawValue,
            memo={wire.EARLIER_HOST_MEMO: state.host} if state.host else None,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            cancellation_type=workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
    except exceptions.WorkflowAlreadyStartedError:
        raise already_running(state.dispatch_id) from None
    context.child_runs = True
    helpers = [asyncio.create_task(each(context, child)) for each in (_pass_signals_on, _keep_looking)]
    try:
        context.check_cancelled()
        await workflow.wait_condition(child.done)
    except asyncio.CancelledError:
        context.ending = True
        await cancel_and_wait([child])
        state.record(await _result(context, child))
        if state.opened:
            text = "\n\n".join(state.cut_short())
            state.outbox.append(Post(number=state.number, subject=f"round-{state.rounds}", text=text))
        raise
    finally:
        context.enter("reporting")
        context.child_runs = False
        context.for_dispatch.clear()
        for helper in helpers:
            helper.cancel()
    result = await _result(context, child)
    await record_round(context, result)
    return result


async def record_round(context: Context, result: Result[Any]) -> None:
    """Take in a dispatch's result, and see to it that its conversation can be found however much later."""
    state = context.state
    state.record(result)
    located = await context.run(Locate(dispatch_id=state.dispatch_id), "Find the conversation")
    state.host = located.host or state.host
    await context.hold_conversation(held=True)


async def _result(context: Context, child: Child) -> Result[Any]:
    try:
        return wire.decode(Result[Any], child.result())
    except exceptions.ChildWorkflowError as failure:
        if (error := wire.from_failure(failure.cause)) and error.result:
            return error.result
    try:
        return (await context.run(ReadRound(dispatch_id=child.id), "Read the dispatch's result")).result
    except OutpostError as error:
        return Result[Any](outcome="failed", error=Failure.of(error), value=None, usage=Usage(complete=False))


async def _pass_signals_on(context: Context, child: Child) -> None:
    with suppress(exceptions.ApplicationError):  # It has ended. The steers that it did not read stay pending.
        while not child.done():
            await workflow.wait_condition(lambda: bool(context.for_dispatch))
            name, value = context.for_dispatch.pop(0)
            await child.signal(name, wire.terse(value))


async def _keep_looking(context: Context, child: Child) -> None:
    """Stop the agent if its pull request is closed, and say there if it waits for money."""
    state = context.state
    while state.opened and not child.done():
        await context.pause(_RARE_LOOK_S if context.history_is_long else 0)
        with suppress(OutpostError):  # The look after the round reports a fault that lasts.
            seen = await context.look(for_feedback=False)
            if child.done():
                return
            if seen.state != "open":
                child.cancel()
                return
            if seen.paused:  # The dispatch has sent its own notice.
                state.tell_limit("budget")
                await context.empty_outbox()
