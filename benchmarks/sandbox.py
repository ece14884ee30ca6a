"""A short command in a container beside `docker exec`; a large workspace beside a git worktree."""

import asyncio
import os
import statistics
import subprocess

from benchmarks.bench import fresh_rig, report, seconds
from outpost_temporal import DockerSandbox, ToolContext, tool
from tests.rig import docker
from tests.rig.rig import DONE, calls


async def main():
    sandboxes = {"host": None}
    if "OUTPOST_TEST_IMAGE" in os.environ:
        sandboxes["Docker"] = DockerSandbox(**docker.sandbox_table())
        await _commands(sandboxes["Docker"])
    else:
        print("Docker was not measured: it needs root, dockerd and `make base-image`.")
    await _workspaces(sandboxes)


def _run(*command):
    return asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)


async def _commands(sandbox):
    ours, plain = [], []

    @tool
    async def compare(context: ToolContext) -> str:
        container = f"outpost-{context.key.partition('/')[0]}"
        for _ in range(60):
            ours.append(await seconds(context.sandbox.run("true")))
            plain.append(await seconds(_run("docker", "exec", container, "sh", "-c", "true")))
        return "ok"

    async with fresh_rig() as rig:
        await rig.serve(rig.agent(tools=[compare]), sandbox=sandbox)
        await rig.run([calls(("compare", {})), DONE])
    report("docker exec, median of 60", 1000 * statistics.median(plain), "ms")
    report("A tool's command in a container", 1000 * statistics.median(ours), "ms")
    report("  Against docker exec", statistics.median(ours) / statistics.median(plain), "times", at_most=1.5)


async def _workspaces(sandboxes):
    """Each of our times is a whole dispatch that writes one file, from its start to its result."""
    async with fresh_rig() as rig:
        rig.repo.git("config", "gc.auto", "0")
        rig.repo.commit(
            {f"src/{number // 100}/{number}.txt": f"{number}\n" * 100 for number in range(50_000)}
        )
        rig.repo.git("gc", "-q")
        await rig.serve(agents={name: rig.agent(sandbox=sandbox) for name, sandbox in sandboxes.items()})
        rig.model.script = [calls(("write_file", {"path": "new", "content": ""})), DONE]

        async def worktree():
            await _run("git", "-C", rig.repo.path, "worktree", "add", "--detach", rig.folder / "tree")
            await _run("git", "-C", rig.repo.path, "worktree", "remove", rig.folder / "tree")

        times = {name: [] for name in ("worktree", *sandboxes)}
        for _ in range(5):
            for name, samples in times.items():
                await _run("sync")
                samples.append(await seconds(worktree() if name == "worktree" else rig.run(agent=name)))
    floor = statistics.median(times["worktree"])
    report("git worktree add and remove, 50,000 files, median of 5", floor, "s")
    for name in sandboxes:
        report(
            f"  A dispatch, {name} sandbox, against it",
            statistics.median(times[name]) / floor,
            "times",
            at_most=1.5,
        )
