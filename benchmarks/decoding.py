"""How fast a worker takes in a CLI's output, and in how much memory."""

import asyncio
import json
import time

import psutil

from benchmarks.bench import fresh_rig, report
from tests.rig.waiting import until
from tests.rig.worker import ROOT


async def main():
    """A stand-in for Claude Code repeats the streaming lines of a recording. Every fifth is a piece of text."""
    lines = (ROOT / "tests/recordings/claude-partial-messages.jsonl").read_text().splitlines()
    streamed = [line for line in lines if json.loads(line)["type"] == "stream_event"][1:]
    async with fresh_rig() as rig:
        output, binary = rig.folder / "output", rig.folder / "claude"
        binary.write_text(f"#!/bin/sh\nexec cat '{output}'\n")
        binary.chmod(0o755)
        worker = rig.spawn(
            {"cli": "claude", "binary": binary, "api_key_env": "KEY", "requires_approval": False},
            environment={"KEY": "sk-" + "x" * 100},
        )
        for count in (1000, 1_000_000, 3_000_000):
            with output.open("w") as file:
                file.writelines(f"{streamed[number % len(streamed)]}\n" for number in range(count))
                file.write(lines[-1])
            began = time.monotonic()
            peak = await _peak_memory(psutil.Process(worker.process.pid), await rig.start())
            if count > 1000:
                report(
                    f"{count:,} lines, start to result",
                    count / (time.monotonic() - began),
                    "lines/s",
                    at_least=50_000,
                )
                report("  Worker's peak memory", peak / 1e6, "MB")


async def _peak_memory(process, run):
    result, samples = asyncio.create_task(run.result()), []
    await until(lambda: samples.append(process.memory_info().rss) or result.done(), 600)
    assert result.result().text == "Hello."
    return max(samples)
