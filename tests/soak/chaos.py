"""Blows to the workers, the server and the gateways. They follow the work, so a fast machine gets as many."""

import asyncio
import random
import signal

from tests.rig.gateway import kill_gateway
from tests.rig.waiting import until

_EACH_KIND = ("SIGKILL", "SIGTERM", "server", "gateway")
_ODDS = (6, 3, 1, 2)
_DISPATCHES_A_BLOW = 5


async def wreak(seed, jobs, workers, server, tally, folder):
    dice = random.Random(f"{seed}/chaos")
    more = max(0, len(jobs) // _DISPATCHES_A_BLOW - len(_EACH_KIND))
    blows = [*_EACH_KIND, *dice.choices(_EACH_KIND, _ODDS, k=more)]
    dice.shuffle(blows)
    blows.insert(0, blows.pop(blows.index("gateway")))  # In a short soak, the CLIs may all end early.
    for number, blow in enumerate(blows):
        due = len(jobs) * (number + dice.uniform(0.2, 1)) / (len(blows) + 1)
        worker, pause_s = dice.choice(workers), dice.uniform(0, 1)
        await until(lambda due=due: sum(job.progress for job in jobs) >= due, timeout_s=None)
        await asyncio.sleep(pause_s)
        if blow == "server":
            await server.kill()
            tally["server kills"] += 1
            await server.start()
        elif blow == "gateway":
            tally["gateway kills"] += await _kill_gateways(folder, jobs)
        else:
            await until(lambda worker=worker: worker.serving, timeout_s=120)
            worker.send(signal.Signals[blow])
            tally[f"worker {blow}s"] += 1


async def _kill_gateways(folder, jobs):
    """Wait for a gateway to run, unless the jobs end first. Returns how many were killed."""
    while True:
        killed = sum([await kill_gateway(state) for state in folder.glob("state-*")])
        if killed or all(job.result for job in jobs):
            return killed
        await asyncio.sleep(0.2)
