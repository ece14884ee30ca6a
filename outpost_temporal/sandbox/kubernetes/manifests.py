"""The objects that a dispatch gets in the cluster: a pod, and with `egress` its NetworkPolicies."""

import ipaddress
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from outpost_temporal.sandbox.kubernetes.api import Json

ROOT = PurePosixPath("/outpost")
AGENT, FILES = "agent", "files"
"""The pod's containers. The worker reaches the folders through the second, where no process of the agent's runs."""

_NAME_LABEL, _DISPATCH_LABEL = "app.kubernetes.io/name", "outpost.dispatch"
_USER = 1000
_READ_ONLY = ("control", "objects")
# With a volume of its own for `output`, a process's end can be recorded when the workspace is full.
_OWN_VOLUMES = ("output", *_READ_ONLY)
# As process 1, a shell that waits also reaps the orphans.
_IDLE = ["sh", "-c", "while :; do sleep 86400 & wait; done"]


def pod_name(site: str) -> str:
    return f"outpost-{site}"


def pod(site: str, image: str, limits: Mapping[str, str], overrides: Mapping[str, Any]) -> Json:
    """It meets the restricted Pod Security standard, and has no credentials for the cluster."""
    agent = _container(AGENT, image, read_only=True) | {
        "env": [{"name": "HOME", "value": str(ROOT / "home")}],
        "resources": {"limits": dict(limits)},
    }
    files = _container(FILES, image, read_only=False) | {
        "resources": {"requests": {"memory": "16Mi", "cpu": "10m"}, "limits": {"memory": "512Mi", "cpu": "1"}}
    }
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [agent, files],
        "volumes": [{"name": name, "emptyDir": {}} for name in ("outpost", *_OWN_VOLUMES)],
    }
    own = {"name": pod_name(site), "labels": {_NAME_LABEL: "outpost-sandbox", _DISPATCH_LABEL: site}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": merged(overrides.get("metadata", {}), own),
        "spec": merged(spec, {key: value for key, value in overrides.items() if key != "metadata"}),
    }


def _container(name: str, image: str, *, read_only: bool) -> Json:
    mounts = [
        {"name": each, "mountPath": str(ROOT / each), "readOnly": read_only and each in _READ_ONLY}
        for each in _OWN_VOLUMES
    ]
    return {
        "name": name,
        "image": image,
        "command": _IDLE,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "outpost", "mountPath": str(ROOT)}, *mounts],
    }


def merged(base: Any, changes: Any) -> Any:
    """Tables are merged key by key, and lists of named things by name. Any other value is replaced."""
    if isinstance(base, Mapping) and isinstance(changes, Mapping):
        return {**base, **{key: merged(base.get(key), value) for key, value in changes.items()}}
    if _is_named(base) and _is_named(changes):
        known = {item["name"] for item in base}
        by_name = {item["name"]: item for item in changes}
        kept = [merged(item, by_name.get(item["name"], {})) for item in base]
        return [*kept, *(item for item in changes if item["name"] not in known)]
    return changes


def _is_named(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(item, Mapping) and "name" in item for item in items)


def policy_name(owner: Json, port: int) -> str:
    """A pod that replaces another has the same name, and must not count on a policy that is about to be collected."""
    return f"{owner['metadata']['name']}-{owner['metadata']['uid'][:8]}-{port}"


def policy(owner: Json, address: str, port: int) -> Json:
    """Lets the pod `owner` reach this port of the gateway, and nothing else, not even DNS. It goes with the pod."""
    metadata = owner["metadata"]
    # A Service's address has been replaced by a pod's before a policy is applied, so the gateway is named both ways.
    gateway = [
        {"namespaceSelector": {}, "podSelector": {"matchLabels": {_NAME_LABEL: "outpost-gateway"}}},
        {"ipBlock": {"cidr": str(ipaddress.ip_network(address))}},
    ]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {
            "name": policy_name(owner, port),
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
            ],
        },
        "spec": {
            "podSelector": {"matchLabels": {_DISPATCH_LABEL: metadata["labels"][_DISPATCH_LABEL]}},
            "policyTypes": ["Ingress", "Egress"],
            "egress": [{"to": gateway, "ports": [{"protocol": "TCP", "port": port}]}],
        },
    }
