"""From a worker's restart to the dispatch's next model request, on the default timeouts."""

import time

from benchmarks.bench import fresh_rig, report
from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, shell
from tests.rig.waiting import Gate, until


async def main():
    for moment in ("in a shell command", "in a model request", "between them"):
        async with fresh_rig() as rig:
            report(f"Killed {moment}", await _recover(rig, moment), "s", at_most=20)


async def _recover(rig, moment):
    latch, gate = rig.latch(), Gate()
    dying = {"DIE_AFTER": "OutpostRunTool"} if moment == "between them" else {}
    worker = rig.spawn(heartbeat_timeout_s=None, environment=dying)
    run = await rig.start([shell(latch.command), Reply("Nearly.", pause=gate), DONE])
    await latch.reached()
    if moment != "in a shell command":
        latch.open()
        await until(lambda: gate.arrivals or worker.process.poll())
    await worker.stop()
    await run.steer("Meanwhile.")
    latch.open()
    gate.open()

    asked, began = len(rig.model.requests), time.monotonic()
    rig.spawn(heartbeat_timeout_s=None)
    await until(lambda: len(rig.model.requests) > asked)
    elapsed = time.monotonic() - began
    await run.result()
    assert (latch.starts, rig.last.prompts[1:]) == (1, ["Meanwhile."])
    return elapsed
