"""The demo, scene by scene."""

import asyncio
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from outpost_temporal.cli import report
from outpost_temporal.cli.choice import ALL_TOOLS, Choice
from outpost_temporal.cli.demo import shop
from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.follow import outcome
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say, show
from outpost_temporal.cli.view import View
from outpost_temporal.config import parse_config
from outpost_temporal.domain import events
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Result
from outpost_temporal.testing import ScriptedModel
from outpost_temporal.workspace.git import git

_ID = "fix-the-cart"
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}


async def play() -> None:
    folder = Path(tempfile.mkdtemp(prefix="outpost-demo-")).resolve()
    repository, runs = folder / "shop", folder / "runs"
    say("An agent fixes a failing test, and we kill its worker half-way.", "bold")
    say(
        "The model is scripted, so this needs no key and costs nothing. Temporal, git and the tools are real."
    )
    await shop.create(repository, runs)
    say(f"\nRepository  {repository}")
    # The scripted model is on loopback, which no proxy can reach.
    os.environ["no_proxy"] = "127.0.0.1"
    with ScriptedModel(shop.script) as model:
        async with _session(folder, model.url) as session:
            try:
                result = await _dispatch(session, runs)
            finally:
                await _stop(session, Folder(folder / "state"))
    report.result(_ID, result, json=False, followed=True)
    report.require_success(_ID, result)
    show()
    for text in (
        await git(repository, "diff", "--no-color", "--no-ext-diff", f"main..{result.branch}")
    ).split("\n"):
        show(text, _DIFF_STYLES.get(text[:1], ""))
    say(
        f"\nTwo workers, one dispatch. Runs of the interrupted command: {len(runs.read_text().split())}. "
        f"Model requests: {len(model.requests)}, for {len({seen.step for seen in model.requests})} steps.",
        "bold",
    )
    say(f"The repository is yours to look at: git -C {repository} log --all --stat")
    say('Next, with a real model, in a repository of your own: outpost-temporal run "Fix the failing test."')


def _session(folder: Path, url: str) -> Session:
    agent = {
        "provider": "anthropic",
        "model": "scripted",
        "base_url": url,
        "api_key_env": False,
        "tools": ALL_TOOLS,
        "price": {"input": 3, "output": 15},
        "requires_approval": False,
    }
    tables = {"agents": {"coder": agent}, "repositories": {"shop": "shop"}}
    config = parse_config({"state_dir": "state", "heartbeat_timeout_s": 3, **tables}, folder)
    choice = Choice("coder", "shop", config.agents["coder"], config.repositories["shop"])
    # The agent gets this Python, and none of the user's git settings.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return Session(PlaceFlags(), config, {}, choice, {"PATH": path, "HOME": str(folder)})


async def _dispatch(session: Session, runs: Path) -> Result[Any]:
    view, names = View(), session.registration
    say(f"Worker      pid {_worker(session)}\nBrief       {shop.BRIEF}")
    run = await session.outpost.start(shop.BRIEF, id=_ID, agent=names.agent, repository=names.repository)
    async for event in run.events():
        view.show(event)
        if isinstance(event, events.Tool) and event.name == "shell":
            await _interrupt(session, view, runs)
            break
    async for event in session.outpost.attach(_ID).events(after=view.cursor):
        view.show(event)
    return await outcome(session, _ID)


async def _interrupt(session: Session, view: View, runs: Path) -> None:
    while not runs.exists() and await session.is_running(_ID):
        await asyncio.sleep(0.05)
    assert session.link
    view.note(
        f"\n*** The tests are running. Killing the worker: kill -SIGKILL {_worker(session)}", "bold red"
    )
    os.kill(_worker(session), signal.SIGKILL)
    await session.link.lost()
    view.note(f'*** With no worker alive, sending a steer: "{shop.STEER}"', "bold magenta")
    await session.outpost.attach(_ID).steer(shop.STEER)
    view.note("*** Starting another worker.", "bold green")
    await session.connect()
    view.note(f"*** Worker {_worker(session)} picks up the command that the dead one left.\n", "bold green")


async def _stop(session: Session, folder: Folder) -> None:
    """After a Ctrl-C between the two workers, it takes a live one to stop the server."""
    await session.connect()
    with suppress(OutpostError):  # The dispatch has ended, or never began.
        await (await session.running(_ID)).cancel()
        await outcome(session, _ID)
    os.kill(_worker(session), signal.SIGTERM)
    (await folder.lock()).close()


def _worker(session: Session) -> int:
    assert session.link
    return session.link.welcome.pid
