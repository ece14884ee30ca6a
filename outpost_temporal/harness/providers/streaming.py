"""What the providers share: their settings, and reading one streamed reply."""

import asyncio
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol
from urllib.parse import urlsplit

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import Delta, ModelRequest, ProviderError, Reply
from outpost_temporal.harness.model_names import always_reasons
from outpost_temporal.harness.providers.blocks import Json
from outpost_temporal.harness.providers.failures import StreamFailed, Target

if TYPE_CHECKING:
    from outpost_temporal.harness.providers.transport import Stream, Transport

_LIFE_POLL_S = 0.25
_HEADERS = {
    "accept": "application/json",
    "content-type": "application/json",
    "user-agent": "outpost-temporal",
}
_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "openai-organization", "openai-project")


class Reader(Protocol):
    """Builds a reply from one response's events."""

    def read(self, event: Json) -> Iterator[Delta | Tokens]: ...

    def reply(self) -> Reply | None:
        """None when the stream has not reached its end."""


class StreamingProvider(ABC):
    vendor: ClassVar[str]
    _client_class: ClassVar[str]
    _path: ClassVar[str]
    _vendors_url: ClassVar[str]

    def __init__(self, base_url: str | None, api_key_env: str | Literal[False], client: object) -> None:
        if client is not None:
            self._check_client(client, base_url)
        elif base_url is not None and not _is_http(base_url):
            raise OutpostError("configuration", "base_url must be an address like http://localhost:11434/v1.")
        self.api_key_env = api_key_env if api_key_env and client is None else None
        self._base_url = base_url
        self._given: Any = client

    @property
    def base_url(self) -> str | None:
        """Where requests go, unless that is the vendor's own API."""
        if self._given:
            return str(self._given.base_url)
        return self._base_url or os.environ.get(f"{self.vendor.upper()}_BASE_URL")

    @abstractmethod
    def _exchange(self, request: ModelRequest, origin: str) -> tuple[Json, Reader]:
        """The body to send, and the reader of its response. `origin` names the server and the model."""

    @abstractmethod
    def _vendors_headers(self) -> dict[str, str]:
        """Those that the vendor's own SDK would send beside the key, by their names in lower case."""

    def prepare(self, model: Model) -> None:
        from outpost_temporal.harness.providers.transport import warm_up

        if model.reasoning == "none" and always_reasons(model.name):
            raise OutpostError(
                "configuration", f'{model.name} cannot switch reasoning off. Use reasoning = "low".'
            )
        warm_up()

    async def stream(
        self, request: ModelRequest, api_key: str | None
    ) -> AsyncGenerator[Delta | Tokens | Reply]:
        key, url = self._checked(api_key), self._transport.base_url
        endpoint = f"{url.scheme}://{url.netloc.decode()}{url.path.rstrip('/')}"
        origin = f"{endpoint}{self._path} {request.model.name}"
        target = Target(endpoint, request.model.name, self.api_key_env, key)
        (body, reader), heard = self._exchange(request, origin), False
        stream = await self._transport.post(self._path, body, self._headers(key), target)
        try:
            async with aclosing(stream.response), aclosing(_with_signs_of_life(stream)) as events:
                yield Delta()
                async for event in events:
                    heard = heard or bool(event)
                    item = None
                    for item in reader.read(event):
                        yield item
                    if not isinstance(item, Delta):
                        yield Delta()
            reply = reader.reply()
        except StreamFailed as error:
            raise target.interrupted(error.body) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise target.interrupted(f"an event could not be read ({error!r})") from None
        content_type = stream.response.headers.get("content-type", "")
        if not heard and "eventstream" not in content_type.replace("-", ""):
            raise target.not_a_stream(content_type)
        if reply is None:
            raise target.interrupted("the stream ended early")
        yield reply

    @cached_property
    def _transport(self) -> "Transport":
        """Made at the first request, so that a client, which sends none, never imports the HTTP stack."""
        from outpost_temporal.harness.providers.transport import Direct, OwnClient

        return (
            OwnClient(self.vendor, self._given) if self._given else Direct(self.base_url or self._vendors_url)
        )

    def _headers(self, key: str | None) -> dict[str, str]:
        """With those of the variable that the vendor's SDK reads too, which has a `name: value` on each line."""
        lines = os.environ.get(f"{self.vendor.upper()}_CUSTOM_HEADERS", "").split("\n")
        pairs = (line.split(":", 1) for line in lines if ":" in line)
        custom = {name.strip().lower(): value.strip() for name, value in pairs}
        headers = _HEADERS | {"authorization": f"Bearer {key}"} | self._vendors_headers() | custom
        return {name: value for name, value in headers.items() if key or name not in _CREDENTIAL_HEADERS}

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


async def _with_signs_of_life(stream: "Stream") -> AsyncGenerator[Json]:
    """The stream's events, and an empty one when bytes arrive that make no event.

    Pings and comments are all that a model sends while it thinks in private.
    """
    events: asyncio.Queue[Json | Exception | None] = asyncio.Queue()

    async def pump() -> None:
        try:
            async for event in stream.events:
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
