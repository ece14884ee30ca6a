"""`bootstrap` with the real CLIs, in a container that has no CLI, no Node and no network."""

import asyncio
import json
import signal

import pytest

from outpost_temporal import Agent, ClaudeCode, DockerSandbox
from outpost_temporal.adapters import Command
from outpost_temporal.domain.usage import Tokens
from tests.rig import docker, needs
from tests.rig.clis import CLAUDE, CODEX, COPILOT, GEMINI, KEY, OPENCODE
from tests.rig.handoffs import NO_CREDIT
from tests.rig.npm_registry import NpmRegistry
from tests.rig.rig import DONE, MODEL, calls, shell
from tests.rig.terminal import Terminal
from tests.rig.waiting import until
from tests.rig.worker import write_config

pytestmark = pytest.mark.needs("docker")

PACKAGES = {
    CLAUDE: "agents/node_modules/@anthropic-ai/claude-code-linux-*",
    CODEX: "agents/node_modules/@openai/codex-linux-*",
    COPILOT: "copilot/node_modules/@github/copilot-linux-*",
    OPENCODE: "opencode/node_modules/opencode-linux-*",
    GEMINI: "gemini/node_modules/@google/gemini-cli",
}


@pytest.fixture
def registry(rig):
    with NpmRegistry(rig.folder / "registry") as registry:
        yield registry


async def publish(registry, cli):
    for package in needs.TOOLS.glob(PACKAGES[cli]):
        await asyncio.to_thread(registry.publish, package)


def table(rig, cli, **keys):
    return {key: value for key, value in cli.table(rig, bootstrap=True, **keys).items() if key != "binary"}


def environment(registry):
    return docker.environment() | registry.environment | {"DUMMY_KEY": KEY}


def spawn(rig, registry, agent=None, *mounts, **config):
    return rig.spawn(
        agent, sandbox=docker.sandbox_table(rig, *mounts), environment=environment(registry), **config
    )


def works_once(cli, command):
    """A script with one command. A side request, as for a title, is not a step."""
    left = [cli.shell(command)]
    return lambda seen: left.pop() if seen.tools and left else DONE


@pytest.mark.needs("agents")
async def test_claude_code_is_installed_once_the_registry_is_back_and_outlives_its_worker(rig, registry):
    await publish(registry, CLAUDE)
    registry.status, latch = 503, rig.latch()
    worker = spawn(rig, registry, table(rig, CLAUDE))
    run = await rig.start(works_once(CLAUDE, f"command -v claude node > found; {latch.command}"))

    async def shows_why():
        waiting = (await run.status()).waiting_for
        return waiting and "npm could not fetch @anthropic-ai/claude-code-linux-" in waiting.reason

    await until(lambda: "worker started" in worker.log.read_text())
    await until(shows_why)
    registry.status = 200
    await latch.reached()
    await worker.stop(signal.SIGKILL)
    spawn(rig, registry, table(rig, CLAUDE))
    latch.open()
    result = await run.result()

    assert (result.text, latch.starts, rig.repo.show(result.branch, "found")) == ("Done.", 1, "")
    assert (await rig.run(continuation=run.id)).text == "Done."
    assert registry.downloads == 1
    await rig.assert_nothing_left(run)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cli", "command"),
    [
        pytest.param(
            CODEX, "rg --version && echo ran > proof", marks=pytest.mark.needs("agents"), id="codex"
        ),
        pytest.param(COPILOT, "echo ran > proof", marks=pytest.mark.needs("copilot"), id="copilot"),
        pytest.param(OPENCODE, "echo ran > proof", marks=pytest.mark.needs("opencode"), id="opencode"),
    ],
)
async def test_a_native_cli_runs_with_its_helpers(rig, registry, cli, command):
    await publish(registry, cli)
    spawn(rig, registry, table(rig, cli))
    result = await rig.run(works_once(cli, command))
    assert rig.repo.show(result.branch, "proof").strip() == "ran"


