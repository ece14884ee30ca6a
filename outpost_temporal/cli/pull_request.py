"""`pr`: opening a dispatch's pull request, or picking up the following of one."""

from typing import Any

from outpost_temporal import wire
from outpost_temporal.cli import followed, origin
from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.choice import Choice, choose_again
from outpost_temporal.cli.continuing import last_choice
from outpost_temporal.cli.flags import BudgetFlags, PlaceFlags, PullRequestFlags, RequestFlags
from outpost_temporal.cli.ids import resolve_unmerged
from outpost_temporal.cli.keyboard import Keyboard
from outpost_temporal.cli.known import location_of, work_of
from outpost_temporal.cli.pull_request_view import follow_pull_request
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say
from outpost_temporal.config import Config
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.calls.forge import Names
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.plan import RESCUE, UNPUSHED
from outpost_temporal.domain.pull_request import PullRequest
from outpost_temporal.domain.request import Branch
from outpost_temporal.domain.result import Result
from outpost_temporal.pull_requests import PullRequestRun
from outpost_temporal.serve import configured_connection


async def pr(
    given: str | None,
    flags: PullRequestFlags,
    budget: BudgetFlags,
    place: PlaceFlags,
    *,
    yes: bool,
    json: bool,
) -> None:
    async with Session.at(place) as asking:
        id = await resolve_unmerged(asking, given)
        config, choice = await _choose(asking, id)
        async with Session(place, config, configured_connection(), choice) as session:
            if follower := await followed.follower_of(session, id):
                await _resume(session, follower, flags, budget)
            else:
                follower = await _open(session, choice, id, flags, budget)
            async with Keyboard() as keyboard:
                await follow_pull_request(session, keyboard, follower, yes=yes, json=json)


async def _choose(session: Session, id: str) -> tuple[Config, Choice]:
    """What the embedded worker must serve for the later rounds. Any other worker has its own config."""
    if (earlier := session.remembered(id)) is None:
        return session.config, Choice()
    config = session.config if session.config.folder == earlier.folder else earlier.plain_config()
    choice = choose_again(config, RequestFlags(), await last_choice(session, id, earlier))
    return config, origin.with_forge_token(choice)


async def _resume(
    session: Session, follower: PullRequestRun, flags: PullRequestFlags, budget: BudgetFlags
) -> None:
    if flags != PullRequestFlags():
        say(
            "Its workflow has begun, so only the budget can change. For the rest, `cancel` it first.",
            "yellow",
        )
    if (registration := session.registration).agent:
        names = Names(agent=registration.agent, repository=registration.repository)
        await follower.handle.signal(wire.NAMES_SIGNAL, wire.terse(names))
    if budget.table():
        await followed.set_budget(session, follower, budget, json=False)
    await follower.wake()


async def _open(
    session: Session, choice: Choice, id: str, flags: PullRequestFlags, budget: BudgetFlags
) -> PullRequestRun:
    keys = {"title": flags.title, "base": flags.base, "draft": flags.draft, "max_rounds": flags.max_rounds}
    wanted = parse(
        PullRequest, {key: it for key, it in keys.items() if it is not None} | {"dispatch": id}, "flags"
    )
    limits = parse(Budget, budget.table(), "budget") if budget.table() else None
    result = _proposable(session, id, (await work_of(session, id)).result)
    if merged_at := await followed.merged_pull_request(session, id):
        raise OutpostError("conflict", f"The pull request of {id} was merged: {merged_at}")
    location, base = await location_of(session, id, result.repository), None
    if location.path and location.path.is_dir():
        checkout = await Checkout.at(location.path.resolve())
        if choice.repository_table is None:
            choice = Choice(repository_table=session.config.repositories.get(result.repository or ""))
        await origin.fetch(checkout, choice)
        base = await origin.base_of(checkout, result)
        await origin.require_mergeable(checkout, result, flags.base or base)
        await origin.push(checkout, session.config, choice, result.branch or "")
    names = session.registration
    return await session.outpost.start_pull_request(
        None, wanted, agent=names.agent, repository=names.repository, budget=limits, branch=Branch(base=base)
    )


def _proposable(session: Session, id: str, result: Result[Any] | None) -> Result[Any]:
    if result is None:
        raise OutpostError(
            "conflict", f"Dispatch {id} is still running. Wait for it: {session.hint('watch', id)}"
        )
    if result.branch is None:
        raise OutpostError("conflict", f"Dispatch {id} {result.outcome}, and left no work to propose.")
    if result.branch.startswith((f"{RESCUE}/", f"{UNPUSHED}/")):
        raise OutpostError(
            "conflict",
            f"The work of {id} was held back on {result.branch}. See why: {session.hint('result', id)}",
        )
    return result
