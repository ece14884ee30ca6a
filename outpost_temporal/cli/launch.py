"""`run` and `start`."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from outpost_temporal.cli import report
from outpost_temporal.cli.approval import how_to_decide, user
from outpost_temporal.cli.choice import Choice, choose_here, choose_on_worker, with_check
from outpost_temporal.cli.continuing import choose_to_continue, last_choice
from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.embedded.registration import Registration
from outpost_temporal.cli.flags import AgentFlags, BudgetFlags, PlaceFlags, RequestFlags
from outpost_temporal.cli.follow import follow, outcome
from outpost_temporal.cli.keyboard import Keyboard
from outpost_temporal.cli.place import config_file, config_of, has_uncommitted_changes
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say, show, show_json
from outpost_temporal.cli.view import View
from outpost_temporal.config import Config
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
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
    request: RequestFlags, budget: BudgetFlags, agent: AgentFlags, place: PlaceFlags
) -> AsyncIterator[tuple[Session, str]]:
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
        if not request.continues:
            choice = await (choose_here if embedded else choose_on_worker)(config, request, agent)
        elif embedded and (earlier := _remembered(config, request.continues)):
            choice = earlier.choice()
            if choice.agent_table and choice.agent_table.fallback:
                asking = await stack.enter_async_context(Session(place, config, connection))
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
        if not place.config and (file := config_file(place)) and file.parent.resolve() != Path.cwd():
            say(f"Config: {file}", "dim")
        session = Session(place, config, connection, choice)
        await _announce(config, choice)
        await stack.enter_async_context(session)
        names = session.registration if embedded else choice
        options["agent"], options["repository"] = names.agent, names.repository
        if not embedded:
            await session.require_worker()
        run = await session.outpost.start(brief, id=request.id, **options)
        session.remember(run.id)
        yield session, run.id


def _remembered(config: Config, id: str) -> Registration | None:
    """What the dispatch `id` was started with, if a command here started it."""
    path = Folder(config.settings.state_dir).dispatch(id)
    return Registration.model_validate_json(path.read_bytes()) if path.exists() else None


async def _announce(config: Config, choice: Choice) -> None:
    if agent := choice.agent_table:
        say(f"Using {agent.label}, {agent.payer(config.folder, agent.sandbox or config.sandbox)}.")
        for name in agent.fallback:
            _announce_fallback(config, name)
    if (
        (repository := choice.repository_table)
        and repository.path
        and await has_uncommitted_changes(repository.path)
    ):
        say(f"{repository.path} has uncommitted changes, which the agent will not see.", "yellow")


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