@pytest.mark.slow
@pytest.mark.needs("gemini", "deploy-tools")
async def test_gemini_cli_runs_only_in_an_image_that_has_node(rig, registry):
    await publish(registry, GEMINI)
    node = {"source": str((needs.TOOLS / "offline/node/runtime").resolve()), "target": "/opt/node"}
    agents = {
        "bare": table(rig, GEMINI),
        "node": table(rig, GEMINI, variables={"PATH": "/opt/node/bin:/usr/bin:/bin"}),
    }
    spawn(rig, registry, None, node | {"read_only": True}, agents=agents)

    error = await rig.fail(agent="bare")
    assert (error.code, registry.downloads) == ("configuration", 0)
    assert "runs on Node, which the sandbox's image lacks" in error.message
    result = await rig.run(works_once(GEMINI, "echo ran > proof"), agent="node")
    assert rig.repo.show(result.branch, "proof").strip() == "ran"


@pytest.mark.slow
@pytest.mark.needs("agents")
async def test_a_cli_tool_and_a_fallback_are_each_installed_when_they_are_needed(rig, registry):
    await publish(registry, CLAUDE)
    await publish(registry, CODEX)
    tool = table(rig, CLAUDE, model="claude-haiku-4-5", description="Delegate.")
    del tool["requires_approval"]
    agents = {"loop": rig.table(cli_tools={"ask": tool}, fallback=["codex"]), "codex": table(rig, CODEX)}
    spawn(rig, registry, agents=agents)
    scripts = {
        "claude-haiku-4-5": works_once(CLAUDE, "touch by-the-tool"),
        CODEX.model: works_once(CODEX, "touch by-the-fallback"),
        MODEL: lambda seen: NO_CREDIT if seen.step else calls(("ask", {"prompt": "Work."})),
    }
    result = await rig.run(lambda seen: scripts[seen.model](seen), agent="loop")
    assert {"by-the-tool", "by-the-fallback"} < set(rig.repo.files(result.branch))


@pytest.mark.slow
@pytest.mark.needs("agents")
async def test_the_work_so_far_is_kept_when_a_fallback_cannot_be_installed(rig, registry):
    spawn(rig, registry, agents={"loop": rig.table(fallback=["codex"]), "codex": table(rig, CODEX)})
    error = await rig.fail([shell("touch half"), NO_CREDIT], agent="loop")
    assert error.code == "configuration" and "was refused @openai/codex@" in error.message
    assert "half" in rig.repo.files(error.result.branch)


@pytest.mark.slow
@pytest.mark.needs("agents")
async def test_a_usage_probe_that_is_the_first_in_its_sandbox_finds_the_cli(rig, registry, monkeypatch):
    printed = []

    class Probed(ClaudeCode):
        def usage_command(self, conversation):
            return Command("claude", ["--version"])

        def usage_result(self, stdout):
            printed.append(stdout)
            return Tokens()

    await publish(registry, CLAUDE)
    for name, value in environment(registry).items():
        monkeypatch.setenv(name, value)
    adapter = Probed(bootstrap=True, base_url=rig.model.url, api_key_env="DUMMY_KEY")
    sandbox = DockerSandbox(**docker.sandbox_table())
    await rig.serve(Agent(adapter, model=MODEL, sandbox=sandbox, requires_approval=False))
    first = await rig.start(lambda _: DONE)
    await first.result()
    printed.clear()
    await rig.run(continuation=first.id)
    assert "(Claude Code)" in printed[0]


@pytest.mark.slow
@pytest.mark.needs("agents")
async def test_doctor_installs_the_cli_and_rehearses_with_it(rig, registry):
    await publish(registry, CLAUDE)
    agents = {"claude": table(rig, CLAUDE), "codex": table(rig, CODEX)}
    write_config(rig.folder / "outpost.toml", {"sandbox": docker.sandbox_table(), "agents": agents})
    async with Terminal(rig.folder, rig.folder, rig.state) as cli:
        cli.env |= environment(registry)
        report = json.loads((await cli("doctor", "--json", code=1)).out)

    checks = {check["name"]: check for check in report["checks"]}
    assert [name for name, check in checks.items() if not check["ok"]] == ["agent codex bootstrap"]
    assert "was installed" in checks["agent claude bootstrap"]["detail"]
    assert "a turn with a scripted model are understood" in checks["agent claude protocol"]["detail"]
    assert checks["agent claude version"]["detail"].endswith("as tested")
