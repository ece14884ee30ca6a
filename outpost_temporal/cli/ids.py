"""Which dispatch a command means: the one with an id, the only one with a prefix, or this checkout's latest."""

from pathlib import Path

from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.known import Work, dispatches_of, executions, location_of, work_of
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import line
from outpost_temporal.wire.runs import quoted

_MOST_NAMED = 20


async def resolve(session: Session, given: str | None) -> str:
    """The whole id. One that matches nothing is returned as it is, since a worker may still have its records."""
    if given is None:
        return _announced(await _latest(session, await _checkout()))
    if not given.strip():
        raise OutpostError("configuration", "The id is empty. `list` shows the dispatches.")
    if session.remembered(given) or await session.describe(given):
        return given
    found = executions(session, f"WorkflowId STARTS_WITH {quoted(given)}")
    # Some databases ignore case.
    ids = sorted({execution.id async for execution in found if execution.id.startswith(given)})
    if len(ids) > 1:
        raise OutpostError(
            "configuration", f"Several dispatches begin with {given!r}. Name one:\n{_choices(ids)}"
        )
    return ids[0] if ids else given


async def resolve_unmerged(session: Session, given: str | None) -> str:
    """Like `resolve`, but with no id it refuses to choose if any other than the latest has unmerged work."""
    if given is not None:
        return await resolve(session, given)
    checkout = await _checkout()
    latest = await _latest(session, checkout)
    by_branch: dict[str, Work] = {}  # A continuation stands for the dispatches before it on its branch.
    async for id in dispatches_of(session, checkout):
        work = await work_of(session, id)
        by_branch.setdefault(work.branch or f":{id}", work)
    unmerged = [work.id for work in by_branch.values() if await _is_unmerged(session, checkout, work)]
    if len(unmerged) > 1:
        raise OutpostError(
            "configuration", f"Several dispatches are unmerged. Name one:\n{_choices(unmerged)}"
        )
    if unmerged and unmerged != [latest]:
        raise OutpostError(
            "configuration",
            f"The latest dispatch, {latest}, has nothing to merge. If you mean {unmerged[0]}, name it.",
        )
    return _announced(latest)


async def _checkout() -> Checkout:
    if checkout := await Checkout.current():
        return checkout
    raise OutpostError("configuration", f"{Path.cwd()} is not in a git repository. Give a dispatch's id.")


async def _latest(session: Session, checkout: Checkout) -> str:
    async for id in dispatches_of(session, checkout):
        return id
    raise OutpostError(
        "configuration", f"No dispatch has worked on {checkout.path}. Give an id: `list` shows them all."
    )


async def _is_unmerged(session: Session, checkout: Checkout, work: Work) -> bool:
    if work.result is None:
        return True
    if not (work.branch and work.result.head):
        return False
    if tip := await checkout.tip(work.branch):
        return not await checkout.has_work(work.result.head, tip)
    is_pushed = (await location_of(session, work.id, work.result.repository)).url is not None
    return is_pushed and not await checkout.has_merged(work.result.head)


def _announced(id: str) -> str:
    say(f"The latest dispatch here is {line(id, 1000)}.", "dim")
    return id


def _choices(ids: list[str]) -> str:
    more = [f"and {len(ids) - _MOST_NAMED} more"] if len(ids) > _MOST_NAMED else []
    return "\n".join(f"  {line(each, 1000)}" for each in [*ids[:_MOST_NAMED], *more])
