"""The kernel kills a container, or the CLI in it, for passing its memory limit."""

import asyncio
import time

import pytest

from outpost_temporal import Agent, DockerSandbox
from tests.rig import docker
from tests.rig.adapters import MYCLI, Resumable
from tests.rig.rig import DONE, failure_of, shell

pytestmark = pytest.mark.needs("docker")

HOG = "python3 -c 'x = b\"x\" * 10**9'"
# Shared memory counts against the limit, but makes no process big. So the kernel picks the one with the raised
# score, which is the container's init.
HOG_THAT_KILLS_THE_CONTAINER = (
    "echo 1000 > /proc/1/oom_score_adj; head -c 60M /dev/zero > /dev/shm/hog; sleep 30"
)


async def serve(rig, agent=None):
    mount = {"source": MYCLI, "target": MYCLI, "read_only": True}
    await rig.serve(agent, sandbox=DockerSandbox(**docker.sandbox_table(None, mount, memory="48m")))


def cli_agent():
    return Agent(Resumable(binary=MYCLI), requires_approval=False)


async def assert_out_of_memory(rig, run, *, containers):
    """The engine saw the kill, the dispatch used this many containers, and none is left."""
    journal = (await run.status()).journal
    filters = {"label": f"outpost.dispatch={journal}", "event": ["create", "oom"]}
    events = docker.engine().events(since=1, until=int(time.time()) + 1, filters=filters, decode=True)
    actions = [event["Action"] for event in await asyncio.to_thread(list, events)]
    assert "oom" in actions and actions.count("create") == containers
    assert docker.containers(journal) == []
    await rig.assert_nothing_left(run)


async def test_a_container_killed_for_memory_is_rebuilt_around_the_work_and_the_model_is_told(rig):
    await serve(rig)
    work = f"echo once >> ran; echo home > ~/note; {HOG_THAT_KILLS_THE_CONTAINER}"
    run = await rig.start([shell(work), shell("cat ran ~/note"), DONE])
    result = await run.result()

    told, seen = rig.last.results
    assert "rebuilt" in told and "memory" in told
    assert (seen.split(), rig.repo.show(result.branch, "ran")) == (["once", "home"], "once\n")
    await assert_out_of_memory(rig, run, containers=2)


async def test_a_cli_whose_container_is_killed_for_memory_is_resumed_in_a_new_one(rig):
    await serve(rig, cli_agent())
    run = await rig.start(brief=f"session s1; tool; echo once >> ran; {HOG_THAT_KILLS_THE_CONTAINER}")
    result = await run.result()

    assert (result.text, result.turns) == ("went on: --resume s1", 2)
    assert rig.repo.show(result.branch, "ran") == "once\n"
    await assert_out_of_memory(rig, run, containers=2)


async def test_a_cli_that_is_itself_killed_for_memory_fails_once_and_keeps_its_work(rig):
    await serve(rig, cli_agent())
    run = await rig.start(brief=f"session s1; tool; echo once >> ran; exec {HOG}")
    error = await failure_of(run)

    assert (error.code, error.result.turns) == ("process", 1) and "SIGKILL" in error.message
    assert rig.repo.show(error.result.branch, "ran") == "once\n"
    await assert_out_of_memory(rig, run, containers=1)
