"""History and storage for long runs with 8 KB tool results."""

from benchmarks.bench import blob_steps, blob_table, fresh_rig, report

STEP_COUNTS = (100, 1000, 2000)


async def main():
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
