"""`doctor`'s `protocol` and `version` checks, on the real CLIs and on ones that have changed."""

import dataclasses

import psutil
import pytest

from outpost_temporal import OutpostError
from outpost_temporal.adapters.builtin import BUILTIN
from outpost_temporal.cli.protocol import tested
from outpost_temporal.cli.protocol.checks import CliChecks
from outpost_temporal.cli.protocol.rehearsal import replay
from outpost_temporal.cli.protocol.tested import TESTED
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from tests.rig import docker
from tests.rig.clis import CLAUDE, CODEX, KEY
from tests.rig.terminal import Terminal
from tests.rig.worker import ROOT, write_config
from tests.test_doctor import program

UNDERSTOOD = (True, "the recording and a turn with a scripted model are understood")
both = pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=lambda agent: agent.name)


@pytest.fixture
async def doctor(rig):
    """Runs it on one agent, and gives that agent's checks by their last word."""
    (home := rig.folder / "own-home").mkdir()

    async def run(table, code=0, **variables):
        write_config(rig.folder / "outpost.toml", {"agents": {"coder": table}})
        done = await cli("doctor", "--json", code=code, DUMMY_KEY=KEY, HOME=str(home), **variables)
        return {each["name"].split()[-1]: (each["ok"], each["detail"]) for each in done.json["checks"]}

    async with Terminal(rig.folder, rig.folder, rig.state) as cli:
        yield run
    assert list(rig.state.glob("doctor-*")) == []
    marks = [(each.info["environ"] or {}).get("PWD", "") for each in psutil.process_iter(["environ"])]
    assert not any(mark.startswith(f"{rig.state}/doctor-") for mark in marks)


@pytest.fixture
async def processes(tmp_path):
    processes = Processes(HostSandbox(), Site("doctor-test", tmp_path), orphan_s=60)
    await processes.install()
    return processes


def release(folder, version, script):
    """A CLI that has this version, and otherwise runs the script."""
    return program(folder / "cli", f'[ "$1" != --version ] || exec echo "cli {version}"\n{script}')


def test_each_builtin_adapter_has_a_tested_version_and_the_images_have_that():
    assert BUILTIN.keys() - {"acp"} <= TESTED.keys()
    pinned = set((ROOT / "deploy/agent-clis.txt").read_text().split())
    assert pinned <= {f"{cli.package}@{cli.version}" for cli in TESTED.values()}


@both
def test_a_recording_is_of_the_tested_version_and_wholly_understood(agent):
    cli = TESTED[agent.name]
    reading = replay(BUILTIN[cli.name](), cli.recording())
    assert (reading.problem(), reading.unknown) == (None, [])
    assert cli.version in "".join(reading.lines)


@pytest.mark.parametrize(
    ("name", "old", "new", "problem"),
    [
        ("claude", '"subtype":"init"', '"subtype":"hello"', "find the conversation's id"),
        ("claude", '"command_uuid"', '"command"', "find the prompt's confirmation"),
        ("claude", '"tool_use"', '"tool"', "find the tool call"),
        ("claude", '"tool_use_id"', '"call_id"', "find the tool's output"),
        ("claude", '"result":', '"answer":', "find the answer"),
        ("claude", '"outputTokens"', '"out"', "raised KeyError('outputTokens')"),
        ("codex", '"thread/tokenUsage/updated"', '"thread/usage"', "find the right usage"),
        ("codex", '"turn/completed"', '"turn/ended"', "find the turn's end"),
    ],
)
def test_each_change_of_protocol_is_named(name, old, new, problem):
    changed = [line.replace(old, new) for line in TESTED[name].recording()]
    assert problem in replay(BUILTIN[name](), changed).problem()


async def test_a_recording_that_the_adapter_cannot_read_fails(processes, monkeypatch):
    lines = TESTED["codex"].recording()
    monkeypatch.setattr(tested.TestedCli, "recording", lambda cli: lines)
    checks = CliChecks(BUILTIN["claude"](binary="false"), TESTED["claude"], processes, Masker())
    with pytest.raises(OutpostError, match=r"In the recording of claude .* did not find"):
        await checks.protocol(TESTED["claude"].rehearsal)


