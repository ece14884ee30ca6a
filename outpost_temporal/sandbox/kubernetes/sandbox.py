"""The sandbox that is a pod."""

import asyncio
import re
import shlex
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from outpost_temporal.domain.egress import HostList
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.values import Input, Name, Seconds
from outpost_temporal.domain.waits import on_stall
from outpost_temporal.sandbox.capabilities import gateway_address
from outpost_temporal.sandbox.kubernetes import manifests, status
from outpost_temporal.sandbox.kubernetes.api import Api, Json, Refusal
from outpost_temporal.sandbox.kubernetes.channel import SERVER, Channel
from outpost_temporal.sandbox.kubernetes.manifests import AGENT, FILES, ROOT, pod_name
from outpost_temporal.sandbox.protocol import SandboxGone, Site

_USUAL_START_S = 15
_FINAL_REFUSALS = (400, 401, 403, 404, 422)
# A quota frees up, a new namespace soon gets its service account, and a pod that has just started soon takes commands.
_PASSING = re.compile(
    'exceeded quota|status unknown for quota|serviceaccount "default" not found|takes no command'
)
_RIGHTS = [("", "pods", "", verb) for verb in ("create", "get", "delete")]
_RIGHTS += [("", "pods", "exec", verb) for verb in ("get", "create")]
_RIGHTS_FOR_EGRESS = [("networking.k8s.io", "networkpolicies", "", verb) for verb in ("create", "delete")]

# Run twice, `setsid` forks. With `&` instead, the process would inherit an ignored SIGINT.
_DETACH = """cd /
if command -v setsid; then setsid setsid "$@"; else "$@" & fi </dev/null >/dev/null 2>&1 && echo started"""

_channels: dict[tuple[Path, str], Channel] = {}


