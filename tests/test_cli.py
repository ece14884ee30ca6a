"""The commands as clients of a server that is already there."""

import asyncio
import json
import os
import pty
import signal
import sys

import pytest

from outpost_temporal import Budget, Permissions, Rule
from outpost_temporal.testing import Fault, Reply
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, FIX, shell
from tests.rig.terminal import Terminal
from tests.rig.waiting import status_when, until
from tests.rig.worker import ROOT, write_config


@pytest.fixture
async def cli(rig):
    # The first worker of a process imports the vendor's SDK, for longer than `start` waits on a busy machine.
    rig.agent().prepare()
    write_config(rig.folder / "outpost.toml", {"task_queue": rig.queue})
    async with Terminal(rig.folder, rig.folder, rig.state) as cli:
        cli.env["TEMPORAL_ADDRESS"] = rig.address
        yield cli


@pytest.fixture
def keyboard():
    """The end of a terminal that a person types at, and the end that a command reads."""
    ends = pty.openpty()
    yield ends
    for end in ends:
        os.close(end)


async def test_a_dispatch_is_started_approved_and_read(rig, cli):
    rig.model.script = FIX
    await rig.serve(rig.agent(requires_approval=True))
    (rig.folder / "brief").write_text("Répare le test.", encoding="utf-8-sig")
    with (rig.folder / "brief").open() as brief:
        started = await cli(
            "start", "--brief-file", "-", "--branch", "fix", "--metadata", "a=b=c", stdin=brief
        )
    id = started.out.strip()
    assert f"outpost-temporal approve {id}" in started.err

    status, wrong = await asyncio.gather(cli("status", id), cli("approve", id, "nonsense", code=1))
    assert "awaiting_approval" in status.out and "Répare le test." in status.out
    assert "No approval 'nonsense' is pending" in wrong.err
    await cli("approve", id)
    result, watched = await asyncio.gather(cli("result", id, "--json"), cli("watch", id, "--json"))

    assert (result.json["branch"], result.json["metadata"]) == ("fix", {"a": "b=c"})
    assert (rig.repo.show("fix", "calc.py"), rig.last.prompts) == (FIXED, ["Répare le test."])
    events = [json.loads(text) for text in watched.out.splitlines()]
    assert (events[0]["kind"], events[-1]["kind"]) == ("phase", "closed")
    rest, late = await asyncio.gather(
        cli("watch", id, "--json", "--after", events[2]["cursor"]), cli("steer", id, "More.", code=1)
    )
    assert rest.out.splitlines() == watched.out.splitlines()[3:]
    assert "has ended" in late.err


@pytest.mark.parametrize(("typed", "code", "said"), [(b"y\n", 0, "Done."), (b"n\n", 1, "Denied by ada")])
async def test_run_asks_for_approval_at_a_terminal(rig, cli, keyboard, typed, code, said):
    await rig.serve(rig.agent(requires_approval=True))
    run = cli.spawn("run", "Fix it.", stdin=keyboard[1])
    await run.says("Approve? [y/n]")
    os.write(keyboard[0], b"what\n")
    await until(lambda: run.err.count("Approve? [y/n]") == 2)
    assert rig.model.requests == []

    os.write(keyboard[0], typed)

    assert said in (await run.exits(code)).err


async def test_a_decision_made_elsewhere_ends_the_wait(rig, cli, keyboard):
    await rig.serve(rig.agent(requires_approval=True))
    allowed, refused = await rig.start(), await rig.start()
    asking, waiting = cli.spawn("watch", allowed.id, stdin=keyboard[1]), cli.spawn("watch", refused.id)
    await asking.says("Approve? [y/n]")
    await waiting.says(f"outpost-temporal deny {refused.id}")

    await allowed.approve()
    await cli("deny", refused.id, "--reason", "Not today.")

    await asking.exits()
    assert "Denied by ada: Not today." in (await waiting.exits(1)).err


async def test_a_decision_that_names_no_approval_does_not_pass_for_one_on_a_tool_call(rig, cli):
    await rig.serve(rig.agent(harness={"permissions": Permissions(rules=[Rule(effect="ask")])}))
    run = await rig.start([shell("true"), DONE])
    (pending,) = (await status_when(run, phase="awaiting_approval")).pending_approvals

    assert f"approve {run.id} {pending.id}" in (await cli("approve", run.id, code=1)).err
    await cli("approve", run.id, pending.id)
    await run.result()


