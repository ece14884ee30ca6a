"""What the providers share: a vendor SDK's client, and one streamed request through it.

Requests go through the client's `post`, as plain JSON both ways. The typed methods would walk every
message of the conversation at each step, and build a model for each event, on the event loop.
"""

import asyncio
import functools
import importlib
import inspect
import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from types import ModuleType
from typing import Any, ClassVar, Literal, Protocol
from urllib.parse import urlsplit

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import Delta, ModelRequest, ProviderError, Reply
from outpost_temporal.harness.model_names import always_reasons
from outpost_temporal.harness.providers.blocks import Json
from outpost_temporal.harness.providers.encoder import serialized
from outpost_temporal.harness.providers.failures import StreamFailed, Target

_CONNECT_TIMEOUT_S = 10
_LIFE_POLL_S = 0.25

# What the SDKs and their HTTP stack would otherwise import during the first request.
_LAZY_IMPORTS = (
    "anyio._backends._asyncio",
    "concurrent.futures.thread",
    "encodings.idna",
    "h11",
    "httpcore2",
)
_CREDENTIAL_HEADERS = ("Authorization", "X-Api-Key", "OpenAI-Organization", "OpenAI-Project")


class Reader(Protocol):
    """Builds a reply from one response's events."""

    def read(self, event: Json) -> Iterator[Delta | Tokens]: ...

    def reply(self) -> Reply | None:
        """None when the stream has not reached its end."""


class SdkProvider(ABC):
    vendor: ClassVar[str]
    _client_class: ClassVar[str]
    _path: ClassVar[str]
    _options: ClassVar[Json] = {}
    _lazy_imports: ClassVar[tuple[str, ...]] = ()

    def __init__(self, base_url: str | None, api_key_env: str | Literal[False], client: object) -> None:
        if client is not None:
            self._check_client(client, base_url)
        elif base_url is not None and not _is_http(base_url):
            raise OutpostError("configuration", "base_url must be an address like http://localhost:11434/v1.")
        self.api_key_env = api_key_env if api_key_env and client is None else None
        self._base_url = base_url
        self._given: Any = client
        self._clients: dict[str | None, Any] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def base_url(self) -> str | None:
        """Where requests go, unless that is the vendor's own API."""
        if self._given:
            return str(self._given.base_url)
        return self._base_url or os.environ.get(f"{self.vendor.upper()}_BASE_URL")

    @abstractmethod
    def _exchange(self, request: ModelRequest, origin: str) -> tuple[Json, Reader]:
        """The body to send, and the reader of its response. `origin` names the server and the model."""

    def prepare(self, model: Model) -> None:
        if model.reasoning == "none" and always_reasons(model.name):
            raise OutpostError(
                "configuration", f'{model.name} cannot switch reasoning off. Use reasoning = "low".'
            )
        for module in (self.vendor, *_LAZY_IMPORTS, *self._lazy_imports):
            importlib.import_module(module)
        _tls()

    async def stream(
        self, request: ModelRequest, api_key: str | None
    ) -> AsyncGenerator[Delta | Tokens | Reply]:
        key = self._checked(api_key)
        client = self._given or self._client(key)
        url = client.base_url
        endpoint = f"{url.scheme}://{url.netloc.decode()}{url.path.rstrip('/')}"
        origin = f"{endpoint}{self._path} {request.model.name}"
        target = Target(endpoint, request.model.name, self.api_key_env, key)
        (body, reader), heard = self._exchange(request, origin), False
        stream = await self._post(client, body, target)
        try:
            async with stream, aclosing(_with_signs_of_life(stream)) as events:
                yield Delta()
                async for event in events:
                    heard = heard or bool(event)
                    item = None
                    for item in reader.read(event):
                        yield item
                    if not isinstance(item, Delta):
                        yield Delta()
            reply = reader.reply()
        except self._sdk.APIConnectionError as error:
            raise target.disconnected(error.__cause__ or error, sent=True) from None
        except (self._sdk.APIError, StreamFailed) as error:
            raise target.interrupted(error.body) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise target.interrupted(f"an event could not be read ({error!r})") from None
        content_type = stream.response.headers.get("content-type", "")
        if not heard and "eventstream" not in content_type.replace("-", ""):
            raise target.not_a_stream(content_type)
        if reply is None:
            raise target.interrupted("the stream ended early")
        yield reply

    async def _post(self, client: Any, body: Json, target: Target) -> Any:
        import httpx2

        sdk = self._sdk
        # No read timeout: the caller has the idle limit and the deadline, and enforces them by cancelling.
        timeout = httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_S)
        options = {**self._options, "max_retries": 0, "follow_redirects": False, "timeout": timeout}
        if not self._given and target.api_key is None:
            options["headers"] = dict.fromkeys(_CREDENTIAL_HEADERS, sdk.omit)
        try:
            # Bytes are several times cheaper, but the cloud clients read the body to route the request.
            payload = {"body": body} if self._given else {"content": serialized(body)}
            events = sdk.AsyncStream[object]
            return await client.post(
                self._path, cast_to=object, stream=True, stream_cls=events, options=options, **payload
            )
        except sdk.APIStatusError as error:
            raise target.refused(error.status_code, error.body, error.response.headers) from None
        except (sdk.APIConnectionError, httpx2.TransportError) as error:
            cause = (error.__cause__ or error) if isinstance(error, sdk.APIError) else error
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise target.disconnected(cause, sent=not unsent) from None
        except Exception as error:
            # A cloud client raises whatever its own credential library does.
            raise target.unsent(error) from None

    @property
    def _sdk(self) -> ModuleType:
        return importlib.import_module(self.vendor)

    def _client(self, key: str | None) -> Any:
        # Pooled connections belong to the event loop that opened them.
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._clients = loop, {}
        if key not in self._clients:
            self._clients[key] = getattr(self._sdk, self._client_class)(
                # Without a key the SDK would look for credentials of its own. This one is never sent.
                api_key=key or "keyless",
                base_url=self._base_url,
                http_client=self._sdk.DefaultAsyncHttpxClient(verify=_tls()),
            )
        return self._clients[key]

    def _checked(self, api_key: str | None) -> str | None:
        if self.api_key_env is None:
            return None
        key = (api_key or "").strip()
        if not (key and key.isascii() and key.isprintable()):
            problem = "holds characters that no key has" if key else "is not set"
            raise ProviderError("fatal", f"{self.api_key_env} {problem}. Set it to the key, on the worker.")
        return key

    def _check_client(self, client: object, base_url: str | None) -> None:
        packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
        if self.vendor not in packages or not inspect.iscoroutinefunction(getattr(client, "post", None)):
            wanted = f"an async client such as {self.vendor}.{self._client_class}"
            raise OutpostError("configuration", f"client must be {wanted}, not {type(client).__name__}.")
        if base_url is not None:
            raise OutpostError("configuration", "Both client and base_url are given: set it on the client.")


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


