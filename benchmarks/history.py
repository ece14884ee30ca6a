"""History, storage and the worker's CPU for long runs with 8 KB tool results."""

import psutil

from benchmarks.bench import blob_steps, blob_table, fresh_rig, report

STEP_COUNTS = (100, 2000)
EARLY_STEP, LATE_STEP = 50, 400
AROUND = 25
"""A step's CPU is the mean of this many on each side, since the system counts it in ticks of 10 ms."""


async def main():
    await _cpu_by_step()
    await _sizes()


async def _cpu_by_step():
    cpu_s, script = {}, blob_steps(LATE_STEP + AROUND)
    async with fresh_rig(keep=False) as rig:
        worker = psutil.Process(rig.spawn(blob_table(rig), heartbeat_timeout_s=None).process.pid)

        def noting(seen):
            times = worker.cpu_times()
            cpu_s[seen.step] = times.user + times.system + times.children_user + times.children_system
            return script(seen)

        await rig.run(noting)
    early, late = (
        1000 * (cpu_s[step + AROUND] - cpu_s[step - AROUND]) / (2 * AROUND)
        for step in (EARLY_STEP, LATE_STEP)
    )
    report(f"Worker CPU a step, at step {EARLY_STEP}", early, "ms")
    report(f"  At step {LATE_STEP}", late, "ms")
    report(f"  Against step {EARLY_STEP}", late / early, "times", at_most=1.5)


async def _sizes():
    for steps in STEP_COUNTS:
        async with fresh_rig(keep=False) as rig:
            rig.spawn(blob_table(rig), heartbeat_timeout_s=None)
            run = await rig.start(blob_steps(steps))
            result = await run.result()
            assert result.usage.input == 100 * (steps + 1)
            history = len(await rig.history_bytes(run))
            stored = sum(path.stat().st_size for path in rig.state.rglob("*") if path.is_file())
            runs = len(await rig.histories(run))
        report(f"History a step, {steps:,} steps in {runs} runs", history / steps / 1000, "KB", at_most=5)
        report(
            "  History and store, against the tool output",
            (history + stored) / (steps * 8192),
            "times",
            at_most=2.5,
        )
