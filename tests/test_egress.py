"""A container with an egress list, against listeners of the test's own."""

import io
import json
import shlex
import tarfile
import zipfile

import psutil
import pytest

from outpost_temporal import DockerSandbox, OutpostError, Repository
from outpost_temporal.config import parse_config
from outpost_temporal.domain.egress import Destination
from outpost_temporal.gateway.link import running
from outpost_temporal.gateway.records import Folder
from tests.rig import docker, needs
from tests.rig.gateway import kill_gateway
from tests.rig.listeners import listener, private_certificate
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import until

in_docker = pytest.mark.needs("docker")
_FETCH = """
import sys, urllib.request as web, os
os.environ["no_proxy"] = os.environ["NO_PROXY"] = ""
try:
    print(web.urlopen(sys.argv[1], timeout=60).read().decode().strip())
except OSError as error:
    print(error)
"""


def fetch(url):
    """By the proxy that the environment names. The listeners are on loopback, which would otherwise be exempt."""
    return f"python3 -c {shlex.quote(_FETCH)} {url}"


def confined(rig, *mounts, **keys):
    return rig.agent(sandbox=DockerSandbox(**docker.sandbox_table(rig, *mounts, network="bridge", **keys)))


def each(*commands):
    return calls(*(("shell", {"command": command}) for command in commands))


