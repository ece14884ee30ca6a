"""The manifests in deploy/kubernetes, applied to a real cluster."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from outpost_temporal.config import load_config
from tests.rig import docker, kubernetes
from tests.rig.clis import CLAUDE, KEY
from tests.rig.git_server import TOKEN, git_server
from tests.rig.kubernetes import NODE, KubectlError, kubectl
from tests.rig.listeners import listener
from tests.rig.repo import FIXED, Repo
from tests.rig.rig import DONE
from tests.rig.s3 import S3
from tests.rig.waiting import until
from tests.rig.worker import ROOT, write_config
from tests.test_deploy import build_worker_image, output

pytestmark = pytest.mark.needs("kubernetes")

MANIFESTS = ROOT / "deploy/kubernetes"
FORWARD = ROOT / "tests/cluster/forward"
OWN, SANDBOXES = "outpost", "outpost-sandboxes"
WORKER_IMAGE, AGENT_IMAGE = "localhost/outpost-worker:1", "localhost/outpost-agent:1"
GATEWAY_PORTS = (8471, 8472)


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    kubectl("apply", "--filename", MANIFESTS / "namespaces.yaml")
    yield
    kubernetes.remove_namespace(OWN)
    kubernetes.remove_namespace(SANDBOXES)


def get(namespace, *words):
    return json.loads(kubectl("get", "--namespace", namespace, "--output=json", *words))


def pods(namespace, name):
    return get(namespace, "pods", f"--selector=app.kubernetes.io/name={name}")["items"]


def test_the_cluster_accepts_the_manifests_as_they_are_and_they_agree_with_the_config():
    # Pod Security only warns of a Deployment whose pods it would refuse.
    dry_run = ["--dry-run=server", "--warnings-as-errors", "--output=json"]
    objects = json.loads(kubectl("apply", "--kustomize", MANIFESTS, *dry_run))["items"]
    specs = {(each["kind"], each["metadata"]["name"]): each.get("spec") for each in objects}
    worker = specs["Deployment", "outpost-worker"]["template"]["spec"]
    (container,) = worker["containers"]
    config = load_config(MANIFESTS / "outpost.toml")

    assert worker["terminationGracePeriodSeconds"] > config.settings.drain_s
    assert [port["containerPort"] for port in container["ports"]] == [config.settings.health_port]
    assert str(config.settings.state_dir) in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert tuple(port["port"] for port in specs["Service", "outpost-gateway"]["ports"]) == GATEWAY_PORTS
    assert config.sandbox.gateway == f"outpost-gateway.{OWN}.svc:{GATEWAY_PORTS[0]}"
    for namespace in (OWN, SANDBOXES):
        kubectl("wait", "--namespace", namespace, "--for=create", "serviceaccount/default")
        with pytest.raises(KubectlError, match="violates PodSecurity"):
            kubectl("run", "as-root", "--namespace", namespace, "--image", kubernetes.IMAGE)


def rights(account, namespace):
    """The verbs that `kubectl auth can-i` lists for each resource, for an account of the worker's namespace."""
    user = f"system:serviceaccount:{OWN}:{account}"
    table = kubectl("auth", "can-i", "--list", "--no-headers", "--as", user, "--namespace", namespace)
    rows = [line.strip().removesuffix("]") for line in table.splitlines()]
    return {(row.split()[0], verb) for row in rows for verb in row.rpartition("[")[2].split()}


def test_the_workers_account_can_do_nothing_beyond_its_rules():
    kubectl("apply", "--filename", MANIFESTS / "rbac.yaml")

    def granted(namespace):
        return rights("outpost-worker", namespace) - rights("any-other", namespace)

    assert granted(SANDBOXES) == {
        ("pods", "create"),
        ("pods", "get"),
        ("pods", "delete"),
        ("pods/exec", "create"),
        ("pods/exec", "get"),
        ("networkpolicies.networking.k8s.io", "create"),
        ("networkpolicies.networking.k8s.io", "delete"),
    }
    assert granted(OWN) == granted("default") == granted("kube-system") == set()


async def run_docker(*words):
    return await output("docker", *words, **docker.environment())


