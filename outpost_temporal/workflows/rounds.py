"""Running the agent, saving its work and checking it, for as many rounds as that takes.

Four things send an agent back to work after its answer: a merge or a rebase that it left unfinished, a workspace that
was lost before the save, a check that failed, and a steer that came meanwhile. It goes on in the same conversation,
on the same budget.
"""

from temporalio import workflow

from outpost_temporal.domain.calls import Reopen, RunCheck, Save, Saved
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Check
from outpost_temporal.domain.text import cut
from outpost_temporal.workflows.context import Context
from outpost_temporal.workflows.passes import run_passes


async def run_rounds(context: Context) -> None:
    """Return once the work is saved and nothing sends the agent back. This may continue as new while it works."""
    while True:
        await run_passes(context)
        if not await _save_and_check(context):
            return


async def save(context: Context, call: Save) -> Saved:
    """Save the work, and note where it is. A result with a `prompt` has saved nothing, and is only returned."""
    state = context.state
    state.phase = "closing"
    try:
        saved = await context.on_host(call, "Save the work")
    except OutpostError:
        state.work.check = None  # The branch may have moved all the same.
        raise
    if not saved.prompt:
        state.record_save(saved)
    return saved


async def _save_and_check(context: Context) -> bool:
    """Deal with an answer. True if the agent has been sent back to work, and raises if the dispatch has failed."""
    state, rounds = context.state, context.state.rounds
    may_ask = state.can_take_another_turn and not rounds.told_to_finish
    call = Save(answer=cut(state.answer.text, 4000), may_ask=may_ask, round=rounds.reopenings)
    saved = await save(context, call)
    rounds.told_to_finish = bool(saved.prompt and _begin_reopening(context))
    if saved.prompt and rounds.told_to_finish:
        await _reopen(context, prompt=saved.prompt)
        return True
    if saved.failure:
        state.record_save(saved)
        raise saved.failure.error()
    if (saved.is_restored and await _reopen_after_loss(context)) or await _reopen_for_steer(context):
        return True
    return context.plan.checks and await _check(context)


async def _check(context: Context) -> bool:
    """Run the check. True if the agent has been sent back to work, and raises if the check stays red."""
    state, rounds, allowed = context.state, context.state.rounds, context.plan.check_rounds
    check = state.work.check = await context.on_host(RunCheck(round=rounds.reopenings), "Run the check")
    if not check.passed and rounds.failed_checks < allowed and state.can_resume and _begin_reopening(context):
        rounds.failed_checks += 1
        await _reopen(context, check=check)
        return True
    if await _reopen_for_steer(context):
        return True
    if check.passed:
        return False
    if allowed:
        raise _still_red(context, check)
    state.warn(
        f"The check failed with exit code {check.exit_code}. Set check_rounds to have the agent fix it."
    )
    return False


def _still_red(context: Context, check: Check) -> OutpostError:
    state = context.state
    if state.can_resume:
        why = f"check_rounds ({context.plan.check_rounds}) is used up"
        remedy = "Continue the dispatch, or raise check_rounds."
    else:
        why = f"agent {context.plan.agent} cannot resume to fix it"
        remedy = "Start another dispatch on the branch, or use an agent that can resume."
    cause = f"The check failed with exit code {check.exit_code}, and {why}."
    branch = state.work.saved and state.work.saved.branch
    where = f"The work is on {branch}" if branch else "The agent changed nothing"
    return OutpostError("limit", f"{cause} {where}, and the result's `check` has the output. {remedy}")


async def _reopen_after_loss(context: Context) -> bool:
    """An answer from before a workspace was lost says nothing of the restored one, so the agent must look again."""
    if not (context.state.relocation.agent_must_be_told and _begin_reopening(context)):
        return False
    if not context.state.can_take_another_turn:
        raise OutpostError(
            "workspace",
            "The workspace was lost after the agent's answer, and the agent can take no further turn to check what "
            "was restored. That is saved. Review it, or continue the dispatch.",
        )
    await _reopen(context)
    return True


async def _reopen_for_steer(context: Context) -> bool:
    """Send the agent back to work if a steer is waiting and it can act on that. True if it has been."""
    state = context.state
    if not (state.inbox.pending and state.can_take_another_turn and _begin_reopening(context)):
        return False
    if not await context.should_go_on_for_steer(state.counters.turn + 1):
        return False
    await _reopen(context)
    return True


def _begin_reopening(context: Context) -> bool:
    """Keep the dispatch from 0.1.0, which never goes back after a save. False in a history that 0.1.0 wrote.

    No field of the plan can switch this on, since it needs no setting. So it is asked only when the two releases
    are about to differ, and all other dispatches can still run on either.
    """
    if not (context.state.address.guards or workflow.patched("reopen")):
        return False
    context.state.rely_on(("reopen",))
    return True


async def _reopen(context: Context, *, prompt: str | None = None, check: Check | None = None) -> None:
    """Begin the next round. The agent will be told the stored `prompt`, or that the `check` failed."""
    state = context.state
    state.begin_round()
    reopened = await context.on_host(Reopen(round=state.rounds.reopenings, check=check), "Go back to work")
    state.conversation.prompts = [name for name in (prompt, reopened.prompt) if name]
    state.phase = "running"
