"""How a provider's request gets to its server: directly, or through the user's own client of the vendor's SDK.

The SDKs are not used otherwise. One takes longer to import than all the rest of a worker, and a request is only JSON
out and server-sent events back.
"""

import asyncio
import functools
import importlib
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, Protocol

import httpx2

from outpost_temporal.harness.providers.blocks import Json
from outpost_temporal.harness.providers.encoder import serialized
from outpost_temporal.harness.providers.failures import StreamFailed, Target
from outpost_temporal.harness.providers.server_events import json_or_text, server_events

# No read timeout: the caller has the idle limit and the deadline, and enforces them by cancelling.
_TIMEOUT = httpx2.Timeout(None, connect=10)
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
_DRAIN_S = 0.1
_LAZY_IMPORTS = (
    "anyio._backends._asyncio",
    "concurrent.futures.thread",
    "encodings.idna",
    "encodings.utf_16_le",
    "h11",
    "httpcore2",
)
"""What would otherwise be imported during the first request."""


class Stream(NamedTuple):
    """A response that has begun well. Its `events` raise `StreamFailed` for an error that the server sends."""

    response: httpx2.Response
    events: AsyncGenerator[Json]


class Transport(Protocol):
    @property
    def base_url(self) -> httpx2.URL: ...

    async def post(self, path: str, body: Json, headers: Mapping[str, str], target: Target) -> Stream:
        """Send one request, with no retry and no redirect. The caller closes the response."""


def warm_up() -> None:
    """Do now what would block the event loop in the first request."""
    for module in _LAZY_IMPORTS:
        importlib.import_module(module)
    _tls()


_tls = functools.cache(httpx2.create_ssl_context)


class Direct:
    """Plain HTTP, through the proxy that the environment names."""

    def __init__(self, base_url: str) -> None:
        self.base_url = httpx2.URL(base_url)
        self._pool: tuple[asyncio.AbstractEventLoop, httpx2.AsyncClient] | None = None

    async def post(self, path: str, body: Json, headers: Mapping[str, str], target: Target) -> Stream:
        root, mark, query = self.base_url.raw_path.partition(b"?")
        url = self.base_url.copy_with(raw_path=root.rstrip(b"/") + path.encode() + mark + query)
        try:
            client = self._client()
            request = client.build_request(
                "POST", url, content=serialized(body), headers=headers, timeout=_TIMEOUT
            )
            response = await client.send(request, stream=True)
        except httpx2.RequestError as error:
            raise _disconnected(target, error) from None
        except (ValueError, ImportError) as error:  # Of a header or a proxy from the environment.
            raise target.unsent(error) from None
        if not response.is_success:
            raise await _refusal(response, target)
        return Stream(response, _events(response, target))

    def _client(self) -> httpx2.AsyncClient:
        """Pooled connections belong to the event loop that opened them."""
        loop = asyncio.get_running_loop()
        if self._pool is None or self._pool[0] is not loop:
            self._pool = loop, httpx2.AsyncClient(verify=_tls(), limits=_LIMITS)
        return self._pool[1]


async def _events(response: httpx2.Response, target: Target) -> AsyncGenerator[Json]:
    chunks = response.aiter_bytes()
    try:
        async for event in server_events(chunks):
            yield event
    except httpx2.RequestError as error:
        raise target.disconnected(error, sent=True) from None
    # A connection is used again only if its response was read to the end. Not every server ends it.
    with suppress(TimeoutError, httpx2.RequestError):
        async with asyncio.timeout(_DRAIN_S):
            async for _ in chunks:
                pass


async def _refusal(response: httpx2.Response, target: Target) -> Exception:
    """The status counts, even if the body breaks off."""
    body = None
    async with aclosing(response):
        with suppress(httpx2.RequestError):
            await response.aread()
            body = json_or_text(response.text)
    return target.refused(response.status_code, body, response.headers)


class OwnClient:
    """The user's client, such as one for Bedrock or Azure, which routes and signs the request its own way.

    Requests go through its `post`, as plain JSON both ways. The typed methods would walk every message of the
    conversation at each step, and build a model for each event, on the event loop.
    """

    def __init__(self, vendor: str, client: Any) -> None:
        self._sdk = importlib.import_module(vendor)
        self._client = client
        # Otherwise OpenAI's may also offer an admin key that it found in the environment.
        self._options = {"security": {"bearer_auth": True}} if vendor == "openai" else {}

    @property
    def base_url(self) -> httpx2.URL:
        return httpx2.URL(self._client.base_url)

    async def post(self, path: str, body: Json, headers: Mapping[str, str], target: Target) -> Stream:
        """`headers` are not sent, since the client has its own."""
        sdk = self._sdk
        options = {**self._options, "max_retries": 0, "follow_redirects": False, "timeout": _TIMEOUT}
        try:
            stream = await self._client.post(
                path,
                body=body,
                cast_to=object,
                stream=True,
                stream_cls=sdk.AsyncStream[object],
                options=options,
            )
        except sdk.APIStatusError as error:
            raise target.refused(error.status_code, error.body, error.response.headers) from None
        except sdk.APIConnectionError as error:
            raise _disconnected(target, error.__cause__ or error) from None
        except httpx2.TransportError as error:
            raise _disconnected(target, error) from None
        except Exception as error:  # A cloud client raises whatever its own credential library does.
            raise target.unsent(error) from None
        return Stream(stream.response, self._events(stream, target))

    async def _events(self, stream: Any, target: Target) -> AsyncGenerator[Json]:
        try:
            async for event in stream:
                yield event
        except self._sdk.APIConnectionError as error:
            raise target.disconnected(error.__cause__ or error, sent=True) from None
        except self._sdk.APIError as error:
            raise StreamFailed(error.body) from None


def _disconnected(target: Target, cause: BaseException) -> Exception:
    unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
    return target.disconnected(cause, sent=not unsent)
