"""The Kubernetes cluster that `tests/with-kubernetes` starts."""

import asyncio
import json
import os
import socket
import subprocess
import uuid
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from tests.rig import needs
from tests.rig.waiting import until

NODE = "10.88.0.1"  # Pods reach a test's listener here, and not on loopback.
API_PORT = 6443
IMAGE = "localhost/outpost-test-base:1"
KUBECTL = needs.TOOLS / "kubernetes/bin/kubectl"


class KubectlError(RuntimeError):
    """kubectl exited with an error. The message has all that it printed."""


def _folder():
    needs.require("kubernetes")
    return Path(os.environ["OUTPOST_TEST_CLUSTER"])


def environment():
    """What a worker's process needs to reach the cluster, as its administrator."""
    return {"KUBECONFIG": str(_folder() / "kubeconfig")}


def kubectl(*arguments, input=None):
    """Run kubectl as the administrator, whatever a test has set KUBECONFIG to, and return its output."""
    words = [str(argument) for argument in arguments]
    done = subprocess.run(
        [KUBECTL, *words], input=input or "", env=os.environ | environment(), capture_output=True, text=True
    )
    if done.returncode != 0:
        raise KubectlError(
            f"`kubectl {' '.join(words)}` exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def _create(*objects):
    kubectl(
        "create", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )


def import_image(archive):
    """Give the node an image that `docker save` wrote."""
    ctr = ["ctr", "--address", _folder() / "containerd.sock", "--namespace", "k8s.io"]
    subprocess.run([*ctr, "images", "import", archive], check=True, stdout=subprocess.DEVNULL)


@contextmanager
def namespace(restricted=True):
    """The name of a new namespace, which enforces the restricted Pod Security standard if asked."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"} if restricted else {}
    _create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    try:
        # Pods are refused until a controller has made this account.
        kubectl("wait", "--namespace", name, "--for=create", "serviceaccount/default", "--timeout=90s")
        yield name
    finally:
        remove_namespace(name)


def remove_namespace(name):
    """Delete a namespace, and give its pods a second to end, so that they do not slow the next test."""
    kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")
    kubectl("delete", "pods", "--all", "--namespace", name, "--now", "--wait=false")


def kubeconfig_for(namespace, rules, path):
    """Write a kubeconfig for a new service account, whose only rights are these RBAC rules in the namespace.

    A rule is as in a Role: `{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}`. Returns the path.
    """
    name, rbac = f"account-{uuid.uuid4().hex[:8]}", "rbac.authorization.k8s.io"
    metadata = {"name": name, "namespace": namespace}
    _create(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": metadata, "rules": rules},
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", **metadata}],
        },
    )
    config = json.loads(kubectl("config", "view", "--flatten", "--output=json"))
    config["users"][0]["user"] = {"token": kubectl("create", "token", name, "--namespace", namespace).strip()}
    config["contexts"][0]["context"]["namespace"] = namespace
    Path(path).write_text(json.dumps(config))
    return path


@asynccontextmanager
async def api_server_stopped():
    """Kill the API server, and have it back and ready after the block. Pods run on meanwhile."""
    orders = _folder() / "orders"  # tests/cluster/node reads this pipe.
    orders.write_text("stop-api-server\n")
    try:
        await until(lambda: not _api_server_listens())
        yield
    finally:
        orders.write_text("start-api-server\n")
        await until(_api_server_is_ready)


def _api_server_listens():
    with socket.socket() as probe:
        return probe.connect_ex((NODE, API_PORT)) == 0


async def _api_server_is_ready():
    try:
        return await asyncio.to_thread(kubectl, "get", "--raw", "/readyz")
    except KubectlError:
        await asyncio.sleep(0.2)
        return False
