"""Many dispatches at once on a slow model, and the memory of the one worker that runs them."""

import asyncio
import threading
import time

import psutil

from benchmarks.bench import blob_steps, blob_table, fresh_rig, report
from tests.rig.waiting import until

DISPATCHES, STEPS, MODEL_S = 200, 3, 2


async def main():
    arrived, everyone, steps = set(), threading.Event(), blob_steps(STEPS)

    def script(seen):
        # No reply goes out until every dispatch has asked, so all are in flight however slowly they start.
        arrived.add(seen.prompts[0])
        if len(arrived) == DISPATCHES:
            everyone.set()
        assert everyone.wait(300), f"only {len(arrived)} dispatches were in flight at once"
        time.sleep(MODEL_S)
        return steps(seen)

    async with fresh_rig(keep=False) as rig:
        worker = psutil.Process(rig.spawn(blob_table(rig), heartbeat_timeout_s=None).process.pid)
        began, samples = time.monotonic(), []
        runs = [await rig.start(script, f"Task {number}.") for number in range(DISPATCHES)]
        results = asyncio.gather(*(run.result() for run in runs), return_exceptions=True)
        await until(lambda: samples.append(worker.memory_info().rss) or results.done(), 600)
        elapsed = time.monotonic() - began
    failures = [result for result in results.result() if isinstance(result, Exception)]
    report(
        f"Finished, of {DISPATCHES} at once", DISPATCHES - len(failures), "dispatches", at_least=DISPATCHES
    )
    if failures:
        print(f"  The first failure: {failures[0]!r}")
    report(f"  First start to last result, {STEPS} steps each, {MODEL_S} s a reply", elapsed, "s")
    report("  Worker's peak memory", max(samples) / 1e6, "MB", at_most=1000)
