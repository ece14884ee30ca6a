"""A worker's CPU while its dispatches' commands run and print nothing."""

import asyncio
import time

import psutil

from benchmarks.bench import fresh_rig, report
from tests.rig.rig import DONE, shell
from tests.rig.waiting import until

COMMANDS = 50
SETTLE_S, WINDOW_S = 30, 60


async def main():
    async with fresh_rig(keep=False) as rig:
        (started := rig.folder / "started").mkdir()
        worker = psutil.Process(rig.spawn(heartbeat_timeout_s=None).process.pid)
        script = [shell(f"touch '{started}'/$$; exec sleep 280"), DONE]
        runs = [await rig.start(script) for _ in range(COMMANDS)]
        await until(lambda: len(list(started.iterdir())) == COMMANDS)
        await asyncio.sleep(SETTLE_S)
        before, began = sum(worker.cpu_times()[:4]), time.monotonic()
        await asyncio.sleep(WINDOW_S)
        share = (sum(worker.cpu_times()[:4]) - before) / (time.monotonic() - began)
        assert all(psutil.pid_exists(int(file.name)) for file in started.iterdir())
        await asyncio.gather(*(run.cancel() for run in runs))
        await asyncio.gather(*(run.result() for run in runs))
    report(f"Worker CPU with {COMMANDS} quiet commands", 100 * share, "% of a core", at_most=3)
