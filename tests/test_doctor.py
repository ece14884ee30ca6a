"""`doctor`, on setups that work and on setups that do not."""

import os
import shutil

import pytest
from temporalio.testing import WorkflowEnvironment

from outpost_temporal import ClaudeCode
from tests.rig import docker
from tests.rig.clis import KEY
from tests.rig.server import free_port
from tests.rig.terminal import Terminal
from tests.rig.worker import write_config


class Wrapped(ClaudeCode):
    """A user's own adapter."""


@pytest.fixture
async def cli(rig):
    async with Terminal(rig.folder, rig.folder, rig.state) as cli:
        cli.env |= {"TEMPORAL_ADDRESS": rig.address, "DUMMY_KEY": KEY}
        yield cli


def configure(rig, **keys):
    write_config(rig.folder / "outpost.toml", {"task_queue": rig.queue} | keys)


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def assert_failures(command, expected):
    """Just these checks failed, each with these words."""
    failed = {check["name"]: check["detail"] for check in command.json["checks"] if not check["ok"]}
    assert failed.keys() == expected.keys() and not command.json["ok"], failed
    for name, words in expected.items():
        assert words in failed[name]


async def test_a_sound_setup_passes_with_no_unknown_cli_run_and_nothing_left(rig, cli):
    await rig.serve()
    await rig.run()
    binary = program(rig.folder / "agent", f"touch {rig.folder}/ran")
    own = {"cli": f"{__name__}:Wrapped", "binary": binary}
    agents = {"loop": rig.table(api_key_env="DUMMY_KEY"), "cli": own}
    repositories = {"shop": rig.repo.path, "far": rig.repo.path.as_uri(), "team/*": "file:///absent/{name}"}
    configure(rig, agents=agents, repositories=repositories)
    out = (await cli("doctor")).out

    assert [line.partition(":")[0].removeprefix("ok    ") for line in out.splitlines()] == [
        *("config", "temporal", "workers", "git", "state"),
        *(f"repository {name}" for name in repositories),
        *(f"agent loop {check}" for check in ("variables", "sandbox", "git")),
        *(f"agent cli {check}" for check in ("variables", "sandbox", "git", "binary")),
    ]
    assert "DUMMY_KEY" in out and KEY not in out
    assert len(rig.model.requests) == 1 and not (rig.folder / "ran").exists()
    assert list(rig.state.glob("doctor-*")) == []


async def test_each_fault_is_named_with_its_remedy_and_no_secret(rig, cli):
    agents = {
        "keyless": rig.table(api_key_env="UNSET_KEY"),
        "absent": {"cli": "claude", "binary": rig.folder / "absent", "api_key_env": "DUMMY_KEY"},
        "boxed": rig.table(sandbox={"kind": "docker", "image": "any"}),
    }
    repositories = {
        "plain": rig.folder / "nowhere",
        "far": f"file://{rig.folder}/{KEY}",
        "private": {"url": rig.repo.path.as_uri(), "token_env": "UNSET_TOKEN"},
    }
    configure(rig, agents=agents, repositories=repositories, store=(rig.repo.path / "calc.py/store").as_uri())
    done = await cli("doctor", "--json", code=1, DOCKER_HOST=f"unix://{rig.folder}/no-engine")

    expected = {
        "workers": "Start one",
        "store": "Check its address",
        "repository plain": "Correct its path",
        "repository far": "Check the URL",
        "repository private": "UNSET_TOKEN",
        "docker": "Start Docker",
        "agent keyless variables": "UNSET_KEY",
        "agent absent binary": "Install it",
    }
    assert_failures(done, expected)
    assert KEY not in done.out + done.err


async def test_a_server_that_is_down_and_a_config_that_is_wrong_are_failures(rig, cli):
    down = await cli("doctor", "--json", code=1, TEMPORAL_ADDRESS=f"127.0.0.1:{free_port()}")
    assert_failures(down, {"temporal": "Start it"})

    configure(rig, task_quue="x")
    assert (await cli("doctor", code=1)).out.startswith("FAIL  config: ")


async def test_a_server_without_standalone_activities_is_told_the_setting(cli):
    async with await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which("temporal"),
        dev_server_extra_args=["--dynamic-config-value", "activity.enableStandalone=false"],
        dev_server_log_level="never",
    ) as server:
        address = server.client.service_client.config.target_host
        done = await cli("doctor", "--json", code=1, TEMPORAL_ADDRESS=address)
    assert_failures(done, {"temporal": "activity.enableStandalone", "workers": "Start one"})


async def test_with_no_address_it_checks_the_embedded_server_without_starting_it(rig, cli):
    assert "no address is set" in (await cli("doctor", TEMPORAL_ADDRESS=None)).out
    assert not rig.state.exists() and cli.processes() == []


async def test_versions_that_are_too_old_are_refused(rig, cli):
    program(rig.folder / "old/git", "echo git version 2.9.5")
    program(rig.folder / "old/temporal", "echo 'temporal version 1.99.0 (Server 1.30.2, UI 2.45.3)'")
    configure(rig, agents={"coder": rig.table()})
    path = f"{rig.folder / 'old'}:{os.environ['PATH']}"
    done = await cli("doctor", "--json", code=1, TEMPORAL_ADDRESS=None, PATH=path)
    assert_failures(done, {"temporal": "to 1.31", "git": "to 2.33", "agent coder git": "to 2.29"})


@pytest.mark.needs("docker")
async def test_it_looks_inside_each_image_and_leaves_no_container(rig, cli):
    no_git = {"source": str(program(rig.folder / "no-git", "exit 127")), "target": "/usr/bin/git"}
    agents = {
        "sound": {"cli": f"{__name__}:Wrapped", "binary": "python3", "api_key_env": False},
        "cli": {"cli": "claude", "api_key_env": False},
        "git": rig.table(sandbox=docker.sandbox_table(None, no_git)),
        "image": rig.table(sandbox=docker.sandbox_table(image=f"127.0.0.1:{free_port()}/absent")),
    }
    configure(rig, agents=agents, sandbox=docker.sandbox_table())
    done = await cli("doctor", "--json", code=1, **docker.environment())

    expected = {
        "workers": "Start one",
        "agent cli binary": "no program claude",
        "agent git git": "Install it there",
        "agent image sandbox": "could not be pulled",
    }
    assert_failures(done, expected)
    assert docker.engine().containers.list(all=True, filters={"label": f"outpost.folder={rig.state}"}) == []
