"""Records this release's histories and state folder: `python -m tests.releases.record`."""

import asyncio
import gzip
import json
import os
import shutil
import sys
import tarfile
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

from outpost_temporal import (
    Agent,
    Budget,
    CliTool,
    Harness,
    Permissions,
    Pool,
    Repository,
    Rule,
    Subagent,
    Summarize,
    Tokens,
    tools,
)
from outpost_temporal.testing import Fault, Reply
from tests.rig.adapters import Transcribed
from tests.rig.rig import DONE, Rig, calls, failure_of, shell
from tests.rig.server import start_server
from tests.rig.waiting import status_when
from tests.rig.worker import ROOT

SCRATCH = Path("/tmp/outpost-release")


def agents(rig):
    cli = {"harness": Transcribed(binary="./mycli"), "requires_approval": False}
    child = Subagent("explore", "Looks.", Harness(rig.agent().harness.provider, instructions="explore"))
    harness = {
        "permissions": Permissions(rules=[Rule(effect="ask", commands=["git *"])]),
        "context": Summarize(trigger_tokens=500),
    }
    policies = {"requires_approval": True, "rate_limit": "9/second", "evaluators": [lambda request: None]}
    return {
        "loop": rig.agent(),
        "governed": rig.agent(
            tools=[tools.shell, child, CliTool("helper", Agent(**cli))], harness=harness, **policies
        ),
        "cli": Agent(**cli),
    }


def add_cli(rig):
    shutil.copy(ROOT / "tests/rig/mycli", rig.repo.path)
    rig.repo.commit({})
    rig.repo.git("config", "user.name", "Test")
    rig.repo.git("config", "user.email", "test@example.invalid")


def governed(seen):
    if seen.system.startswith(("Summarize", "explore")):
        return Reply("Seen.")
    first = calls(
        ("explore", {"prompt": "Look."}), ("helper", {"prompt": "say Helped"}), usage=Tokens(input=600)
    )
    return [first, shell("git status"), Reply("Prose."), Reply("{}")][seen.step]


async def scenarios(rig):
    options = {
        "idempotency_key": "once",
        "budget": Budget(pool=Pool(name="team", total=9000)),
        "response": {"type": "object"},
    }
    run = await rig.start(governed, id="governed", agent="governed", **options)
    await run.steer("Be brief.")
    for _ in range(2):
        await run.approve(
            (await status_when(run, phase="awaiting_approval")).pending_approvals[0].id, by="ops"
        )
    await run.result()
    await rig.run(id="repeat", agent="governed", **options)

    await failure_of(
        await rig.start([shell("touch failed", thinking="Hm."), Fault(401)], id="failed", agent="loop")
    )
    await rig.run([None, DONE], id="continued", continuation="failed")

    log = "mkdir -p ~/.mycli; echo Remembered >> ~/.mycli/log; session s1; spend 5; tool"
    run = await rig.start(brief=f"{log}; sleep 600", id="cli", agent="cli")
    await anext(event async for event in run.events() if event.kind == "tool")
    await run.steer("say Steered")
    await run.result()

    latch = rig.latch()
    run = await rig.start([shell(latch.command)], id="cancelled", agent="loop")
    await latch.reached()
    await run.cancel()
    await run.result()


def _without_traces(value):
    """They hold the paths of the recording machine."""
    return {key: item for key, item in value.items() if key != "stackTrace"}


def unrecorded(name):
    """Where the installed release's fixture of this name goes. One that exists is never recorded again."""
    path = Path(__file__).with_name(version("outpost-temporal")) / name
    if path.exists():
        sys.exit(f"{path} is recorded already. Raise the version in pyproject.toml, and install it.")
    path.parent.mkdir(exist_ok=True)
    return path


@asynccontextmanager
async def recording():
    """A rig whose identities, folders and PATH say nothing of the machine."""
    shutil.rmtree(SCRATCH, ignore_errors=True)
    (SCRATCH / "state").mkdir(parents=True)
    (SCRATCH / "state/host-id").write_text("recorder")
    async with await start_server() as server:
        os.environ["PATH"] = "/usr/bin:/bin"
        address = server.client.service_client.config.target_host
        async with Rig(await Client.connect(address, identity="client"), SCRATCH) as rig:
            yield rig
    shutil.rmtree(SCRATCH)


async def write_histories(client, target):
    """Every run on the server, as a pair of its workflow's id and its history in JSON."""
    histories = []
    async for each in client.list_workflows():
        history = await client.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
        histories.append([each.id, json.loads(history.to_json(), object_hook=_without_traces)])
    target.write_bytes(gzip.compress(json.dumps(histories).encode()))


def _anonymous(member):
    """`host-place` names the machine, and is what a user deletes from a folder that has moved."""
    if "/hooks" in member.name or member.name == "state/host-place":
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


async def main():
    histories_file, state_file = unrecorded("histories.json.gz"), unrecorded("state.tar.gz")
    async with recording() as rig:
        add_cli(rig)
        repository = Repository(path=rig.repo.path, check="true")
        plugin = rig.plugin(
            agents=agents(rig),
            repository=repository,
            max_history_events=80,
            store=(SCRATCH / "state/shared").as_uri(),
        )
        await rig.enter_async_context(
            Worker(rig.client, task_queue=rig.queue, plugins=[plugin], identity="worker")
        )
        await scenarios(rig)
        latch = rig.latch()
        live = await rig.start(
            [shell("touch checkpointed"), shell(f"touch live; {latch.command}")], id="live", agent="loop"
        )
        await latch.reached()

        await write_histories(rig.client, histories_file)
        with tarfile.open(state_file, "w:gz") as archive:
            for name in ("state", "shop"):
                archive.add(SCRATCH / name, name, filter=_anonymous)
        await live.handle.terminate()


if __name__ == "__main__":
    asyncio.run(main())
