"""From the model sending text to `outpost-temporal watch`, in another process, showing it."""

import asyncio
import statistics
import subprocess
import time

from benchmarks.bench import fresh_rig, report
from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, calls
from tests.rig.terminal import Terminal
from tests.rig.waiting import Gate

SAMPLES = 40
MARK = "§"


async def main():
    sent, shown = [], [Gate() for _ in range(SAMPLES + 1)]

    def script(seen):
        if seen.step > SAMPLES:
            return DONE
        # The quiet varies, so that no sample keeps step with a poll.
        time.sleep(0.2 + seen.step % 7 * 0.037)
        sent.append(time.monotonic())
        # The reply stays open until its first piece is on the screen, so only streaming can show it.
        return Reply(MARK, calls(("read_file", {"path": "calc.py"})).calls, pause=shown[seen.step])

    async with fresh_rig() as rig, Terminal(rig.folder, rig.folder, rig.state) as user:
        rig.spawn()
        run = await rig.start(script)
        watch = await asyncio.create_subprocess_exec(
            *user.program,
            "watch",
            run.id,
            cwd=user.cwd,
            env=user.env | {"TEMPORAL_ADDRESS": rig.address, "PYTHONUTF8": "1"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        delays = []
        for gate in shown:
            await watch.stderr.readuntil(MARK.encode())
            delays.append(1000 * (time.monotonic() - sent[-1]))
            gate.open()
        await watch.communicate()
    del delays[0]  # It includes the start of the command.
    report("Model's text to `watch`, median", statistics.median(delays), "ms", at_most=250)
    report(f"Model's text to `watch`, worst of {SAMPLES}", max(delays), "ms", at_most=250)
