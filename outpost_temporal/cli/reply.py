"""`reply`: a steer for a dispatch that runs, and a continuation of one that has ended."""

import asyncio
import uuid

from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal.cli import followed, launch
from outpost_temporal.cli.flags import AgentFlags, BudgetFlags, PlaceFlags, RequestFlags
from outpost_temporal.cli.follow import outcome
from outpost_temporal.cli.ids import resolve
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say
from outpost_temporal.domain.errors import OutpostError


async def reply(
    given: str, text: str, budget: BudgetFlags, place: PlaceFlags, *, yes: bool, json: bool
) -> None:
    if not text.strip():
        raise OutpostError("configuration", "The text is empty. Say what the agent should do.")
    async with Session.at(place) as session:
        id = await resolve(session, given)
        if follower := await followed.follower_of(session, id):
            if budget.table():
                await followed.set_budget(session, follower, budget, json=json)
            await followed.steer(session, follower, text)
            return
        if await session.describe(id) and await session.is_running(id):
            if await _steer(session, id, text):
                if budget.table():
                    say(f"The budget stays as it is. To change it: {session.hint('budget', id)}", "yellow")
                return
            say(f"Dispatch {id} ended before it could read that, so it is continued.", "yellow")
            await session.lasting(lambda: outcome(session, id))
    # It keeps its id, so that the next `reply`, `diff` or `merge` of that id means the latest work.
    request = RequestFlags(brief=text, id=id, continues=id)
    await launch.run(request, budget, AgentFlags(), place, yes=yes, json=json)


async def _steer(session: Session, id: str, text: str) -> bool:
    """False if the dispatch has ended, or is ending, without having read the text."""
    name = f"reply-{uuid.uuid4().hex[:8]}"
    try:
        await session.outpost.attach(id).steer(text, id=name)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    while status := await session.peek(id):
        for refusal in status.refusals:
            if refusal.id == name:
                raise OutpostError("conflict", f"The dispatch refused it. {refusal.message}")
        delivery = next((steer.delivery for steer in status.steering if steer.id == name), "undelivered")
        if delivery == "undelivered":
            return False
        if delivery != "pending" or status.phase != "closing":
            say("Sent. The agent reads it before its next step.")
            return True
        if not await session.is_running(id) and status == await session.peek(id):  # It was terminated.
            return False
        await asyncio.sleep(0.2)  # It either goes back to work for the text, or ends.
    say(f"Temporal has it, and holds it for a worker. {session.no_worker()}", "yellow")
    return True
