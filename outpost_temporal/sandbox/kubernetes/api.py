"""Calling a cluster's API server. The official client finds the server and the credentials."""

import asyncio
import functools
import json
import os
import ssl
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.text import line

if TYPE_CHECKING:
    import aiohttp

Json = dict[str, Any]
"""An object of the API. It stays JSON, so that `pod` can hold fields that are newer than the client."""

_TIMEOUT_S = 20
_CREDENTIALS_S = 60
"""How long credentials are used before they are loaded again. Most expire."""


class Refusal(Retry):
    """The API server's answer that it will not do something. Unless the caller knows better, that may change."""

    def __init__(self, status: int, reason: str) -> None:
        remedy = (
            " Grant the worker the Role in deploy/kubernetes."
            if "cannot " in reason and status == 403
            else ""
        )
        super().__init__(f"Kubernetes answered {status}: {line(reason, 1500).rstrip('.')}.{remedy}")
        self.status, self.reason = status, reason


class _Access(NamedTuple):
    host: str
    options: Json
    """For each request of `aiohttp`."""
    loaded_at: float


_accesses: dict[tuple[str | None, str | None], _Access] = {}


@functools.cache
def _import_client() -> None:
    try:
        import_module("kubernetes.aio.config")
    except ModuleNotFoundError:
        raise OutpostError(
            "configuration", "The kubernetes sandbox needs an extra. Install outpost-temporal[kubernetes]."
        ) from None


async def _access(context: str | None) -> _Access:
    key = os.environ.get("KUBECONFIG"), context
    if key not in _accesses or time.monotonic() - _accesses[key].loaded_at > _CREDENTIALS_S:
        await asyncio.to_thread(_import_client)
        _accesses[key] = await _load(*key)
    return _accesses[key]


async def _load(kubeconfig: str | None, context: str | None) -> _Access:
    """In the order of `kubectl`: KUBECONFIG, the user's own file, and then the pod's service account."""
    client, config = import_module("kubernetes.aio.client"), import_module("kubernetes.aio.config")

    configuration, file = client.Configuration(), kubeconfig or os.path.expanduser("~/.kube/config")
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (kubeconfig or context or os.path.exists(file)):
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(file, context, configuration, persist_config=False)
        tls: ssl.SSLContext = client.rest.RESTClientObject(configuration).ssl_context
    except Exception as error:
        raise Retry(
            f"The worker has no access to a cluster: {line(str(error), 300)} Set KUBECONFIG, or run it in a pod."
        ) from None
    credentials = (await configuration.auth_settings()).values()
    options = {
        "headers": {each["key"]: each["value"].strip() for each in credentials},
        "ssl": tls,
        "server_hostname": configuration.tls_server_name,
        "proxy": configuration.proxy,
    }
    return _Access(configuration.host.rstrip("/"), options, time.monotonic())


@contextmanager
def _reaching(host: str) -> Iterator[None]:
    import aiohttp

    try:
        yield
    except aiohttp.WSServerHandshakeError as error:
        denied = "the worker cannot open pods/exec"
        raise Refusal(error.status, denied if error.status == 403 else "the pod takes no command") from None
    except (aiohttp.ClientError, OSError) as error:
        cause = line(str(error), 300) or "it timed out"
        raise Retry(f"The Kubernetes API server at {host} does not answer: {cause}.") from None


class Api:
    """One namespace of a cluster. Outages raise `Retry`."""

    def __init__(self, context: str | None, namespace: str) -> None:
        self._context = context
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self.policies = f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"

    async def call(self, method: str, path: str, body: Json | None = None, unless: int | None = None) -> Json:
        """The answer, which is empty if it has the status `unless`. Any other error raises `Refusal`."""
        access = await _access(self._context)
        async with _session() as session:
            with _reaching(access.host):
                async with asyncio.timeout(_TIMEOUT_S):
                    response = await session.request(method, access.host + path, json=body, **access.options)
                    text = await response.text()
        if response.status == unless:
            return {}
        answer: Json = json.loads(text) if response.content_type == "application/json" else {"message": text}
        if not response.ok:
            raise Refusal(response.status, answer.get("message", ""))
        return answer

    @asynccontextmanager
    async def exec(
        self, pod: str, container: str, command: Sequence[str]
    ) -> AsyncIterator["aiohttp.ClientWebSocketResponse[bool]"]:
        """A command's streams. The first byte of each message says which: 0 is stdin, and 1 is stdout."""
        access = await _access(self._context)
        query = [("container", container), ("stdin", "true"), ("stdout", "true")]
        query += [("command", word) for word in command]
        async with _session() as session:
            with _reaching(access.host):
                async with asyncio.timeout(_TIMEOUT_S):
                    socket = await session.ws_connect(
                        f"{access.host}{self.pods}/{pod}/exec",
                        params=query,
                        protocols=["v4.channel.k8s.io"],
                        heartbeat=_TIMEOUT_S,
                        **access.options,
                    )
                async with socket:
                    yield socket


def _session() -> "aiohttp.ClientSession":
    import aiohttp

    return aiohttp.ClientSession(trust_env=True, timeout=aiohttp.ClientTimeout())
