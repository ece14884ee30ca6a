"""The real release 0.1.0's client and command against this checkout, and this one's on what 0.1.0 left."""

import asyncio
import json
import sys

import pytest
from temporalio.client import Client

from outpost_temporal import Outpost
from outpost_temporal.testing import Fault, Reply
from tests.rig import release
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, FIX, shell
from tests.rig.terminal import Terminal
from tests.rig.waiting import until
from tests.rig.worker import ROOT, write_config

pytestmark = pytest.mark.needs("release")

EMBEDDED_WORKER = "outpost_temporal.cli.embedded"

OLD_PROGRAM = """
import asyncio, json, pathlib, sys
from pydantic import BaseModel
from temporalio.client import Client
from outpost_temporal import Budget, Outpost, OutpostError

class Verdict(BaseModel):
    fixed: bool

async def started(outpost, brief, **options):
    run = await outpost.start(brief, **options)
    await run.approve(by="ops")
    return run

async def main(address, queue, go):
    outpost, seen = Outpost(await Client.connect(address), task_queue=queue), {}

    run = await started(outpost, "steered", response=Verdict, budget=Budget(input=900), metadata={"a": "b"})
    await anext(event async for event in run.events() if event.kind == "tool")
    await run.steer("Be brief.")
    await run.set_budget(Budget(input=800))
    status = await run.status()
    seen["status"] = [status.phase, status.step, status.budget.input, len(status.steering)]
    pathlib.Path(go).touch()
    seen["kinds"] = [event.kind async for event in run.events()]
    result = await run.result()
    seen["result"], seen["fixed"] = result.model_dump(mode="json"), result.value.fixed

    try:
        await (await started(outpost, "refused")).result()
    except OutpostError as error:
        seen["failure"] = [error.code, error.result.outcome, error.result.branch]

    run = await started(outpost, "cancelled")
    async for event in run.events():
        if event.kind == "tool" and "sleep" in str(event.input):
            await run.cancel()
    result = await run.result()
    seen["cancel"] = [result.outcome, result.branch]
    print(json.dumps(seen))

asyncio.run(main(*sys.argv[1:]))
"""


def script_by_brief(rig, **scripts):
    """Give each conversation the script that the first word of its brief names."""
    rig.model.script = lambda seen: scripts[seen.prompts[0].split()[0]][seen.step]


def kinds_in(watched):
    return [json.loads(text)["kind"] for text in watched.out.splitlines()]


async def test_the_releases_processes_import_the_release_even_from_inside_the_checkout():
    imported = await release.python("import outpost_temporal.client as client; print(client.__file__)")
    assert imported.startswith(str(release.PYTHON.parents[1]))
    with pytest.raises(AssertionError, match=str(ROOT / "outpost_temporal")):
        await release.python(
            "del sys.modules['outpost_temporal']; sys.path.reverse()\n" + release.IMPORT_THE_RELEASE
        )


async def test_a_program_on_the_old_client_starts_steers_reads_and_cancels_on_the_new_worker(rig):
    go = rig.folder / "go"
    script_by_brief(
        rig,
        steered=[shell(f"until [ -e {go} ]; do sleep 0.05; done"), *FIX[:-1], Reply('{"fixed": true}')],
        refused=[shell("touch half"), Fault(401)],
        cancelled=[shell("touch half"), shell("sleep 600")],
    )
    repository = {"path": rig.repo.path, "check": "python3 test_calc.py"}
    rig.spawn(rig.table(requires_approval=True), repositories={"shop": repository}, heartbeat_timeout_s=30)

    seen = json.loads(await release.python(OLD_PROGRAM, rig.address, rig.queue, go))

    result, kinds = seen["result"], seen["kinds"]
    assert seen["status"] == ["running", 1, 800, 1]
    assert (kinds[0], kinds.count("tool"), kinds.count("tool-result"), kinds[-1]) == (
        "decision",
        5,
        5,
        "closed",
    )
    assert (seen["fixed"], rig.repo.show(result["branch"], "calc.py")) == (True, FIXED)
    assert (result["usage"]["input"], result["check"]["exit_code"], result["metadata"]) == (
        500,
        0,
        {"a": "b"},
    )
    assert (result["steering"][0]["delivery"], result["audit"][0]["by"]) == ("injected", "ops")
    assert (seen["failure"][:2], seen["cancel"][0]) == (["provider", "failed"], "cancelled")
    assert all("half" in rig.repo.files(seen[ending][-1]) for ending in ("failure", "cancel"))
    assert len(rig.model.requests) == 9


