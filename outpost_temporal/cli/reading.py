"""`watch`, `status`, `log` and `result`."""

from outpost_temporal.cli import followed, log, report
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.follow import follow, outcome
from outpost_temporal.cli.ids import resolve
from outpost_temporal.cli.keyboard import Keyboard
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say
from outpost_temporal.cli.view import JsonView, View


async def watch(given: str | None, place: PlaceFlags, *, after: int, yes: bool, json: bool) -> None:
    async with Keyboard() as keyboard, Session.at(place) as session:
        id = await resolve(session, given)
        await session.is_running(id)
        ended = await follow(session, keyboard, id, JsonView(after) if json else View(after), yes=yes)
    if not json:
        report.result(id, ended, json=False, followed=True, place=place)
    report.require_success(id, ended)


async def status(given: str | None, place: PlaceFlags, *, json: bool) -> None:
    async with Session.at(place) as session:
        id = await resolve(session, given)
        running = await session.is_running(id)
        current = await session.status(id)
        if not running and current.result is None:
            # A terminated workflow runs no code, so it still answers as it last stood.
            ending = {"phase": "done", "pending_approvals": [], "result": await outcome(session, id)}
            current = current.model_copy(update=ending)
        report.status(id, current, json=json)
        if follower := await followed.follower_of(session, id):
            await followed.summarize(session, follower)


async def conversation(given: str | None, place: PlaceFlags, *, json: bool) -> None:
    async with Session.at(place) as session:
        id = await resolve(session, given)
        await session.is_running(id)
        await log.show(session, id, json=json)


async def result(given: str | None, place: PlaceFlags, *, json: bool) -> None:
    async with Session.at(place) as session:
        id = await resolve(session, given)
        if await session.is_running(id):
            say(f"Waiting for the dispatch to end. To see it live: {session.hint('watch', id)}", "dim")
        ended = await session.lasting(lambda: outcome(session, id))
    report.result(id, ended, json=json, place=place)
    report.require_success(id, ended)