class KubernetesSandbox(Input):
    """A pod for each dispatch, which shares no disk with the worker. The image needs `sh`, git, tar and coreutils."""

    kind: Literal["kubernetes"] = "kubernetes"
    image: Name
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] = "default"
    context: Name | None = None
    """Of the kubeconfig. By default its current one."""
    memory: Annotated[str, Field(pattern=r"^[1-9][0-9]*([kmgKMG]|[KMG]i)$")] = "4g"
    cpus: Annotated[float, Field(ge=0.01, allow_inf_nan=False, strict=True)] | None = None
    pull_timeout_s: Seconds = 60
    """For how long a pull may keep failing. One that is only slow has no limit."""
    gateway: Annotated[str, Field(pattern=r"^([A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\]):[1-9][0-9]{0,4}$")] | None = (
        None
    )
    """`HOST:PORT`, at which pods reach `outpost-temporal gateway`."""
    egress: HostList | None = added(None)
    """With a list, the pod reaches only the model and these hosts, through the gateway."""
    setup_egress: HostList | None = added(None)
    """Further hosts that it reaches while `setup` runs."""
    pod: Mapping[str, JsonValue] = Field(default_factory=dict)
    """Fields to merge into the pod's spec, and under `metadata` its labels and annotations."""

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if self.egress is None and self.setup_egress is not None:
            raise ValueError("setup_egress widens egress; give that too, if only as []")
        if self.egress is not None and self.gateway is None:
            raise ValueError("egress leaves a pod only the gateway; give its address as gateway")
        if self.gateway and int(self.gateway.rpartition(":")[2]) > 65534:
            raise ValueError("the gateway's port must be under 65535")
        return self

    @property
    def isolated(self) -> bool:
        return True

    @property
    def live_input(self) -> bool:
        return True

    @property
    def service(self) -> str:
        return f"kubernetes {'/'.join(filter(None, (self.context, self.namespace)))}"

    @property
    def description(self) -> str:
        return f"image {self.image}"

    @property
    def _api(self) -> Api:
        return Api(self.context, self.namespace)

    def root(self, site: Site) -> PurePosixPath:
        return ROOT

    async def check_service(self) -> str:
        version, lacking = (await self._api.call("GET", "/version"))["gitVersion"], []
        for group, resource, part, verb in [*_RIGHTS, *(() if self.egress is None else _RIGHTS_FOR_EGRESS)]:
            wish = {"namespace": self.namespace, "group": group, "resource": resource, "subresource": part}
            review = {"spec": {"resourceAttributes": wish | {"verb": verb}}}
            answer = await self._api.call(
                "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review
            )
            lacking += [] if answer["status"]["allowed"] else [f"{verb} {resource}/{part}".rstrip("/")]
        if lacking:
            raise OutpostError(
                "configuration",
                f"In namespace {self.namespace}, the worker may not {', '.join(lacking)}. "
                "Grant it the Role in deploy/kubernetes.",
            )
        return f"{version}, with all the rights that it needs"

    async def open(self, site: Site) -> None:
        """Find the dispatch's pod, or make it. While that takes longer than usual, the status says why."""
        try:
            await self._wait_until_running(site)
            await self.execute(site, f"cd {ROOT} && mkdir -p workspace home output", b"")
        except Refusal as refusal:
            if refusal.status in _FINAL_REFUSALS and not _PASSING.search(refusal.reason):
                raise OutpostError("sandbox", f"The pod could not be opened. {refusal}") from None
            raise

    async def _wait_until_running(self, site: Site) -> None:
        began, failing_since = time.monotonic(), None
        try:
            while not status.is_running(pod := await self._find_or_create(site)):
                delay, waited_s = status.delay(pod), time.monotonic() - began
                is_pulling = bool(pod.get("spec", {}).get("nodeName") and delay)
                failing_since = (failing_since or time.monotonic()) if is_pulling else None
                overdue = bool(failing_since and time.monotonic() - failing_since > self.pull_timeout_s)
                if fault := status.fault(pod, pulled_long_enough=overdue):
                    raise OutpostError("sandbox", fault)
                if delay or waited_s > _USUAL_START_S:
                    slow = f"Pod {pod_name(site.name)} is still starting. `kubectl describe` shows what it waits for."
                    on_stall.get()(delay or slow)
                await asyncio.sleep(min(2, 0.1 + waited_s / 10))
        finally:
            on_stall.get()(None)

    async def _find_or_create(self, site: Site) -> Json:
        if not status.ending(pod := await self._pod(site)):
            return pod
        if pod:
            await self.close(site)
        return await self._api.call(
            "POST", f"{self._api.pods}?fieldValidation=Strict", await self._manifest(site)
        )

    async def _manifest(self, site: Site) -> Json:
        memory = re.sub("[kmgKMG]$", lambda unit: f"{unit[0].upper()}i", self.memory)
        limits = {"memory": memory} | ({"cpu": f"{round(self.cpus * 1000)}m"} if self.cpus else {})
        manifest, gateway = manifests.pod(site.name, self.image, limits, self.pod), gateway_address(self)
        if self.egress is not None and gateway and (address := await self._gateway_ip()) != gateway.host:
            alias = {"ip": address, "hostnames": [gateway.host]}  # The pod will have no DNS.
            manifest["spec"]["hostAliases"] = [alias, *manifest["spec"].get("hostAliases", [])]
        return manifest

    async def _gateway_ip(self) -> str:
        gateway = gateway_address(self)
        assert gateway is not None
        try:
            found = await asyncio.get_running_loop().getaddrinfo(gateway.host, None, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            raise Retry(
                f"The worker cannot look up the gateway, {gateway.host}: {error.strerror}. Give its IP address."
            ) from None
        return str(found[0][4][0])

    async def _pod(self, site: Site) -> Json:
        return await self._api.call("GET", f"{self._api.pods}/{pod_name(site.name)}", unless=404)

    async def image_id(self, site: Site) -> str:
        if ending := status.ending(pod := await self._pod(site)):
            raise SandboxGone(f"Pod {pod_name(site.name)} {ending}.")
        containers = pod["status"].get("containerStatuses", [])
        if found := [each["imageID"] for each in containers if each["name"] == AGENT and each.get("imageID")]:
            return str(found[0])
        raise Retry(f"Pod {pod_name(site.name)} does not report its image yet.")

    async def allow_port(self, site: Site, port: int, *, allowed: bool) -> None:
        if ending := status.ending(pod := await self._pod(site)):
            raise SandboxGone(f"Pod {pod_name(site.name)} {ending}.")
        api = self._api
        try:
            if allowed:
                await api.call(
                    "POST", api.policies, manifests.policy(pod, await self._gateway_ip(), port), unless=409
                )
            else:
                await api.call("DELETE", f"{api.policies}/{manifests.policy_name(pod, port)}", unless=404)
        except Refusal as refusal:
            if refusal.status == 403:
                raise OutpostError("sandbox", f"egress cannot be put in force. {refusal}") from None
            raise

    async def spawn(self, site: Site, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        if odd := [name for name in environment if not (name.isascii() and name.isidentifier())]:
            raise OutpostError("sandbox", f"A shell cannot set the variable {odd[0]!r}. Rename it.")
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in environment.items())
        printed = await self._run(site, AGENT, f"{exports}set -- {shlex.join(arguments)}\n{_DETACH}", b"")
        if not printed.endswith(b"started\n"):
            raise Retry(f"Pod {pod_name(site.name)} cannot start a process. It may be at one of its limits.")

    async def execute(self, site: Site, script: str, input: bytes) -> bytes:
        return await self._run(site, FILES, script, input)

    async def _run(self, site: Site, container: str, script: str, input: bytes) -> bytes:
        key, name = (site.root, container), pod_name(site.name)
        if key not in _channels:
            _channels[key] = Channel(
                lambda: self._api.exec(name, container, ["sh", "-c", SERVER]),
                lambda: _channels.pop(key, None),
            )
        try:
            return await _channels[key].run(script, input)
        except Retry:
            if ending := status.ending(pod := await self._pod(site)):
                raise SandboxGone(f"Pod {name} {ending}.") from None
            if delay := status.delay(pod):
                raise Retry(delay) from None
            raise

    async def close(self, site: Site) -> None:
        for container in (AGENT, FILES):
            if channel := _channels.pop((site.root, container), None):
                await channel.close()
        # With no grace, the name is free at once, even if the pod's node is away.
        await self._api.call(
            "DELETE", f"{self._api.pods}/{pod_name(site.name)}?gracePeriodSeconds=0", unless=404
        )
