"""Following an open pull request, and sending the agent back to it."""

from temporalio import workflow

from outpost_temporal import wire
from outpost_temporal.domain.calls.forge import DescribePull, Post, Seen
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.feedback import Feedback
from outpost_temporal.domain.text import code_span
from outpost_temporal.domain.waits import Waiting
from outpost_temporal.workflows.late_cancel import wait_for_late_cancel
from outpost_temporal.workflows.pull_request.context import Context
from outpost_temporal.workflows.pull_request.opening import prepare
from outpost_temporal.workflows.pull_request.rounds import run_round

_REMEDY = "Mend the cause. The pull request is looked at again within five minutes, or on `wake`."


async def tend(context: Context) -> Seen:
    """Return once the pull request is merged or closed. This may continue as new.

    No fault ends it, since a token that expires after weeks can be replaced.
    """
    state = context.state
    while True:
        try:
            seen = await _look_and_report(context)
            if seen.state != "open":
                return seen
            context.fault = None
            worked = await _work_on(context, seen)
        except OutpostError as error:
            since = context.fault.since if context.fault else workflow.now()
            context.fault, worked = Waiting(reason=error.message, since=since, remedy=_REMEDY), False
        if not worked:
            context.enter("following")
            await context.pause()
        await context.finish_updates()
        if context.history_is_long:
            await wait_for_late_cancel()
            await context.finish_updates()
        context.check_cancelled()
        if context.history_is_long:
            workflow.continue_as_new(wire.plain({"carried": state.model_dump(mode="json", by_alias=True)}))


async def _look_and_report(context: Context) -> Seen:
    """The look comes first, so that no reply says "pushed" of work that came too late for the merge."""
    state = context.state
    if state.prepared and state.names != state.prepared.entries:
        await prepare(context)
    seen = await context.look(for_feedback=state.limit is None)
    if seen.state == "open":
        if limit := state.limit:
            await context.tell_limit(limit)
        await report(context)
    return seen


async def report(context: Context) -> None:
    """Write what is waiting to be said, and bring the description up to date."""
    state = context.state
    await context.empty_outbox()
    if (description := state.description()) != state.described:
        call = DescribePull(
            names=state.names, writer=state.writer, number=state.number, description=description
        )
        await context.run(call, "Update the description")
        state.described = description


async def _work_on(context: Context, seen: Seen) -> bool:
    """Run a round, if there is a reason and room for one."""
    state = context.state
    feedback = Feedback(seen, tuple(state.inbox.pending), state.unfinished)
    if state.limit or not (feedback and seen.head):
        return False
    assert state.opened is not None and state.landed is not None
    request = state.next_request(feedback.brief(state.opened.url, state.landed.head))
    state.pause_s, state.rounds = 0, state.rounds + 1
    try:
        result = await run_round(context, request)
    except OutpostError:
        state.rounds -= 1
        raise
    state.settle(feedback, result)
    state.pause_s = 0
    return True


def note_the_end(context: Context, seen: Seen) -> None:
    """Say what the merge or the closing has left undone."""
    state = context.state
    if seen.lacks_work and state.landed:
        late = f"The agent's last commit, {(state.landed.head or '')[:10]}, is not part of what was merged."
        state.warn(f"{late} It was pushed to {state.branch}.")
        if state.outbox or state.unfinished:  # A round has just ended. Otherwise people rewrote the work.
            text = f"**{late}** It is on {code_span(state.branch or '')}."
            state.outbox = [Post(number=state.number, subject="late", text=text)]
            return
    if state.last and state.last.outcome == "cancelled":
        state.outbox.clear()  # Its replies would ask people to comment again.