async def build_agent_image():
    """The base image with Claude Code. test_deploy.py builds the real one, which takes much longer."""
    container = (await run_docker("create", os.environ["OUTPOST_TEST_IMAGE"], "sh")).strip()
    try:
        await run_docker("cp", CLAUDE.native_binary, f"{container}:/usr/local/bin/claude")
        await run_docker("commit", container, AGENT_IMAGE)
    finally:
        await run_docker("rm", container)


async def load_images(folder):
    await asyncio.gather(build_worker_image(), build_agent_image())
    await run_docker("tag", "outpost-worker", WORKER_IMAGE)
    archive = folder / "images.tar"
    await run_docker("save", "--output", archive, WORKER_IMAGE, AGENT_IMAGE)
    await asyncio.to_thread(kubernetes.import_image, archive)
    archive.unlink()


@contextmanager
def forwarding(to_host, ports):
    """Pass what pods send to these ports of the node on to `to_host`."""
    command = [sys.executable, FORWARD, NODE, to_host, *map(str, ports)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"listening\n"
            yield
        finally:
            process.kill()


def from_pods(address):
    return address.replace("127.0.0.1", NODE)


def patch_pod(deployment, spec):
    target = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": deployment, "namespace": OWN},
    }
    return {"patch": json.dumps(target | {"spec": {"template": {"spec": spec}}})}


