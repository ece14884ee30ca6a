"""What a pod's status means for its dispatch."""

from collections.abc import Iterator

from outpost_temporal.domain.text import line
from outpost_temporal.sandbox.kubernetes.api import Json

_PULLING = ("ErrImagePull", "ImagePullBackOff")
_NEVER_PULLED = ("InvalidImageName", "ErrImageNeverPull")
_NOT_STARTED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError", "CrashLoopBackOff")


def ending(pod: Json) -> str | None:
    """How the pod has come to an end, if it has. An empty one is a pod that does not exist."""
    if not pod or pod["metadata"].get("deletionTimestamp"):
        return "was deleted"
    status = pod.get("status", {})
    if status.get("phase") in ("Failed", "Succeeded"):
        return f"has ended ({_said(status) or status['phase']})"
    return None


def is_running(pod: Json) -> bool:
    containers = pod.get("status", {}).get("containerStatuses", [])
    return bool(containers) and all("running" in container["state"] for container in containers)


def delay(pod: Json) -> str | None:
    """Why it is not running, unless that is only the usual time that a start takes."""
    name = pod["metadata"]["name"]
    for condition in pod.get("status", {}).get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return f"Pod {name} cannot be scheduled yet: {_said(condition)}"
    return next((f"Pod {name} is not running: {_said(waiting)}" for _, waiting in _troubles(pod)), None)


def fault(pod: Json, *, pulled_long_enough: bool) -> str | None:
    """Why it will not start, with the remedy. A registry may be away for a moment, so a pull gets some time."""
    for container, waiting in _troubles(pod):
        if waiting["reason"] in _NEVER_PULLED or (waiting["reason"] in _PULLING and pulled_long_enough):
            remedy = "Check its name, and imagePullSecrets in `pod`."
            return f"Image {container['image']} could not be pulled: {_said(waiting)}. {remedy}"
        if waiting["reason"] in _NOT_STARTED:
            cause = _said(container.get("lastState", {}).get("terminated", {})) or _said(waiting)
            return f"Container {container['name']} did not start: {cause}. Check `pod`, and that the image has `sh`."
    return None


def _troubles(pod: Json) -> Iterator[tuple[Json, Json]]:
    """The containers that wait for more than their creation, each with its reason."""
    status = pod.get("status", {})
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        waiting = container["state"].get("waiting", {})
        if waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing"):
            yield container, waiting


def _said(state: Json) -> str:
    return line(": ".join(filter(None, (state.get("reason"), state.get("message")))), 1000).rstrip(".")