@pytest.mark.parametrize(
    ("version", "passes"),
    [("2.1.3", True), ("2.1.40", True), ("2.2.3", False), ("3.1.3", False), ("?", False)],
)
async def test_with_no_rehearsal_only_the_last_number_may_differ(processes, tmp_path, version, passes):
    adapter = BUILTIN["claude"](binary=str(release(tmp_path, version, "exit 1")))
    cli = dataclasses.replace(TESTED["claude"], version="2.1.3", rehearsal=None)
    checking = CliChecks(adapter, cli, processes, Masker()).version()
    if passes:
        assert (await checking).startswith(version)
    else:
        with pytest.raises(OutpostError, match=r"npm install -g @anthropic-ai/claude-code@2\.1\.3"):
            await checking


async def test_a_cli_that_refuses_its_arguments_fails_with_its_stderr_and_saw_no_secret(rig, doctor):
    script = f'env > {rig.folder}/seen; echo "$@" >> {rig.folder}/seen; echo "unknown option -p" >&2; exit 2'
    table = {"cli": "claude", "binary": release(rig.folder, "9.0.0", script), "api_key_env": "DUMMY_KEY"}
    checks = await doctor(table | {"args": ["--own-argument"], "base_url": rig.model.url}, code=1)

    assert (
        not checks["protocol"][0] and "exited with 2, and printed 'unknown option -p" in checks["protocol"][1]
    )
    assert not checks["version"][0] and "is 9.0.0, and the tested version is" in checks["version"][1]
    seen = (rig.folder / "seen").read_text()
    assert f"CLAUDE_CONFIG_DIR={rig.state}/doctor-" in seen and "HTTPS_PROXY=http://127.0.0.1:" in seen
    assert not any(text in seen for text in (KEY, "--own-argument", rig.model.url))


@pytest.mark.needs("agents")
@both
async def test_a_real_cli_passes_without_its_model_or_the_users_home(rig, doctor, agent):
    checks = await doctor(agent.table(rig))
    assert checks["protocol"] == UNDERSTOOD
    assert checks["version"] == (True, f"{TESTED[agent.name].version}, as tested")
    assert rig.model.requests == [] and list((rig.folder / "own-home").glob(".c[lo]*")) == []


@pytest.mark.needs("agents")
async def test_a_later_version_that_only_adds_a_type_of_line_passes_and_says_so(rig, doctor):
    binary = release(rig.folder, "9.0.0", f"""echo '{{"type":"news"}}'; exec {CLAUDE.binary} "$@" """)
    checks = await doctor(CLAUDE.table(rig, binary=binary))
    assert 'unknown type: 1, such as {"type":"news"}' in checks["protocol"][1]
    assert checks["version"][1].startswith("9.0.0, and the tested version is")


@pytest.mark.needs("agents")
async def test_a_real_cli_whose_usage_has_moved_fails_even_at_the_tested_version(rig, doctor):
    script = f'{CODEX.binary} "$@" | sed -u s,thread/tokenUsage/updated,usage/changed,'
    binary = release(rig.folder, TESTED["codex"].version, script)
    checks = await doctor(CODEX.table(rig, binary=binary), code=1)
    is_ok, detail = checks["protocol"]
    assert not is_ok and checks["version"][0]
    assert "did not find the right usage" in detail and "usage/changed" in detail and "npm install" in detail


@pytest.mark.needs("agents", "docker")
@both
async def test_a_real_cli_is_rehearsed_in_a_container_with_no_network(rig, doctor, agent):
    mount = {"source": str(agent.native_binary), "target": f"/usr/local/bin/{agent.name}"}
    table = agent.table(rig, binary=agent.name, sandbox=docker.sandbox_table(None, mount))
    assert (await doctor(table, **docker.environment()))["protocol"] == UNDERSTOOD
