"""A timeout ends every process of its own command, and none of another dispatch."""

import shlex

import pytest

from outpost_temporal import Agent, DockerSandbox, HostSandbox, ToolExecution
from tests.rig import docker
from tests.rig.adapters import MYCLI, Resumable
from tests.rig.evidence import processes_with_argument
from tests.rig.rig import DONE, failure_of, shell

TIMEOUT_S = 6
in_docker = pytest.mark.needs("docker")


class Scene:
    """A worker with a bystander in the middle of a command, and a command whose grandchildren survive SIGTERM."""

    def __init__(self, rig, kind):
        self._rig = rig
        self._kind = kind
        self._marked, self._unmarked, self._bystander = rig.latch(), rig.latch(), rig.latch()
        rig.callback(self._unmarked.open)  # If the test fails, nothing else would end it.
        marked = shlex.quote(f"trap 'touch marked-got-sigterm' TERM; {self._marked.command}")
        # With an empty environment, only its parent ties this one to the dispatch.
        unmarked = shlex.quote(f"trap 'touch unmarked-got-sigterm' TERM; {self._unmarked.command}")
        child = f"setsid sh -c {marked} & setsid env -i /bin/sh -c {unmarked} & wait\n"
        (rig.folder / "latches/child").write_text(child)
        self.command = f"sh {rig.folder}/latches/child & wait"
        self.grandchildren_at_next_request = None

    async def serve(self, agent):
        rig, sandbox = self._rig, HostSandbox()
        if self._kind == "docker":
            mount = {"source": MYCLI, "target": MYCLI, "read_only": True}
            sandbox = DockerSandbox(**docker.sandbox_table(rig, mount))
        await rig.serve(agents={"hasty": agent, "bystander": rig.agent()}, sandbox=sandbox)
        self._other = await rig.start(self._script, "Stand by.", agent="bystander")
        await self._bystander.reached()

    def _script(self, seen):
        if seen.prompts[0] == "Stand by.":
            return DONE if seen.step else shell(f"{self._bystander.command}; echo survived")
        if seen.step == 0:
            return shell(self.command)
        self.grandchildren_at_next_request = processes_with_argument(self._marked.command)
        return DONE

    async def assert_only_the_bystander_survived(self, result):
        assert processes_with_argument(self._marked.command) == []
        assert processes_with_argument(self._unmarked.command) == []
        assert {"marked-got-sigterm", "unmarked-got-sigterm"} <= set(self._rig.repo.files(result.branch))
        self._bystander.open()
        await self._other.result()
        assert (self._rig.last.results, self._bystander.starts) == (["survived"], 1)


@pytest.mark.parametrize("kind", ["host", pytest.param("docker", marks=in_docker)])
async def test_a_tool_timeout_kills_a_grandchild_that_ignores_sigterm_and_spares_other_dispatches(rig, kind):
    scene = Scene(rig, kind)
    await scene.serve(rig.agent(harness={"tool_execution": ToolExecution(timeout_s=TIMEOUT_S)}))
    result = await rig.run(agent="hasty")

    assert "timed out" in rig.last.results[0]
    assert scene.grandchildren_at_next_request == []
    await scene.assert_only_the_bystander_survived(result)


@pytest.mark.parametrize(
    ("engine", "kind"),
    [
        ("cli", "host"),
        pytest.param("loop", "host", marks=pytest.mark.slow),
        pytest.param("cli", "docker", marks=[in_docker, pytest.mark.slow]),
        pytest.param("loop", "docker", marks=[in_docker, pytest.mark.slow]),
    ],
)
async def test_a_deadline_kills_a_grandchild_that_ignores_sigterm_and_spares_other_dispatches(
    rig, engine, kind
):
    scene = Scene(rig, kind)
    agents = {"cli": Agent(Resumable(binary=MYCLI), requires_approval=False), "loop": rig.agent()}
    await scene.serve(agents[engine])
    error = await failure_of(await rig.start(brief=scene.command, agent="hasty", deadline_s=TIMEOUT_S))

    assert (error.code, error.result.turns) == ("timeout", 1)
    await scene.assert_only_the_bystander_survived(error.result)
