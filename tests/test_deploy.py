"""What is in deploy/. Nothing can be pulled, so its images are built on stand-ins for their public bases."""

import asyncio
import configparser
import json
import os
import shutil
import subprocess
import tomllib

import pytest

from outpost_temporal.config import load_config
from tests.rig import docker
from tests.rig.clis import CLAUDE, KEY
from tests.rig.repo import FIXED
from tests.rig.rig import DONE
from tests.rig.waiting import until
from tests.rig.worker import ROOT, write_config

EXAMPLE = ROOT / "deploy/outpost.toml"
COMPOSE = ROOT / ".tools/compose/bin/docker-compose"
OFFLINE = ROOT / ".tools/offline"


async def output(*words, **variables):
    env = {"PATH": os.environ["PATH"], **variables}
    done = await asyncio.to_thread(subprocess.run, words, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def deploy(tmp_path):
    """A copy of the folder, with the secrets that its user adds."""
    folder = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns(".env"))
    (folder / ".env").write_text(f"POSTGRES_PASSWORD=dummy\nANTHROPIC_API_KEY={KEY}\n")
    return folder


async def build(name, setup, variables):
    """Build one of our images, on the tests' own as `setup` and `variables` leave it."""
    engine, base = docker.engine(), f"outpost-test-{name}-base"
    container = engine.containers.create(
        os.environ["OUTPOST_TEST_IMAGE"],
        ["sh", "-ec", setup],
        environment=variables,
        volumes=[f"{OFFLINE.resolve()}:/offline:ro"],
        network_mode="none",
    )
    try:
        await output("docker", "start", "--attach", container.id, **docker.environment())
        await output("docker", "commit", container.id, base, **docker.environment())
    finally:
        container.remove(force=True)
    flags = ["--file", f"deploy/{name}.Dockerfile", "--tag", f"outpost-{name}", "--build-arg", f"BASE={base}"]
    await output("docker", "build", "--force-rm", "--network", "none", *flags, ".", **docker.environment())


async def build_agent_image():
    node = "cp -a /offline/node/runtime /opt/node; cp -a /offline/node/cache /opt/cache"
    npm = {
        "PATH": "/opt/node/bin:/usr/bin:/bin",
        "npm_config_offline": "true",
        "npm_config_cache": "/opt/cache",
        "npm_config_registry": (OFFLINE / "node/registry").read_text().strip(),
    }
    await build("agent", node, npm)


async def build_worker_image():
    python = "cp -a /offline/wheels /opt/wheels; python3 $(echo /opt/wheels/pip-*.whl)/pip install pip"
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/opt/wheels", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    await build("worker", python, pip)


@pytest.mark.needs("deploy-tools")
async def test_compose_listens_on_loopback_and_mounts_the_state_at_its_own_path(deploy):
    command = [COMPOSE, "--file", deploy / "compose.yaml", "config"]
    assert await output(*command, "-q") == ""
    services = json.loads(await output(*command, "--format", "json"))["services"]
    config, worker = load_config(EXAMPLE), services["worker"]

    ports = [(name, port["host_ip"]) for name in services for port in services[name].get("ports", ())]
    assert ports == [("temporal", "127.0.0.1"), ("ui", "127.0.0.1")]
    state = str(config.settings.state_dir)
    assert ("bind", state, state) in [
        (each["type"], each["source"], each["target"]) for each in worker["volumes"]
    ]
    assert config.sandbox.isolated
    assert worker["stop_grace_period"] == "1m0s" and config.settings.drain_s < 60


@pytest.mark.needs("deploy-tools", "docker")
@pytest.mark.timeout(420)
async def test_an_agent_in_its_image_outlives_a_restart_of_the_worker_in_its_own(rig, deploy):
    config = tomllib.loads(EXAMPLE.read_text())
    config["sandbox"] = docker.sandbox_table(rig, network="host", user="54321") | config["sandbox"]
    config["agents"]["claude"] |= {"model": CLAUDE.model, "base_url": rig.model.url}
    config["repositories"] = {"shop": rig.repo.path.as_uri()}
    write_config(deploy / "outpost.toml", config | {"task_queue": rig.queue, "state_dir": rig.state})
    (deploy / "test.yaml").write_text(f"""
services:
  worker:
    network_mode: host
    environment: {{ TEMPORAL_ADDRESS: "{rig.address}" }}
    volumes: !override
      - ./outpost.toml:/app/outpost.toml:ro
      - {os.environ["DOCKER_HOST"].removeprefix("unix://")}:/var/run/docker.sock
      - {rig.state}:{rig.state}
      - {rig.repo.path}:{rig.repo.path}
""")

    async def compose(*words):
        files = ["--file", deploy / "compose.yaml", "--file", deploy / "test.yaml"]
        return await output(COMPOSE, "--project-name", rig.queue, *files, *words, **docker.environment())

    await asyncio.gather(build_agent_image(), build_worker_image())
    rig.push_async_callback(compose, "down", "--timeout", "0")
    await compose("up", "--detach", "--no-deps", "--no-build", "--pull", "never", "worker")
    latch = rig.latch()
    fix = "sed -i 's/a - b/a + b/' calc.py && git commit -qam 'Fix add' && id -u && codex --version"
    run = await rig.start([CLAUDE.shell(f"{latch.command}; {fix}"), DONE])
    await latch.reached()
    journal = (await run.status()).journal
    (gateway,) = docker.engine().containers.list(filters={"label": f"outpost.gateway={rig.state}"})
    await compose("stop", "worker")
    latch.open()
    await until(lambda: len(rig.model.requests) == 2)  # Through the gateway, with no worker.
    await compose("up", "--detach", "--no-deps", "--no-build", "--pull", "never", "worker")
    result = await run.result()
    assert (result.usage.total, result.usage.complete, result.warnings) == (rig.model.served.total, True, [])
    assert "KEY" not in str(gateway.attrs["Config"]["Env"]) and "docker.sock" not in str(
        gateway.attrs["Mounts"]
    )

    assert (rig.repo.show(result.branch, "calc.py"), latch.starts, len(rig.model.requests)) == (FIXED, 1, 2)
    codex = (ROOT / "deploy/agent-clis.txt").read_text().partition("codex@")[2].split()[0]
    assert "54321" in rig.last.results[0] and codex in rig.last.results[0]
    assert (rig.clones(), docker.containers(journal)) == ([], [])
    logs = await compose("logs", "worker")
    assert (logs.count("worker started"), logs.count("worker stopping")) == (2, 1)
    assert "ok    agent claude binary" in await compose("exec", "-T", "worker", "outpost-temporal", "doctor")


@pytest.mark.needs("systemd")
async def test_the_unit_is_valid_stops_only_the_worker_and_lets_it_drain(deploy):
    unit, path = configparser.ConfigParser(), deploy / "outpost-worker.service"
    unit.read(path)
    service, settings = unit["Service"], load_config(EXAMPLE).settings
    assert service["KillMode"] == "process" and int(service["TimeoutStopSec"]) > settings.drain_s
    assert f"/var/lib/{service['StateDirectory']}" == str(settings.state_dir)

    path.write_text(path.read_text().replace("/opt/outpost", str(ROOT)))  # It looks for the program.
    assert path.name not in await output("systemd-analyze", "verify", path)