@functools.cache
def _tls() -> ssl.SSLContext:
    """Made once, because loading the certificates blocks."""
    import httpx2

    return httpx2.create_ssl_context()


async def _with_signs_of_life(stream: Any) -> AsyncGenerator[Json]:
    """The stream's events, and an empty one when bytes arrive that the SDK keeps to itself.

    It drops pings and comments, which are all that a model sends while it thinks in private.
    """
    events: asyncio.Queue[Json | Exception | None] = asyncio.Queue()

    async def pump() -> None:
        try:
            async for event in stream:
                events.put_nowait(event or {})
            events.put_nowait(None)
        except Exception as error:
            events.put_nowait(error)

    pumping, received = asyncio.create_task(pump()), stream.response.num_bytes_downloaded
    try:
        while True:
            try:
                event = await _next(events)
            except TimeoutError:
                if received != (received := stream.response.num_bytes_downloaded):
                    yield {}
                continue
            if event is None:
                return
            if isinstance(event, Exception):
                raise event
            yield event
    finally:
        if pumping.cancel():
            await asyncio.gather(pumping, return_exceptions=True)


async def _next(events: asyncio.Queue[Json | Exception | None]) -> Json | Exception | None:
    """Raises `TimeoutError` after a short silence. Events arrive in bursts, so most need no timer."""
    if not events.empty():
        return events.get_nowait()
    async with asyncio.timeout(_LIFE_POLL_S):
        return await events.get()
