"""`steer`, `approve`, `deny`, `answer`, `budget` and `cancel`. A signal has no reply, so each looks at its effect."""

import uuid

from outpost_temporal.cli import followed, report
from outpost_temporal.cli.approval import chosen, user
from outpost_temporal.cli.flags import BudgetFlags, DecisionFlags, PlaceFlags
from outpost_temporal.cli.follow import outcome
from outpost_temporal.cli.ids import resolve
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say, show, show_json
from outpost_temporal.domain.approvals import START
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.result import Status


async def steer(given: str, text: str, place: PlaceFlags) -> None:
    name = f"steer-{uuid.uuid4().hex[:8]}"
    async with Session.at(place) as session:
        id = await resolve(session, given)
        if follower := await followed.follower_of(session, id):
            await followed.steer(session, follower, text)
            return
        await (await session.running(id)).steer(text, id=name)
        status = await _after_signal(session, id)
    if status:
        _raise_if_refused("steer", name, status)
        if not any(steer.id == name and steer.delivery != "undelivered" for steer in status.steering):
            raise OutpostError(
                "conflict", f"Dispatch {id} has ended, or has no room for the steer. See its status."
            )
        say("Sent. The agent reads it before its next step.")


async def decide(given: str, decision: DecisionFlags, place: PlaceFlags, *, approved: bool) -> None:
    name = decision.approval or START
    async with Session.at(place) as session:
        id = await resolve(session, given)
        run = await session.running(id)
        before = await session.peek(id)
        if before and not decision.approval:
            _require_no_call_pending(session, id, before, "approve" if approved else "deny")
        await (run.approve if approved else run.deny)(name, by=decision.by or user(), reason=decision.reason)
        if before is None:
            return _say_queued(session)
        after = await _after_signal(session, id)
    if after is None:
        return None
    _raise_if_refused("approve" if approved else "deny", name, after, since=before)
    pending = any(approval.id == name for approval in before.pending_approvals)
    if not pending and name != START:  # A worker of 0.1.0 reports no refusals.
        raise OutpostError("conflict", f"No approval {name!r} is pending. `status` lists those that are.")
    if not (pending or approved) and before.phase != "starting":
        raise OutpostError("conflict", f"Dispatch {id} has started. Stop it: {session.hint('cancel', id)}")
    return say("Approved." if approved else "Denied.")


async def answer(given: str, text: str, question: str | None, place: PlaceFlags) -> None:
    async with Session.at(place) as session:
        id = await resolve(session, given)
        run = await session.running(id)
        before = await session.peek(id)
        if before and question is None:
            question = _only_question(id, before)
        for pending in before.pending_questions if before else ():
            text = chosen(pending, text) if pending.id == question else text
        await run.answer(text, id=question, by=user())
        if before is None:
            _say_queued(session)
        elif after := await _after_signal(session, id):
            _raise_if_refused("answer", question, after, since=before)
            say("Answered.")


def _only_question(id: str, status: Status) -> str:
    """Naming it keeps the answer from going to a later question."""
    match [question.id for question in status.pending_questions]:
        case [only]:
            return only
        case []:
            raise OutpostError(
                "conflict", f"Dispatch {id} has no pending question. To tell it something, use `steer`."
            )
        case several:
            raise OutpostError(
                "conflict",
                f"Dispatch {id} has several questions: {', '.join(several)}. Name one with --question.",
            )


async def set_budget(given: str, flags: BudgetFlags, place: PlaceFlags, *, json: bool) -> None:
    if flags.usd is None and flags.tokens is None:
        raise OutpostError("configuration", "Give the new budget, with --usd or --tokens.")
    asked = parse(Budget, flags.table(), "budget")
    async with Session.at(place) as session:
        id = await resolve(session, given)
        if follower := await followed.follower_of(session, id):
            await followed.set_budget(session, follower, flags, json=json)
            return
        run = await session.running(id)
        before = await session.status(id)
        kept = before.budget.model_dump(include={"on_exhausted", "on_incomplete"})
        await run.set_budget(parse(Budget, kept | flags.table(), "budget"))
        after = await session.status(id)
    planned = after.host is not None
    if planned and any(getattr(after.budget, key) != getattr(asked, key) for key in flags.table()):
        _raise_if_refused("set_budget", None, after, since=before)
        raise OutpostError("budget", f"The dispatch kept its budget: {report.budget(after.budget)}.")
    if json:
        show_json(after.budget.model_dump(mode="json"))
    elif planned:
        show(f"Budget: {report.budget(after.budget)}. Spent: {after.usage}.")
    else:
        say("Sent. The dispatch has no plan yet, and takes the budget once it has.", "yellow")


async def cancel(given: str, place: PlaceFlags, *, json: bool) -> None:
    async with Session.at(place) as session:
        id = await resolve(session, given)
        if follower := await followed.follower_of(session, id):
            await followed.cancel(session, follower)
            return
        await (await session.running(id)).cancel()
        if await _after_signal(session, id):
            say("Stopping the agent, and saving its work.", "dim")
            report.result(id, await session.lasting(lambda: outcome(session, id)), json=json, place=place)


async def _after_signal(session: Session, id: str) -> Status | None:
    status = await session.peek(id)
    if status is None:
        _say_queued(session)
    return status


def _require_no_call_pending(session: Session, id: str, status: Status, verb: str) -> None:
    """A decision with no approval's id is about the start. It must not seem to have decided a tool call."""
    pending = [approval.id for approval in status.pending_approvals]
    if status.pending_questions and not pending:
        raise OutpostError(
            "conflict", f"Dispatch {id} waits for an answer. Give it: {session.hint('answer', id, 'TEXT')}"
        )
    if pending and START not in pending:
        raise OutpostError(
            "conflict",
            f"Dispatch {id} has started, and waits for a decision on {', '.join(pending)}. "
            f"Name the approval: {session.hint(verb, id, pending[0])}",
        )


def _say_queued(session: Session) -> None:
    say(f"Temporal has it, and holds it for a worker. {session.no_worker()}", "yellow")


def _raise_if_refused(signal: str, id: str | None, status: Status, since: Status | None = None) -> None:
    for refusal in status.refusals:
        if (refusal.signal, refusal.id) == (signal, id) and not (since and refusal in since.refusals):
            raise OutpostError("conflict", f"The dispatch refused it. {refusal.message}")
