"""From a new worker's first poll to the dispatch's next model request, after a kill, on the default timeouts."""

import shutil
import time

from benchmarks.bench import fresh_rig, report
from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, shell
from tests.rig.waiting import Gate, until

HOST_TIMEOUT_S = 30


async def main():
    for moment in ("in a shell command", "in a model request", "between them"):
        async with fresh_rig() as rig:
            report(f"Killed {moment}", await _recover(rig, moment), "s", at_most=1)
    async with fresh_rig() as rig:
        store = {"store": (rig.folder / "store").as_uri(), "host_timeout_s": HOST_TIMEOUT_S}
        seconds = await _recover(rig, "in a shell command", **store)
        report(
            f"Its state folder lost too, with a shared store and host_timeout_s = {HOST_TIMEOUT_S}",
            seconds,
            "s",
        )


async def _recover(rig, moment, **config):
    latch, gate, config = rig.latch(), Gate(), config | {"heartbeat_timeout_s": None}
    dying = {"DIE_AFTER": "OutpostRunTool"} if moment == "between them" else {}
    worker = rig.spawn(environment=dying, **config)
    run = await rig.start([shell(latch.command), Reply("Nearly.", pause=gate), DONE])
    await latch.reached()
    if moment != "in a shell command":
        latch.open()
        await until(lambda: gate.arrivals or worker.process.poll())
    await worker.stop()
    if "store" in config:
        await rig.power_cut(run)
        shutil.rmtree(rig.state)
    await run.steer("Meanwhile.")
    latch.open()
    gate.open()

    asked = len(rig.model.requests)
    log = rig.spawn(name="second", environment={"PYTHONUNBUFFERED": "1"}, **config).log
    await until(lambda: b"worker started" in log.read_bytes())  # It is written just before the first poll.
    began = time.monotonic()
    await until(lambda: len(rig.model.requests) > asked)
    elapsed = time.monotonic() - began
    await run.result()
    assert (latch.starts, rig.last.prompts.count("Meanwhile.")) == (1, 1)
    return elapsed