@in_docker
async def test_a_listed_host_works_and_nothing_else_does(rig):
    listed, other, for_setup = (rig.enter_context(listener()) for _ in range(3))
    by_address = rig.enter_context(listener(host="127.0.0.2"))
    bridge = psutil.net_if_addrs()["docker0"][0].address
    on_bridge = rig.enter_context(listener(host=bridge))
    egress = [f"localhost:{listed.port}", f"127.0.0.1:{listed.port}", f"localhost:{other.port}"]
    early = f"http://127.0.0.1:{for_setup.port}/"
    agents = {
        "coder": confined(rig, egress=egress, setup_egress=[f"127.0.0.1:{for_setup.port}"]),
        "neighbour": confined(rig),
    }
    setup = [f"{fetch(early)} > ../home/early"]
    await rig.serve(agents=agents, repository=Repository(path=rig.repo.path, setup=setup))

    latch = rig.latch()
    serving = f"python3 -m http.server 8000 >/dev/null 2>&1 & {latch.command}"
    neighbour = await rig.start([shell(serving), DONE], agent="neighbour")
    await latch.reached()
    (container,) = docker.containers((await neighbour.status()).journal)
    next_door = container.attrs["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]

    refused = {
        f"localhost:{other.port}": "leads to a private address",
        f"127.0.0.2:{by_address.port}": "is not on the sandbox's egress list",
        f"unlisted.invalid:{listed.port}": "is not on the sandbox's egress list",
        f"127.0.0.1:{for_setup.port}": "is not on the sandbox's egress list",
        f"{bridge}:{on_bridge.port}": "is not on the sandbox's egress list",
        f"{next_door}:8000": "is not on the sandbox's egress list",
    }
    connect = "python3 -c 'import socket; socket.create_connection((\"{}\", {}), 5)' 2>&1 | tail -1"
    commands = ["cat ../home/early", fetch(f"http://localhost:{listed.port}/"), "ls /sys/class/net"]
    commands += [connect.format(bridge, on_bridge.port), connect.format(next_door, 8000)]
    commands += [connect.format("127.0.0.1", listed.port), *(fetch(f"http://{host}/") for host in refused)]
    commands += [fetch(f"https://unlisted.invalid:{listed.port}/")]
    run = await rig.start(lambda seen: DONE if seen.step else each(*commands), agent="coder")
    await run.result()
    at_setup, page, devices, *direct, tunnel = rig.last.results
    latch.open()
    await neighbour.result()

    assert (at_setup, page) == ("hello", "hello") and "eth" not in devices
    assert ["unreachable" in it or "refused" in it for it in direct[:3]] == [True] * 3
    for said, (host, reason) in zip(direct[3:], refused.items(), strict=True):
        assert f"403: Outpost's gateway: {host} {reason}" in said
    assert "is not on the sandbox's egress list" in tunnel
    assert [len(it.seen) for it in (listed, other, by_address, on_bridge, for_setup)] == [1, 0, 0, 0, 1]
    decisions = [event async for event in run.events() if event.kind == "decision"]
    assert [(it.policy, it.decision) for it in decisions] == [("egress", "denied")] * 7
    assert {it.subject for it in decisions} == set(refused)


def registry_pages(url):
    """One package for pip, and one for npm."""
    wheel, tarball = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr(
            "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("tiny-1.dist-info/RECORD", "")
    package = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        member, data = tarfile.TarInfo("package/package.json"), json.dumps(package).encode()
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{url}/tiny.tgz"}}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {
        "/simple/tiny/": ("text/html", b'<a href="/tiny-1-py3-none-any.whl">tiny-1-py3-none-any.whl</a>'),
        "/tiny-1-py3-none-any.whl": ("application/zip", wheel.getvalue()),
        "/tiny": ("application/json", json.dumps(listing).encode()),
        "/tiny.tgz": ("application/gzip", tarball.getvalue()),
        "/shop.git/info/refs?service=git-upload-pack": ("text/plain", b"1" * 40 + b"\trefs/heads/listed\n"),
    }


@pytest.mark.needs("docker", "deploy-tools")
async def test_pip_npm_and_git_work_through_it_and_the_workers_own_proxy_and_authority(rig, monkeypatch):
    certificate = private_certificate(rig.folder, "packages.invalid")
    registry, proxy = rig.enter_context(listener(certificate=certificate)), rig.enter_context(listener())
    url = f"https://packages.invalid:{registry.port}"
    registry.pages |= registry_pages(url)
    monkeypatch.setenv("HTTPS_PROXY", f"http://worker:proxy-password@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    tools = {"source": str((needs.TOOLS / "offline").resolve()), "target": "/tools", "read_only": True}
    await rig.serve(confined(rig, tools, egress=[f"packages.invalid:{registry.port}"]))
    pip = f"python3 $(ls /tools/wheels/pip-*.whl)/pip install -q --target site -i {url}/simple tiny"
    npm = f"PATH=$PATH:/tools/node/runtime/bin npm install -s --no-audit --prefix . --registry {url} tiny"
    commands = [f"{pip} 2>&1; ls site/*.py", f"{npm}; ls node_modules", f"git ls-remote {url}/shop.git"]
    await rig.run([each(*commands, "git ls-remote https://other.invalid/x", "env"), DONE])

    by_pip, by_npm, by_git, refused, environment = rig.last.results
    assert by_pip.endswith("site/tiny.py") and by_npm == "tiny" and "refs/heads/listed" in by_git
    assert "403" in refused and "proxy-password" not in environment and "proxy_password" not in environment
    assert {target for target, _ in proxy.seen} == {f"packages.invalid:{registry.port}"}


@pytest.mark.parametrize("where", ["host", pytest.param("docker", marks=in_docker)])
async def test_without_a_list_commands_use_the_workers_proxy_and_authority(rig, monkeypatch, where):
    certificate = private_certificate(rig.folder, "site.invalid")
    site, proxy = rig.enter_context(listener(certificate=certificate)), rig.enter_context(listener())
    monkeypatch.setenv("HTTPS_PROXY", f"http://worker:proxy-password@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    sandbox = DockerSandbox(**docker.sandbox_table(network="host")) if where == "docker" else None
    await rig.serve(rig.agent(sandbox=sandbox))
    await rig.run([each(fetch(f"https://site.invalid:{site.port}/"), "echo $HTTPS_PROXY"), DONE])
    assert rig.last.results == ["hello", f"http://worker:[secret proxy_password]@127.0.0.1:{proxy.port}"]


@in_docker
async def test_a_new_worker_takes_the_door_over_and_reports_what_was_refused_meanwhile(rig):
    site, first, second = rig.enter_context(listener()), rig.latch(), rig.latch()
    table = rig.table(sandbox=docker.sandbox_table(rig, egress=[f"127.0.0.1:{site.port}"]))
    worker = rig.spawn(table, environment=docker.environment())
    both = f"{fetch('http://unlisted.invalid/')}; {fetch(f'http://127.0.0.1:{site.port}/')}"
    run = await rig.start([shell(f"{first.command}; {both}; {second.command}; {both}"), DONE])
    await first.reached()
    await worker.stop()
    first.open()
    await second.reached()
    assert len(site.seen) == 1
    assert await kill_gateway(rig.state)
    rig.spawn(table, environment=docker.environment())
    await until(lambda: running(Folder(rig.state / "gateway")))
    second.open()
    await run.result()
    assert len(site.seen) == 2
    assert [event.subject async for event in run.events() if event.kind == "decision"] == [
        "unlisted.invalid:80"
    ] * 2


@pytest.mark.parametrize(
    ("entry", "destination", "allowed"),
    [
        ("example.com", "EXAMPLE.com.:443", True),
        ("example.com", "example.com:22", False),
        ("example.com", "a.example.com:443", False),
        ("*.example.com", "a.b.example.com:80", True),
        ("*.example.com", "example.com:443", False),
        ("*.example.com", "badexample.com:443", False),
        ("*.0.0.1", "127.0.0.1:80", False),
        ("[::1]:8443", "[0:0:0:0:0:0:0:1]:8443", True),
    ],
)
def test_an_entry_covers_only_what_it_names(entry, destination, allowed):
    assert Destination.parse(destination).is_in([entry]) is allowed


@pytest.mark.parametrize(
    ("sandbox", "words"),
    [
        ({"kind": "host", "egress": []}, "cannot enforce egress"),
        ({"kind": "docker", "image": "x", "egress": ["https://example.com"]}, "no scheme or path"),
        ({"kind": "docker", "image": "x", "egress": ["*"]}, "is no host"),
        ({"kind": "docker", "image": "x", "setup_egress": ["example.com"]}, "give that too"),
        ({"kind": "docker", "image": "x", "egress": [], "network": "host"}, "leave network out"),
    ],
)
def test_a_list_that_cannot_be_enforced_is_refused(tmp_path, sandbox, words):
    with pytest.raises(OutpostError, match=words):
        parse_config({"sandbox": sandbox}, tmp_path)
