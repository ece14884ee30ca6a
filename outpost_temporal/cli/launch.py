"""`run` and `start`."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from outpost_temporal.cli import origin, report
from outpost_temporal.cli.approval import how_to_decide, user
from outpost_temporal.cli.changes import take_along
from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.choice import Choice, choose_here, choose_on_worker, with_check
from outpost_temporal.cli.continuing import budget_to_continue, choose_to_continue, last_choice
from outpost_temporal.cli.flags import AgentFlags, BudgetFlags, PlaceFlags, RequestFlags
from outpost_temporal.cli.follow import follow, outcome
from outpost_temporal.cli.followed import follower_of
from outpost_temporal.cli.ids import resolve
from outpost_temporal.cli.keyboard import Keyboard
from outpost_temporal.cli.known import catch_up, location_of
from outpost_temporal.cli.place import config_file, config_of, has_uncommitted_changes
from outpost_temporal.cli.pull_request_view import follow_pull_request
from outpost_temporal.cli.session import Session, remembered
from outpost_temporal.cli.terminal import say, show, show_json
from outpost_temporal.cli.view import View
from outpost_temporal.config import Config
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.calls import Location
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.pull_request import PullRequest
from outpost_temporal.domain.request import Branch, Continuation
from outpost_temporal.serve import configured_connection
from outpost_temporal.wire.arguments import RequestOptions, make_request


async def run(
    request: RequestFlags, budget: BudgetFlags, agent: AgentFlags, place: PlaceFlags, *, yes: bool, json: bool
) -> None:
    async with Keyboard() as keyboard, _started(request, budget, agent, place) as (session, id):
        say(f"Dispatch {id}", "bold")
        if session.link:
            say(f"Temporal UI: {session.link.welcome.ui}", "dim")
        result = await follow(session, keyboard, id, View(), yes=yes)
    report.result(id, result, json=json, followed=True, place=place)
    report.require_success(id, result)


async def run_for_pull_request(
    request: RequestFlags, budget: BudgetFlags, agent: AgentFlags, place: PlaceFlags, *, yes: bool, json: bool
) -> None:
    if request.with_changes or request.continues:
        raise OutpostError(
            "configuration",
            "--pr starts from origin, so it takes no --with-changes or --continue. Run without it, then use `pr`.",
        )
    async with Keyboard() as keyboard, _started(request, budget, agent, place, pr=True) as (session, id):
        await follow_pull_request(
            session, keyboard, session.outpost.attach_pull_request(id), yes=yes, json=json
        )


async def start(
    request: RequestFlags, budget: BudgetFlags, agent: AgentFlags, place: PlaceFlags, *, yes: bool, json: bool
) -> None:
    async with _started(request, budget, agent, place) as (session, id):
        # Once it has a host, the worker has accepted the request.
        while (status := await session.peek(id)) and not status.host:
            if not await session.is_running(id):
                report.require_success(id, await outcome(session, id))
            await asyncio.sleep(0.05)
        if yes:
            await session.outpost.attach(id).approve(by=user())
        if status is None:
            say(f"The dispatch is queued. {session.no_worker()}", "yellow")
        for approval in status.pending_approvals if status and not yes else ():
            say(how_to_decide(session, id, approval), "yellow")
    if json:
        show_json({"id": id})
    else:
        show(id)


@asynccontextmanager
async def _started(
    request: RequestFlags, budget: BudgetFlags, agent: AgentFlags, place: PlaceFlags, *, pr: bool = False
) -> AsyncIterator[tuple[Session, str]]:
    """Yields the id of the workflow: the dispatch's, or with `pr`, its pull request's."""
    config, connection = config_of(place), configured_connection()
    brief, options = _brief(request), _options(request, budget)
    make_request(brief, options)  # A mistake should not cost the start of a server.
    embedded = "target_host" not in connection
    if request.check is not None and not embedded:
        raise OutpostError(
            "configuration",
            "A Temporal address is set, and a command is never sent to a worker. "
            "Set `check` and `check_rounds` in the worker's config, or unset the address.",
        )
    async with AsyncExitStack() as stack:
        if request.continues:
            asking = await stack.enter_async_context(Session(place, config, connection))
            await catch_up(asking, earlier_id := await resolve(asking, request.continues))
            request = replace(request, continues=earlier_id)
            options = _options(request, budget)
        if not request.continues:
            choice = await (choose_here if embedded else choose_on_worker)(config, request, agent)
        elif embedded and (earlier := remembered(config, request.continues)):
            choice = earlier.choice()
            if choice.agent_table and choice.agent_table.fallback:
                choice = await last_choice(asking, request.continues, earlier)
            if config.folder != earlier.folder:  # Its config may use the same names for other things.
                config = earlier.plain_config()
            choice = await choose_to_continue(config, request, agent, choice)
        elif agent != AgentFlags():
            raise OutpostError(
                "configuration",
                f"Dispatch {request.continues} did not run on the embedded worker here, so a worker's config "
                "decides the provider, model and key. Choose with --agent.",
            )
        else:
            choice = Choice(request.agent, request.repository)
        if request.check is not None:
            choice = with_check(choice, request.check)
        if pr:
            choice = origin.with_forge_token(choice)
        if not place.config and (file := config_file(place)) and file.parent.resolve() != Path.cwd():
            say(f"Config: {file}", "dim")
        session = Session(place, config, connection, choice)
        _announce(config, choice)
        await stack.enter_async_context(session)
        names = session.registration if embedded else choice
        options["agent"], options["repository"] = names.agent, names.repository
        if not embedded:
            await session.require_worker()
        if request.continues:
            options["budget"] = await budget_to_continue(session, request.continues, budget)
        elif base := await _uncommitted_changes(session, request, choice):
            options["branch"] = _options(replace(request, base=base, with_changes=False), budget)["branch"]
        if pr:
            yield session, await _start_pull_request(session, request, budget, choice, brief, options)
            return
        if request.continues and await follower_of(session, request.continues) and not request.fork:
            reply = session.hint("reply", request.continues, "TEXT")
            raise OutpostError(
                "conflict", f"Its pull request is being followed. To tell the agent something: {reply}"
            )
        run = await session.outpost.start(brief, id=request.id, **options)
        session.remember(run.id, options["budget"])
        yield session, run.id


async def _start_pull_request(
    session: Session,
    request: RequestFlags,
    budget: BudgetFlags,
    choice: Choice,
    brief: str,
    options: RequestOptions,
) -> str:
    if request.base is None and (table := choice.repository_table) and table.path:
        base = await origin.pushed_base(await Checkout.at(table.path))
        options["branch"] = _options(replace(request, base=base), budget)["branch"]
    wanted = parse(PullRequest, {"dispatch": request.id or session.outpost.new_id(brief)}, "--id")
    run = await session.outpost.start_pull_request(brief, wanted, **options)
    session.remember(wanted.dispatch or "", options["budget"])
    return run.id


async def _uncommitted_changes(session: Session, request: RequestFlags, choice: Choice) -> str | None:
    """With `--with-changes`, a commit of them. Otherwise the user is told that they are left out."""
    table, checkout = choice.repository_table, await Checkout.current()
    folder = (table and table.path) or (checkout and checkout.path)
    if not (request.with_changes or (folder and await has_uncommitted_changes(folder))):
        return None
    location = (
        Location(path=table.path, url=table.url)
        if table
        else await location_of(session, None, choice.repository)
    )
    if request.with_changes:
        table = table or session.config.repositories.get(choice.repository or "")
        return await take_along(request, location, table.copies if table else ())
    left_out = f"{folder} has uncommitted changes, which the agent will not see."
    if checkout and checkout.is_folder_of(location):
        say(f"{left_out} To take them along, give --with-changes.", "yellow")
    elif (table and table.path) or (checkout and checkout.is_at(location)):
        say(left_out, "yellow")
    return None


def _announce(config: Config, choice: Choice) -> None:
    if agent := choice.agent_table:
        say(f"Using {agent.label}, {agent.payer(config.folder, agent.sandbox or config.sandbox)}.")
        for name in agent.fallback:
            _announce_fallback(config, name)


def _announce_fallback(config: Config, name: str) -> None:
    table = config.agents[name]
    sandbox = table.sandbox or config.sandbox
    if lacking := [each for each in table.variables(config.folder, sandbox) if not os.environ.get(each)]:
        say(
            f"Agent {name} is no fallback for this dispatch: it needs {lacking[0]}, which is not set.",
            "yellow",
        )
    else:
        say(f"Falling back, if need be, on {table.label}, {table.payer(config.folder, sandbox)}.")


def _brief(request: RequestFlags) -> str:
    if request.brief is not None and request.brief_file is None:
        return request.brief
    if request.continues and request.brief is None and request.brief_file is None:
        return "Go on with the task."
    if request.brief is not None or request.brief_file is None:
        raise OutpostError("configuration", "Give one brief: as an argument, or with --brief-file.")
    try:
        source = sys.stdin.fileno() if request.brief_file == Path("-") else request.brief_file
        with open(source, encoding="utf-8-sig", closefd=isinstance(source, Path)) as file:
            return file.read()
    except OSError as error:
        problem = f"cannot be read: {error.strerror}. Correct the path."
    except UnicodeDecodeError:
        problem = "is not UTF-8 text. Save it as UTF-8."
    raise OutpostError("configuration", f"The brief in {request.brief_file} {problem}")


def _options(request: RequestFlags, budget: BudgetFlags) -> RequestOptions:
    if not all("=" in pair for pair in request.metadata or ()):
        raise OutpostError("configuration", "Write each --metadata as KEY=VALUE.")
    if request.fork and not request.continues:
        raise OutpostError("configuration", "--fork needs --continue ID.")
    if request.with_changes and (request.continues or request.base):
        raise OutpostError(
            "configuration",
            "--with-changes starts from your checkout, so it cannot go with --continue or --base.",
        )
    if request.continues is not None and not request.continues.strip():
        raise OutpostError("configuration", "--continue is empty. Give a dispatch's id.")
    branch = {"name": request.branch, "base": request.base, "on_conflict": request.on_conflict}
    return {
        "continuation": Continuation(dispatch=request.continues, fork=request.fork)
        if request.continues
        else None,
        "branch": parse(Branch, {key: value for key, value in branch.items() if value is not None}, "branch"),
        "budget": parse(Budget, budget.table(), "budget") if budget.table() else None,
        "idempotency_key": request.idempotency_key,
        "passes": request.passes,
        "until": request.until or None,
        "deadline_s": request.deadline_s,
        "idle_s": request.idle_s,
        "metadata": dict(pair.split("=", 1) for pair in request.metadata or ()),
    }
