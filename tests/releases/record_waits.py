"""Records the installed release's histories of a move between hosts, a quota wait and a budget pause.

Each is recorded for the built-in loop and for a CLI. Run `python -m tests.releases.record_waits`.
"""

import asyncio
import multiprocessing
import shutil
from datetime import UTC, datetime

from temporalio.client import Client
from temporalio.worker import Worker

from outpost_temporal import Budget, OutpostPlugin, events
from outpost_temporal.testing import Fault
from tests.releases.record import recording, unrecorded, write_histories
from tests.rig.adapters import MYCLI, Transcribed
from tests.rig.rig import DONE, shell
from tests.rig.waiting import status_when, until
from tests.rig.worker import write_config

BEGIN = "mkdir -p ~/.mycli; echo Remembered >> ~/.mycli/log; session s1"


class Rationed(Transcribed):
    """Reads the line `quota SECONDS` as a spent quota, which resets at that Unix time."""

    def events(self, line):
        match line.split():
            case ["quota", reset_at]:
                return [events.Quota(message="Spent.", reset_at=datetime.fromtimestamp(int(reset_at), UTC))]
        return super().events(line)


def _work(address, config):
    async def serve():
        plugin = OutpostPlugin.from_config(config)
        # The default identity holds the machine's name.
        client = await Client.connect(address, plugins=[plugin], identity=config.stem)
        await Worker(client, task_queue=plugin.task_queue).run()

    asyncio.run(serve())


def host(rig, name):
    """Start a worker that can be killed. It has this process's import path, and so runs the same release."""
    (rig.folder / name).mkdir()
    (rig.folder / name / "host-id").write_text(name)
    cli = {"cli": "tests.releases.record_waits:Rationed", "binary": MYCLI, "requires_approval": False}
    config = {
        "task_queue": rig.queue,
        "state_dir": rig.folder / name,
        "store": (rig.folder / "shared").as_uri(),
        "heartbeat_timeout_s": 3,
        "host_timeout_s": 1,
        "checkpoint_s": 0.5,
        "repositories": {"shop": rig.repo.path},
        "agents": {"loop": rig.table(), "cli": cli},
    }
    arguments = (rig.address, write_config(rig.folder / f"{name}.toml", config))
    process = multiprocessing.get_context("spawn").Process(target=_work, args=arguments)
    process.start()
    rig.callback(process.kill)
    return process


async def quota_waits(rig):
    replies = iter(
        [shell("touch kept"), Fault(429, code="insufficient_quota", headers={"retry-after": "2"}), DONE]
    )
    await rig.run(lambda seen: next(replies), id="quota-loop", agent="loop")
    await rig.run(brief=f"{BEGIN}; echo quota $(($(date +%s) + 2)); exit 1", id="quota-cli", agent="cli")


async def budget_pauses(rig):
    rig.model.script = [shell("touch kept"), DONE]
    spend = "seq 99 >> ~/.mycli/log; spend 100"  # This CLI's transcript has a line for each token.
    for agent, brief in {"loop": "Fix it.", "cli": f"{BEGIN}; {spend}; tool; sleep 600"}.items():
        budget = Budget(input=50, on_exhausted="pause")
        run = await rig.start(brief=brief, id=f"budget-{agent}", agent=agent, budget=budget)
        await status_when(run, phase="awaiting_budget")
        await run.set_budget(Budget(input=500))
        await run.result()


async def moves(rig, first):
    loop = await rig.start([shell("touch kept"), shell("sleep 600"), DONE], id="moved-loop", agent="loop")
    cli = await rig.start(brief=f"{BEGIN}; touch kept; tool; sleep 600", id="moved-cli", agent="cli")
    await anext(
        event async for event in loop.events() if event.kind == "tool" and "sleep" in str(event.input)
    )
    await anext(event async for event in cli.events() if event.kind == "tool")

    # A CLI is checkpointed by the clock. The third version of its record was begun after its tool call.
    folder, versions = rig.folder / "shared" / (await cli.status()).journal, set()
    record = await until(lambda: next(folder.glob("*.so-far"), None))
    await until(lambda: versions.add(record.stat().st_mtime_ns) or len(versions) >= 3)

    first.kill()
    for run in (loop, cli):
        await rig.power_cut(run)
    shutil.rmtree(rig.folder / "first")
    host(rig, "second")
    for run in (loop, cli):
        assert "kept" in rig.repo.files((await run.result()).branch)


async def main():
    target = unrecorded("waits.json.gz")
    async with recording() as rig:
        first = host(rig, "first")
        await quota_waits(rig)
        await budget_pauses(rig)
        await moves(rig, first)
        await write_histories(rig.client, target)


if __name__ == "__main__":
    asyncio.run(main())
