"""A tool call in a pod beside a fresh exec, and 20 pods at once."""

import asyncio
import os
import statistics
import time

from benchmarks.bench import fresh_rig, report, seconds
from outpost_temporal import ToolContext, tool
from outpost_temporal.sandbox.kubernetes.api import Api
from tests.rig.pods import Pods
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import Gate

AT_ONCE = 20


async def main():
    if "OUTPOST_TEST_CLUSTER" not in os.environ:
        print("Pods were not measured: they need root, containerd and `make kubernetes`.")
        return
    await _commands()
    await _crowd()


async def _commands():
    ours, fresh = [], []

    async def fresh_exec(pod):
        """With no `kubectl` to start, which would flatter us."""
        async with Api(None, pods.namespace).exec(pod, "agent", ["sh", "-c", "true"]) as socket:
            async for _ in socket:
                pass

    @tool
    async def compare(context: ToolContext) -> str:
        pod = pods.name
        for _ in range(60):
            ours.append(await seconds(context.sandbox.run("true")))
            fresh.append(await seconds(fresh_exec(pod)))
        return "ok"

    async with fresh_rig() as rig:
        pods = Pods(rig, restricted=True)
        await rig.serve(rig.agent(tools=[compare]), sandbox=pods.sandbox())
        await rig.run([calls(("compare", {})), DONE])
    report("A fresh exec, median of 60", 1000 * statistics.median(fresh), "ms")
    report("A tool's command in a pod", 1000 * statistics.median(ours), "ms")
    report("  Against a fresh exec", statistics.median(ours) / statistics.median(fresh), "times", at_most=1)


async def _crowd():
    async with fresh_rig() as rig:
        pods, gate = Pods(rig, restricted=True), Gate()
        await rig.serve(sandbox=pods.sandbox(memory="128m"), store=pods.store)
        began = time.monotonic()
        runs = [await rig.start([shell("hostname >made", pause=gate), DONE]) for _ in range(AT_ONCE)]
        await gate.reached(AT_ONCE)
        gate.open()
        results = await asyncio.gather(*(run.result() for run in runs))
        report(f"{AT_ONCE} dispatches at once", time.monotonic() - began, "s")
        landed = {rig.repo.show(result.branch, "made") for result in results}
        report("  That landed the work of a pod of their own", len(landed), "dispatches", at_least=AT_ONCE)
        report("  Pods left", len(pods.all()), "pods", at_most=0)