async def test_the_old_command_drives_dispatches_on_the_new_worker(rig):
    latch, stuck = rig.latch(), rig.latch()
    script_by_brief(
        rig,
        fix=[shell(latch.command), *FIX, shell("touch more"), Reply("More.")],
        refused=[Fault(401, "Bad key.")],
        cancelled=[shell(f"touch half; {stuck.command}")],
    )
    rig.spawn(rig.table(requires_approval=True), name="worker", heartbeat_timeout_s=30)
    await rig.fail(agent="absent")  # Once this is refused, the worker is up.
    write_config(rig.folder / "outpost.toml", {"task_queue": rig.queue})
    old = release.command(await rig.enter_async_context(Terminal(rig.folder, rig.folder, rig.state)))
    old.env["TEMPORAL_ADDRESS"] = rig.address

    id = (await old("start", "fix", "--budget-tokens", 200, "--pause-on-exhausted")).out.strip()
    assert (await old("status", id, "--json")).json["phase"] == "awaiting_approval"
    await old("approve", id)
    await latch.reached()
    await asyncio.gather(old("steer", id, "Be brief."), old("budget", id, "--tokens", 9000))
    latch.open()
    watched, result = await asyncio.gather(old("watch", id, "--json"), old("result", id, "--json"))

    assert (kinds_in(watched).count("tool"), kinds_in(watched)[-1]) == (5, "closed")
    assert rig.repo.show(result.json["branch"], "calc.py") == FIXED and "Be brief." in rig.last.prompts[-1]

    continued, refused, cancelled = await asyncio.gather(
        old("run", "More.", "--continue", id, "--yes", "--json"),
        old("run", "refused", "--yes", code=1),
        old("start", "cancelled", "--yes"),
    )
    await stuck.reached()
    stopped, listed = await asyncio.gather(
        old("cancel", cancelled.out.strip(), "--json"), old("list", "--json")
    )

    assert "more" in rig.repo.files(continued.json["branch"]) and "Bad key" in refused.err
    assert stopped.json["outcome"] == "cancelled" and "half" in rig.repo.files(stopped.json["branch"])
    assert [row["outcome"] for row in listed.json if row["id"] == id] == ["succeeded"]
    assert len(rig.model.requests) == 9


@pytest.mark.needs("temporal")
@pytest.mark.parametrize(
    ("first", "then", "worker"),
    [
        ("old", "new", "stopped"),
        ("old", "new", "alive"),
        pytest.param("old", "new", "killed", marks=pytest.mark.slow),
        pytest.param("new", "old", "alive", marks=pytest.mark.slow),
    ],
)
async def test_a_command_takes_up_the_other_versions_embedded_database_and_worker(rig, first, then, worker):
    latch = rig.latch()
    script_by_brief(
        rig,
        ended=[shell("touch one"), Reply("One."), shell("touch two"), Reply("Two.")],
        running=[shell(f"touch kept; {latch.command}"), DONE],
        fresh=[Reply("Fresh.")],
    )
    write_config(rig.repo.path / "outpost.toml", {"heartbeat_timeout_s": 5, "agents": {"coder": rig.table()}})
    terminal = await rig.enter_async_context(Terminal(rig.folder, rig.repo.path, rig.state))
    commands = {"old": release.command(terminal), "new": terminal}
    pythons = {"old": str(release.PYTHON), "new": sys.executable}
    before, cli = commands[first], commands[then]

    await before("start", "running", "--id", "running")
    ended = (await before("run", "ended", "--id", "ended", "--json")).json
    await latch.reached()
    (process,) = terminal.processes(EMBEDDED_WORKER)
    assert process.cmdline()[0] == pythons[first]
    if worker == "stopped":
        process.terminate()
    elif worker == "killed":
        process.kill()
    if worker != "alive":
        await until(lambda: not rig.alive([process]))

    listed, status, result, watched = await asyncio.gather(
        cli("list", "--json"),
        cli("status", "running", "--json"),
        cli("result", "ended", "--json"),
        cli("watch", "ended", "--json"),
    )
    assert {(row["id"], row["outcome"], row["agent"]) for row in listed.json} == {
        ("ended", "succeeded", "coder"),
        ("running", None, "coder"),
    }
    # A dispatch that has missed its worker says so, until the next one has answered.
    assert status.json["phase"] in ("running", "awaiting_host") and status.json["step"] == 1
    for key in ("outcome", "text", "branch", "head", "conversation"):
        assert result.json[key] == ended[key]
    assert (kinds_in(watched).count("tool"), kinds_in(watched)[-1]) == (1, "closed")

    port = json.loads((rig.state / "embedded/server.json").read_text())["port"]
    outpost = Outpost(await Client.connect(f"127.0.0.1:{port}"))
    assert (await outpost.attach("ended").result()).head == ended["head"]
    assert [event.kind async for event in outpost.attach("ended").events()].count("tool") == 1
    await outpost.attach("running").steer("From the client.")

    continued, fresh, _ = await asyncio.gather(
        cli("run", "More.", "--continue", "ended", "--json"),
        cli("run", "fresh", "--json"),
        cli("steer", "running", "From the command."),
    )
    assert {"one", "two"} < set(rig.repo.files(continued.json["branch"]))
    assert (continued.json["conversation"], fresh.json["text"]) == (ended["conversation"], "Fresh.")
    (serving,) = terminal.processes(EMBEDDED_WORKER)
    if worker == "alive":
        assert serving == process
    else:
        assert serving.cmdline()[0] == pythons[then]

    watching = cli.spawn("watch", "running")
    await watching.says("touch kept")
    latch.open()
    assert "outpost/running" in (await watching.exits()).out and "kept" in rig.repo.files("outpost/running")
    heard = " ".join(rig.last.prompts)
    assert (heard.count("From the client."), heard.count("From the command.")) == (1, 1)
    assert (latch.starts, len(rig.model.requests)) == (1, 7)
