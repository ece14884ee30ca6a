"""Dispatches whose pull request is being followed. Instructions, budgets and cancels for one go to that workflow."""

import uuid
from collections.abc import AsyncIterator
from contextlib import suppress

from temporalio.client import WorkflowExecution

from outpost_temporal import wire
from outpost_temporal.cli import report
from outpost_temporal.cli.flags import BudgetFlags
from outpost_temporal.cli.keyboard import not_delivered
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import labelled, say, show, show_json
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.pull_request import PullRequestStatus, pull_request_id
from outpost_temporal.pull_requests import PullRequestRun


async def follower_of(session: Session, id: str) -> PullRequestRun | None:
    """The running workflow of the dispatch's pull request. `id` may also be that workflow's own."""
    async for found in _pull_requests_of(session, id, await session.describe(id)):
        if found.close_time is None:
            return session.outpost.attach_pull_request(found.id)
    return None


async def merged_pull_request(session: Session, id: str) -> str | None:
    """The address of the dispatch's pull request, if that was followed to its merge and no dispatch came after."""
    dispatch = await session.describe(id)
    async for found in _pull_requests_of(session, id, dispatch):
        if dispatch and found.close_time and found.close_time > dispatch.start_time:
            with suppress(OutpostError):
                result = await session.outpost.attach_pull_request(found.id).result()
                if result.state == "merged":
                    return result.url
    return None


async def _pull_requests_of(
    session: Session, id: str, dispatch: WorkflowExecution | None
) -> AsyncIterator[WorkflowExecution]:
    for candidate in filter(None, (id, dispatch.parent_id if dispatch else None, pull_request_id(id))):
        found = dispatch if candidate == id else await session.describe(candidate)
        if found and found.workflow_type == wire.PULL_REQUEST_TYPE:
            yield found


async def steer(session: Session, follower: PullRequestRun, text: str) -> None:
    remind_to_follow(session, await send_steer(follower, text))


async def send_steer(follower: PullRequestRun, text: str) -> PullRequestStatus:
    if (status := await follower.status()).limit == "rounds" and status.phase != "working":
        raise OutpostError(
            "limit", "The agent has used all its rounds. For more: `cancel`, and then `pr` with --max-rounds."
        )
    await follower.steer(text, id=(name := f"steer-{uuid.uuid4().hex[:8]}"))
    status = await follower.status()
    for refusal in status.refusals:
        if refusal.id == name:
            raise OutpostError("conflict", f"The pull request's workflow refused it. {refusal.message}")
    if status.phase == "done":
        raise OutpostError("conflict", "The pull request has just ended, and the agent did not get that.")
    if status.limit and status.phase != "working":
        say(f"Kept, but the agent cannot act on it: its {status.limit} ran out.", "yellow")
    else:
        say("Sent. The agent takes it up on its pull request.")
    return status


async def set_budget(session: Session, follower: PullRequestRun, flags: BudgetFlags, *, json: bool) -> None:
    before = await follower.status()
    kept = before.budget.model_dump(include={"on_exhausted", "on_incomplete"})
    await follower.set_budget(parse(Budget, kept | flags.table(), "budget"))
    after = await follower.status()
    for refusal in after.refusals:
        if refusal.signal == "set_budget" and refusal not in before.refusals:
            raise OutpostError("conflict", f"The pull request's workflow refused it. {refusal.message}")
    if json:
        show_json(after.budget.model_dump(mode="json"))
    else:
        show(
            f"Budget for all rounds: {report.budget(after.budget)}. Spent in those that ended: {after.usage}."
        )
    remind_to_follow(session, after)


async def cancel(session: Session, follower: PullRequestRun) -> None:
    """Stop following, and wait until an agent at work has saved that."""
    status = await follower.status()
    await follower.cancel()
    try:
        await follower.result()
    except OutpostError:
        again = (
            f" It stays open. To follow it again: {session.hint('pr', status.dispatch)}" if status.url else ""
        )
        say(f"The pull request is no longer followed.{again}")
    for steer in (await follower.status()).steering:
        if steer.delivery == "undelivered":
            say(not_delivered(steer.text, "The agent did not get to it."), "yellow")


async def summarize(session: Session, follower: PullRequestRun) -> None:
    """Where the pull request stands. This goes to stderr, under the status of its latest dispatch."""
    status = await follower.status()
    say(f"\nPull request {status.url or 'not open yet'}: {status.phase}, after {status.rounds} rounds.")
    say(f"In all: {status.usage}. Budget: {report.budget(status.budget)}.")
    if status.limit:
        say(f"The agent's {status.limit} ran out.", "yellow")
    if status.waiting_for and not session.remembered(status.dispatch):
        say(labelled("Waiting. ", status.waiting_for.reason), "yellow")
    remind_to_follow(session, status)


def remind_to_follow(session: Session, status: PullRequestStatus) -> None:
    if session.link and session.remembered(status.dispatch):
        say(
            f"The embedded worker follows it only while this runs: {session.hint('pr', status.dispatch)}",
            "yellow",
        )
