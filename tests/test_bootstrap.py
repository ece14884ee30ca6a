"""`bootstrap`, with the real npm and a small stand-in for a CLI. `test_bootstrap_clis.py` has the real ones."""

import asyncio
import dataclasses
import json
import os
import shutil
import socket
import stat

import psutil
import pytest

from outpost_temporal import Agent, ClaudeCode, OutpostError
from outpost_temporal.adapters import Acp, Turn
from outpost_temporal.adapters.builtin import BUILTIN
from outpost_temporal.adapters.contract import release_of
from outpost_temporal.adapters.releases import CLAUDE, Build, Release
from outpost_temporal.config import parse_config
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.engines.cli_agent.bootstrap import Bootstrap, release_to_bootstrap
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from tests.rig import needs
from tests.rig.npm_registry import NpmRegistry
from tests.rig.waiting import until
from tests.rig.worker import ROOT

RELEASES = {name: release_of(adapter) for name, adapter in BUILTIN.items() if name != "acp"}
STAND_IN = Release(
    "stand-in", "stand-in", "1.2.3", dict.fromkeys(CLAUDE.builds, Build("@test/stand-in@1.2.3", "bin/run"))
)
with_npm = pytest.mark.needs("agents")


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)


@pytest.fixture
def registry(tmp_path, monkeypatch):
    with NpmRegistry(tmp_path / "registry") as registry:
        for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
            monkeypatch.delenv(name)
        for name, value in registry.environment.items():
            monkeypatch.setenv(name, value)
        yield registry


@pytest.fixture
def publish(registry, tmp_path):
    def publish(script='cat "${0%/*}/../version"'):
        package = tmp_path / "package"
        write_program(package / "bin/run", script)
        (package / "version").write_text("1.2.3")
        (package / "package.json").write_text(json.dumps({"name": "@test/stand-in", "version": "1.2.3"}))
        registry.publish(package)

    return publish


@pytest.fixture
def new_site(tmp_path):
    """Gives the `Bootstrap` of a new site. Its "image" has the programs in `tmp_path / "image"` too."""

    async def new_site(name="one", release=STAND_IN):
        site = Site(name, tmp_path / "state" / name)
        site.root.mkdir(parents=True)
        await (processes := Processes(HostSandbox(), site, orphan_s=60)).install()
        environment = {"PATH": f"{tmp_path / 'image'}:/usr/bin:/bin"}
        return Bootstrap(release, processes, tmp_path / "state", environment, Masker())

    return new_site


def test_the_lists_that_make_and_the_images_install_have_the_pinned_versions():
    listed = " ".join((ROOT / name).read_text() for name in ("deploy/agent-clis.txt", "tests/acp-clis.txt"))
    assert sorted(listed.split()) == sorted(f"{each.package}@{each.version}" for each in RELEASES.values())


@pytest.mark.parametrize("name", RELEASES)
def test_a_release_stands_for_the_program_that_its_adapter_runs(name):
    assert BUILTIN[name]().request(Turn.sample()).executable == RELEASES[name].command


@pytest.mark.parametrize(
    ("name", "tool"),
    [
        pytest.param("claude", "agents", marks=pytest.mark.needs("agents")),
        pytest.param("codex", "agents", marks=pytest.mark.needs("agents")),
        pytest.param("copilot", "copilot", marks=pytest.mark.needs("copilot")),
        pytest.param("opencode", "opencode", marks=[pytest.mark.needs("opencode"), pytest.mark.slow]),
    ],
)
def test_each_platforms_package_is_one_that_the_vendors_own_depends_on(name, tool):
    release = RELEASES[name]
    manifest = json.loads(
        (needs.TOOLS / tool / "node_modules" / release.package / "package.json").read_text()
    )
    specs = {
        version.removeprefix("npm:") if version.startswith("npm:") else f"{package}@{version}"
        for package, version in manifest["optionalDependencies"].items()
    }
    assert {build.spec for build in release.builds.values()} <= specs


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"cli": "claude", "binary": "other"}, "both `bootstrap` and `binary`"),
        ({"cli": "acp", "binary": "other"}, "Acp is no built-in CLI"),
    ],
)
def test_bootstrap_is_refused_where_it_cannot_choose_the_program(tmp_path, keys, problem):
    with pytest.raises(OutpostError, match=problem):
        parse_config({"agents": {"coder": keys | {"bootstrap": True}}}, tmp_path).build_agents()


def test_python_has_the_same_key_and_the_host_gets_nothing_installed():
    with pytest.raises(OutpostError, match="no built-in CLI"):
        Agent(Acp(binary="other", bootstrap=True))
    assert release_to_bootstrap(ClaudeCode(bootstrap=True), HostSandbox()) is None


