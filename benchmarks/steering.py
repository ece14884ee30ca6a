"""From a signal to the agent's stdin, beside a bare signal; and from a cancellation to the process's end."""

import asyncio
import statistics
import time

from temporalio import workflow
from temporalio.worker import Worker

from benchmarks.bench import fresh_rig, report
from outpost_temporal import events
from outpost_temporal.adapters import Adapter, Command, Heard
from tests.rig.rig import shell
from tests.rig.waiting import until

SAMPLES = 40
ARRIVALS = []


class Stamper(Adapter):
    """A CLI that notes when each line of its stdin arrives."""

    def request(self, turn):
        stamp = "import sys, time\nfor _ in sys.stdin: print(time.time(), flush=True)"
        return Command("python3", ["-c", stamp], "prompt\n")

    def events(self, line):
        return [events.Text(text=line)]

    def live_input(self, turn):
        return self

    def encode(self, text):
        return f"{text}\n"

    def read(self, line):
        return Heard(consumed=1)


@workflow.defn(sandboxed=False)
class Bare:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal
    def poke(self) -> None:
        ARRIVALS.append(time.time())


async def main():
    async with fresh_rig() as rig:
        rig.spawn(
            agents={
                "stamper": {"cli": f"{__name__}:Stamper", "requires_approval": False},
                "coder": rig.table(),
            }
        )
        run = await rig.start(agent="stamper")
        stamps = (float(event.text) async for event in run.events() if event.kind == "text")
        await anext(stamps)
        steered = await _median_ms(lambda: run.steer("Go."), lambda: anext(stamps))
        await run.cancel()

        async with Worker(rig.client, task_queue="bare", workflows=[Bare]):
            bare = await rig.client.start_workflow(Bare.run, id="bare", task_queue="bare")
            signalled = await _median_ms(
                lambda: bare.signal(Bare.poke), lambda: until(lambda: ARRIVALS and ARRIVALS.pop())
            )
        report("Signal to a bare workflow, median", signalled, "ms")
        report("Signal to the agent's stdin, median", steered, "ms", at_most=100)
        report(
            "Cancel to process gone, worst of 5",
            max([await _cancel_s(rig) for _ in range(5)]),
            "s",
            at_most=1,
        )


async def _median_ms(send, arrival):
    delays = []
    for _ in range(SAMPLES):
        await asyncio.sleep(0.2)
        sent = time.time()
        await send()
        delays.append(await arrival() - sent)
    return 1000 * statistics.median(delays)


async def _cancel_s(rig):
    latch = rig.latch()
    run = await rig.start([shell(latch.command)], agent="coder")
    await latch.reached()
    tree, began = await rig.process_tree(run), time.monotonic()
    await run.cancel()
    await until(lambda: not rig.alive(tree))
    elapsed = time.monotonic() - began
    await run.result()
    return elapsed
