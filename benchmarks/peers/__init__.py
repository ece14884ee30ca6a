"""Our worker beside other agent loops on Temporal, and beside the floor of two bare activities a step."""

import asyncio
import json
import multiprocessing
import statistics
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import psutil

from benchmarks.bench import blob_steps, blob_table, fresh_rig, report
from benchmarks.peers.unstreamed import unstreamed
from tests.rig.worker import ROOT

WARM_UP_STEPS, CPU_STEPS, WALL_STEPS = 5, 50, 100
OURS, FLOOR = "outpost-temporal", "Floor: two no-op activities"
PEERS = {
    "pydantic-ai": "on_pydantic_ai",
    "temporalio-openai-agents": "on_openai_agents",
    "temporal-agent-harness": "on_agent_harness",
}
HERE, PYTHON = Path(__file__).parent, ROOT / ".tools/peers/bin/python"


@dataclass
class Sample:
    """What one run cost, a step."""

    cpu_ms: float
    wall_ms: float
    history_kb: float


class Ours:
    def __init__(self, rig):
        self._rig = rig
        self.pid = rig.spawn(blob_table(rig), heartbeat_timeout_s=None).process.pid

    async def run(self, steps):
        run = await self._rig.start()
        await run.result()
        return run


class Other:
    """A module of `subjects/`, served in the peers' environment."""

    def __init__(self, rig, module, model_url):
        self._client = rig.client
        # Not stdout, where Temporal's core logs.
        self._line, theirs = multiprocessing.Pipe()
        process = subprocess.Popen(
            [PYTHON, HERE / "subjects/serve.py", module, rig.address],
            cwd=rig.folder,
            env={"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "dummy", "TMPDIR": str(rig.folder)},
            stdin=theirs.fileno(),
        )
        theirs.close()
        rig.callback(process.wait)
        rig.callback(process.kill)
        self.pid = process.pid

    async def run(self, steps):
        name = uuid.uuid4().hex
        self._line.send((name, steps))
        run_id = await asyncio.to_thread(self._line.recv)
        handle = self._client.get_workflow_handle(name, first_execution_run_id=run_id)
        return SimpleNamespace(id=name, handle=handle)


async def main():
    async with fresh_rig(keep=False) as rig:
        model_url = rig.enter_context(unstreamed(f"{rig.model.url}/v1"))
        subjects = {OURS: Ours(rig)} | {
            name: Other(rig, module, model_url) for name, module in ({FLOOR: "floor"} | PEERS).items()
        }
        rig.model.script = blob_steps(WARM_UP_STEPS)
        await asyncio.gather(*(subject.run(WARM_UP_STEPS) for subject in subjects.values()))
        # First, while the server is not yet holding the peers' large histories.
        await _wall_time(rig, subjects)
        samples = await _cpu_and_history(rig, subjects)
    figures = {name: vars(sample) for name, sample in samples.items()}
    plot = {"steps": CPU_STEPS, "ours": OURS, "floor": FLOOR, "figures": figures}
    subprocess.run([PYTHON, HERE / "plot.py", ROOT / "docs/peers.png", json.dumps(plot)], check=True)


async def _wall_time(rig, subjects):
    times = {OURS: [], FLOOR: []}
    for _ in range(3):
        for name, samples in times.items():
            sample, _ = await _measure(rig, subjects[name], WALL_STEPS)
            samples.append(sample.wall_ms)
    ours, floor = statistics.median(times[OURS]), statistics.median(times[FLOOR])
    report(f"Wall time a step, {WALL_STEPS} steps, median of 3", ours, "ms")
    report("  The floor's", floor, "ms")
    report("  Against the floor", ours / floor, "times", at_most=1.5)


async def _cpu_and_history(rig, subjects):
    samples, transcripts = {}, {}
    for name, subject in subjects.items():
        samples[name], transcripts[name] = await _measure(rig, subject, CPU_STEPS)
        report(f"{name}, worker CPU a step, {CPU_STEPS} steps", samples[name].cpu_ms, "ms")
        report("  History a step", samples[name].history_kb, "KB")
    assert [len(result) for result in transcripts[OURS]] == [8192] * CPU_STEPS
    for name in PEERS:
        assert transcripts[name] == transcripts[OURS], f"{name} sent the model other tool results than we did"
    best = min(samples[name].cpu_ms for name in PEERS)
    report("Our CPU against the best peer's", samples[OURS].cpu_ms / best, "times", at_most=0.4)
    return samples


async def _measure(rig, subject, steps):
    """A run's cost from start to result, and the tool results in its last request to the model."""
    results, script = [], blob_steps(steps)

    def noting(seen):
        results[:] = seen.results
        return script(seen)

    rig.model.script = noting
    cpu_before, began = _cpu_s(subject.pid), time.monotonic()
    run = await subject.run(steps)
    wall, cpu = time.monotonic() - began, _cpu_s(subject.pid) - cpu_before
    history = len(await rig.history_bytes(run))
    return Sample(1000 * cpu / steps, 1000 * wall / steps, history / 1000 / steps), results


def _cpu_s(pid):
    """Children count, so that the git commands which our worker runs are charged to it."""
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system + times.children_user + times.children_system