@with_npm
async def test_sandboxes_share_one_download_which_any_user_can_run(registry, publish, new_site, tmp_path):
    publish()
    one, other = await new_site("one"), await new_site("other")
    umask = os.umask(0o077)
    try:
        found = await asyncio.gather(one.program(), one.program(), other.program())
    finally:
        os.umask(umask)

    programs = [program.path for program in found]
    assert registry.downloads == 1 and programs[0] == programs[1] != programs[2]
    assert os.path.samefile(programs[0], programs[2])
    (folder,) = one.processes.site.control.glob("cli-stand-in-*")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
    assert modes == {folder.name: 0o755, "bin": 0o755, "run": 0o755, "version": 0o644, "package.json": 0o644}
    assert list(tmp_path.glob("state/*/*draft*")) == []


@with_npm
async def test_a_sandbox_that_has_our_copy_needs_nothing_of_the_worker(registry, publish, new_site, tmp_path):
    publish()
    bootstrap = await new_site()
    program = await bootstrap.program()
    registry.status = 404
    assert await dataclasses.replace(bootstrap, state_dir=tmp_path / "another workers").program() == program


@with_npm
async def test_a_sandbox_that_has_lost_our_copy_gets_it_again_from_the_cache(registry, publish, new_site):
    publish()
    bootstrap = await new_site()
    program = await bootstrap.program()
    shutil.rmtree(next(bootstrap.processes.site.control.glob("cli-stand-in-*")))
    registry.status = 404
    assert await bootstrap.program() == program and os.access(program.path, os.X_OK)


async def test_a_cli_that_the_image_has_is_used_as_it_is(registry, new_site, tmp_path):
    write_program(tmp_path / "image/stand-in", "echo 0.0.1")
    assert await (await new_site()).program() == ("stand-in", {})


@with_npm
async def test_a_registry_that_is_down_is_tried_again(registry, publish, new_site):
    publish()
    bootstrap, registry.status = await new_site(), 503
    with pytest.raises(Retry, match=r"could not fetch @test/stand-in@1\.2\.3 \(503"):
        await bootstrap.program()
    registry.status = 200
    assert os.access((await bootstrap.program()).path, os.X_OK)


@with_npm
@pytest.mark.parametrize("status", [401, 404])
async def test_a_registry_that_refuses_the_package_is_an_error(registry, new_site, status):
    registry.status = status
    with pytest.raises(OutpostError, match=f"was refused @test/stand-in@1.2.3 .E{status}.* credentials"):
        await (await new_site()).program()


@with_npm
async def test_a_cancel_ends_an_npm_that_waits_for_its_registry(registry, new_site, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.setblocking(False)
        monkeypatch.setenv("npm_config_registry", f"http://127.0.0.1:{silent.getsockname()[1]}")
        installing = asyncio.create_task((await new_site()).program())
        connection, _ = await asyncio.get_running_loop().sock_accept(silent)
        (npm,) = [child for child in psutil.Process().children() if child.name().startswith("npm")]
        with connection:
            installing.cancel()
            await until(installing.done)
    assert not npm.is_running() and list(tmp_path.glob("state/*/*draft*")) == []


async def test_a_worker_without_npm_says_so(registry, new_site, monkeypatch, tmp_path):
    bootstrap = await new_site()
    (tmp_path / "bin").mkdir()
    for name in ("sh", "rm"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(OutpostError, match="npm, which is not on the worker's PATH"):
        await bootstrap.program()


async def test_an_architecture_with_no_build_is_named(registry, new_site, tmp_path):
    write_program(tmp_path / "image/uname", "echo Linux riscv64")
    with pytest.raises(OutpostError, match=r"only for Linux on x86_64 and aarch64.*'Linux riscv64'"):
        await (await new_site()).program()


@with_npm
async def test_the_sandbox_and_not_the_worker_decides_the_platform(registry, new_site, tmp_path):
    write_program(tmp_path / "image/uname", "echo Linux aarch64")
    maps = '[ "$1" != /proc/self/maps ] || exec echo /lib/ld-musl-aarch64.so.1; exec /bin/cat "$@"'
    write_program(tmp_path / "image/cat", maps)
    with pytest.raises(OutpostError, match="claude-code-linux-arm64-musl@"):
        await (await new_site(release=dataclasses.replace(CLAUDE, command="stand-in"))).program()


@with_npm
async def test_a_program_that_does_not_run_in_the_image_is_an_error_each_time(publish, new_site):
    publish("echo 'libstdc++.so.6: not found' >&2; exit 127")
    bootstrap = await new_site()
    for _ in range(2):
        with pytest.raises(OutpostError, match=r"does not run in the sandbox.*127 \(libstdc"):
            await bootstrap.program()