def write_overlay(rig, repository_url):
    """A kustomization that changes only the images and the addresses. Returns its folder."""
    folder = rig.folder / "overlay"
    shutil.copytree(MANIFESTS, folder / "base")

    config = tomllib.loads((MANIFESTS / "outpost.toml").read_text())
    config |= {"task_queue": rig.queue, "store": S3.url}
    config["repositories"]["shop"]["url"] = from_pods(repository_url)
    config["sandbox"] |= {"image": AGENT_IMAGE, "gateway": f"{NODE}:{GATEWAY_PORTS[0]}"}
    config["agents"]["claude"] |= {"model": CLAUDE.model, "base_url": rig.model.url}
    write_config(folder / "outpost.toml", config)

    # A pod is told the address of the API server's Service, which nothing routes here.
    api_server = [
        {"name": "KUBERNETES_SERVICE_HOST", "value": NODE},
        {"name": "KUBERNETES_SERVICE_PORT", "value": str(kubernetes.API_PORT)},
    ]
    # `base_url` is on loopback, so the gateway's pod gets a way from its own loopback to the scripted model.
    sidecar = {
        "name": "model",
        "image": kubernetes.IMAGE,
        "restartPolicy": "Always",
        "command": [
            "python3",
            "-c",
            FORWARD.read_text(),
            "127.0.0.1",
            NODE,
            str(urlsplit(rig.model.url).port),
        ],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    connection = [f"TEMPORAL_ADDRESS={from_pods(rig.address)}"]
    kustomization = {
        "resources": ["base"],
        "images": [{"name": "example.com/team/outpost-worker", "newName": WORKER_IMAGE.removesuffix(":1")}],
        "configMapGenerator": [
            {"name": "outpost-config", "namespace": OWN, "behavior": "replace", "files": ["outpost.toml"]},
            {"name": "outpost-connection", "namespace": OWN, "behavior": "merge", "literals": connection},
        ],
        "patches": [
            patch_pod("outpost-worker", {"containers": [{"name": "worker", "env": api_server}]}),
            patch_pod("outpost-gateway", {"initContainers": [sidecar]}),
        ],
    }
    (folder / "kustomization.yaml").write_text(json.dumps(kustomization))
    return folder


async def rolled_out(deployment):
    words = ["rollout", "status", "--namespace", OWN, f"deployment/{deployment}", "--timeout=90s"]
    try:
        await asyncio.to_thread(kubectl, *words)
    except KubectlError:
        print_logs()  # pytest leaves out a teardown's output when a fixture has failed.
        raise


def gateway_behind_service():
    """The address to which the gateway's Service would send both of its ports."""
    (found,) = get(OWN, "endpointslices", "--selector=kubernetes.io/service-name=outpost-gateway")["items"]
    assert sorted(port["port"] for port in found["ports"]) == list(GATEWAY_PORTS)
    return found["endpoints"][0]["addresses"][0]


def print_logs():
    """pytest shows these if the test fails."""
    print(kubectl("get", "pods,events", "--all-namespaces"))
    print(kubectl("logs", "--namespace", OWN, "--selector=app.kubernetes.io/name", "--prefix", "--tail=60"))


@pytest.fixture
async def remote(rig):
    """Deploy as the manual says, beside a store and a git server. This is the repository on that server."""
    rig.repo.git("clone", "-q", "--bare", ".", "../remotes/shop.git")
    git = rig.enter_context(git_server(rig.folder / "remotes"))
    s3 = await rig.enter_async_context(S3(rig.folder))
    servers = [f"//{rig.address}", rig.model.url, git.url, s3.environment["AWS_ENDPOINT"]]
    rig.enter_context(forwarding("127.0.0.1", [urlsplit(url).port for url in servers]))
    await load_images(rig.folder)

    secrets = {"ANTHROPIC_API_KEY": KEY, "GIT_TOKEN": TOKEN, **s3.environment}
    # The client for buckets insists on certificates, which the tests' base image lacks.
    secrets["SSL_CERT_FILE"] = "/usr/local/lib/python3.11/dist-packages/certifi/cacert.pem"
    literals = [f"--from-literal={name}={from_pods(value)}" for name, value in secrets.items()]
    kubectl("create", "secret", "generic", "outpost", "--namespace", OWN, *literals)
    kubectl("apply", "--kustomize", write_overlay(rig, f"{git.url}/shop.git"))
    rig.callback(print_logs)
    await rolled_out("outpost-gateway")
    await rolled_out("outpost-worker")
    rig.enter_context(forwarding(gateway_behind_service(), GATEWAY_PORTS))
    return Repo(rig.folder / "remotes/shop.git", create=False)


@pytest.mark.needs("agents", "deploy-tools", "docker", "s3")
@pytest.mark.timeout(600)
async def test_an_agent_in_its_pod_outlives_a_rollout_of_the_worker(rig, remote):
    in_worker = ["exec", "--namespace", OWN, "deployment/outpost-worker", "--"]
    report = await asyncio.to_thread(kubectl, *in_worker, "outpost-temporal", "doctor")
    assert "ok    kubernetes" in report and "ok    agent claude binary" in report

    # The starts are counted outside the pod, where a second pod could not hide one.
    starts = rig.enter_context(listener(host=NODE))
    announce = f"python3 -c \"import urllib.request as web; web.urlopen('http://{NODE}:{starts.port}')\""
    wait = "until [ -e /tmp/go ]; do sleep 0.1; done"
    fix = "sed -i 's/a - b/a + b/' calc.py && git commit -qam 'Fix add' && echo fixed as $(id -u)"
    run = await rig.start([CLAUDE.shell(f"{announce}; {wait}; {fix}"), DONE])
    await until(lambda: starts.seen)
    (agent,), (worker,) = pods(SANDBOXES, "outpost-sandbox"), pods(OWN, "outpost-worker")
    assert KEY not in json.dumps(agent) and get(SANDBOXES, "secrets")["items"] == []

    kubectl("rollout", "restart", "--namespace", OWN, "deployment/outpost-worker")
    await rolled_out("outpost-worker")
    old_worker = f"pod/{worker['metadata']['name']}"
    await asyncio.to_thread(kubectl, "wait", "--namespace", OWN, "--for=delete", old_worker, "--timeout=90s")
    in_agent = ["exec", "--namespace", SANDBOXES, agent["metadata"]["name"], "--container=agent", "--"]
    kubectl(*in_agent, "touch", "/tmp/go")
    result = await run.result()

    assert (remote.show(result.branch, "calc.py"), len(starts.seen), len(rig.model.requests)) == (FIXED, 1, 2)
    assert "fixed as 1000" in rig.last.results[0]
    assert (result.usage.total, result.usage.complete) == (rig.model.served.total, True)
    assert pods(SANDBOXES, "outpost-sandbox") == []
    (gateway,) = pods(OWN, "outpost-gateway")
    assert gateway["status"]["containerStatuses"][0]["restartCount"] == 0
    assert not any("projected" in volume for volume in gateway["spec"]["volumes"])  # It has no token.