async def test_budget_wakes_a_paused_run_unless_it_is_refused(rig, cli):
    rig.model.script, id = FIX, rig.queue
    await rig.serve(rig.agent(budget=Budget(total=1000)))
    run = cli.spawn("run", "Fix it.", "--id", id, "--budget-tokens", 100, "--pause-on-exhausted")
    await run.says(f"outpost-temporal budget {id}")

    for _ in range(2):
        assert "above the agent's ceiling" in (await cli("budget", id, "--tokens", 2000, code=1)).err
    raised = await cli("budget", id, "--tokens", 900, "--json")

    assert (raised.json["total"], raised.json["on_exhausted"]) == (900, "pause")
    await run.exits()


async def test_cancel_prints_the_branch_with_the_work_so_far(rig, cli):
    latch = rig.latch()
    await rig.serve()
    run = await rig.start([shell(f"touch half; {latch.command}")])
    await latch.reached()

    cancelled = await cli("cancel", run.id, "--json")

    assert cancelled.json["outcome"] == "cancelled"
    assert "half" in rig.repo.files(cancelled.json["branch"])
    await cli("result", run.id, code=1)


async def test_a_terminated_dispatch_shows_as_done(rig, cli):
    await rig.serve(rig.agent(requires_approval=True))
    run = await rig.start()
    await status_when(run, phase="awaiting_approval")
    await run.handle.terminate()

    status = (await cli("status", run.id, "--json")).json

    assert (status["phase"], status["result"]["outcome"]) == ("done", "failed")


async def test_text_stays_text(rig, cli):
    text = "[bold red]markup[/] :smile: \x1b[2J\x1b]0;title\x07 \x9b1m\rover"
    rig.model.script = [shell(r"printf '\033[31mred'", text=text), Reply(text)]
    await rig.serve()

    run = await cli("run", text, "--id", rig.queue)
    others = await asyncio.gather(cli("status", rig.queue), cli("watch", rig.queue, "--json"))

    assert "[bold red]markup[/] :smile:" in run.out and "[bold red]markup[/] :smile:" in run.err
    for command in (run, *others):
        assert (command.out + command.err).replace("\n", "").isprintable()


async def test_what_the_server_or_worker_refuses_is_one_message(rig, cli):
    idle = write_config(rig.folder / "idle.toml", {"task_queue": f"{rig.queue}-idle"})
    await rig.serve()
    mistakes = {
        "No worker answers on task queue": cli("run", "Fix it.", "--config", idle, code=1),
        "There is no dispatch 'nonsense'": cli("status", "nonsense", code=1),
        "did you mean 'coder'?": cli("start", "Fix it.", "--agent", "codr", code=1),
        "Check TEMPORAL_NAMESPACE": cli("status", "one", code=1, TEMPORAL_NAMESPACE="nonsense"),
    }
    for message, command in zip(mistakes, await asyncio.gather(*mistakes.values()), strict=True):
        assert message in command.err and command.err.count("\n") == 1 and not command.out


WORKERS = pytest.mark.parametrize(
    "words", [["-m", "outpost_temporal.cli", "worker"], [str(ROOT / "worker.py")]], ids=["command", "script"]
)


@WORKERS
async def test_a_worker_logs_retries_briefly_and_stops_on_sigterm(rig, cli, words):
    tables = {"repositories": {"shop": rig.repo.path}, "agents": {"coder": rig.table()}}
    write_config(rig.folder / "outpost.toml", {"task_queue": rig.queue, "state_dir": rig.state, **tables})
    cli.program = [sys.executable, *words]
    worker = cli.spawn()

    run = await rig.start(lambda _: Fault(500) if len(rig.model.requests) == 1 else DONE)
    await until(lambda: rig.model.requests or worker.process.poll() is not None)
    assert worker.process.poll() is None, worker.err
    await run.result()
    worker.process.send_signal(signal.SIGTERM)

    await worker.exits()
    (retry,) = [text for text in worker.err.splitlines() if "retry" in text]
    assert f"dispatch={run.id}" in retry


@WORKERS
async def test_a_worker_calls_the_configs_observers_and_lets_the_variable_move_its_state(rig, cli, words):
    log, tables = (
        rig.folder / "events",
        {"repositories": {"shop": rig.repo.path}, "agents": {"coder": rig.table()}},
    )
    (rig.folder / "watchers.py").write_text((ROOT / "tests/rig/user_code.py").read_text())
    settings = {"task_queue": rig.queue, "state_dir": "unused", "observe": ["watchers:log_event"]}
    write_config(rig.folder / "outpost.toml", settings | tables)
    cli.program = [sys.executable, *words]
    cli.spawn(EVENT_LOG=str(log), OUTPOST_STATE_DIR=str(rig.folder / "moved"))

    run = await rig.start([DONE])
    expected = [f"{run.id} {event.cursor}" async for event in run.events()]

    await until(lambda: log.exists() and log.read_text().splitlines() == expected)
    assert (rig.folder / "moved/host-id").exists() and not (rig.folder / "unused").exists()
