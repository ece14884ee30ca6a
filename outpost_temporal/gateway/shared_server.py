"""The fleet's gateway, for sandboxes that are on no worker's machine. It keeps nothing that a restart would lose."""

import asyncio
import base64
import binascii
import functools
import re
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

from outpost_temporal.domain.counters import GATEWAY_REFUSALS, count
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.gateway.counts import MetricsPage
from outpost_temporal.gateway.doors import OpenDoor
from outpost_temporal.gateway.exchange import Exchange, Refused, serve
from outpost_temporal.gateway.models import Models
from outpost_temporal.gateway.records import Grant, Handover, Refusal, grant_in, hash_of
from outpost_temporal.gateway.server import DRAIN_S, MAX_CONNECTIONS
from outpost_temporal.gateway.shared_records import SharedDoor, SharedRecords
from outpost_temporal.gateway.spend import SpendRecord
from outpost_temporal.store.store import Store

Keys = Mapping[tuple[str, str | None], str | None]
"""By upstream and by the name of its variable, each key that the config sends there."""

_HELLO = re.compile(r"/hello/([a-z0-9-]{1,100})/info/refs(\?.*)?")
_TIDY_S = 30
_TEXT = [(b"content-type", b"text/plain")]


class _StoredGrants:
    def __init__(self, store: Store, keys: Keys, network: Handover) -> None:
        self._store = store
        self._keys = keys
        self._network = network

    async def grant(self, name: str) -> Grant | None:
        dispatch, _, turn = name.partition(".")
        return await SharedRecords(self._store, dispatch).grant(int(turn))

    def record(self, name: str, grant: Grant) -> SpendRecord:
        dispatch, _, turn = name.partition(".")
        return SharedRecords(self._store, dispatch).spend(int(turn))

    async def handover(self, name: str, grant: Grant) -> Handover:
        """A key goes only where this gateway's own config sends it, whatever the store says."""
        if (wanted := (grant.upstream, grant.key_variable)) not in self._keys:
            problem = "Its config has no agent with this one's base_url and key. Give it the workers' config."
            raise Refused(503, problem, "api_error")
        return self._network.model_copy(update={"key": self._keys[wanted]})


class SharedGateway:
    def __init__(self, store: Store, keys: Keys, network: Handover) -> None:
        """`network` has the proxies and the certificates to use."""
        self._store = store
        self._network = network
        self._grants = _StoredGrants(store, keys, network)
        self._models = Models(self._grants)
        self._doors: dict[str, OpenDoor] = {}
        self._instance = uuid.uuid4().hex
        self._connections: Counter[str] = Counter()
        self._requests = 0
        self._is_draining = False

    @asynccontextmanager
    async def listening(self, host: str, port: int, metrics_port: int | None = None) -> AsyncIterator[None]:
        """Serve `port`, and the probe's after it. On leaving, let the models' replies in flight end.

        The metrics have a port of their own, since every sandbox can reach the first.
        """
        listeners = [(port, self._serve_client), (port + 1, self._serve_probe)]
        if metrics_port:
            listeners.append((metrics_port, MetricsPage().accept))
        async with AsyncExitStack() as stack:
            for each, accept in listeners:
                try:
                    stack.enter_context(closing(await asyncio.start_server(accept, host, each, backlog=1024)))
                except OSError as error:
                    problem = f"The gateway cannot listen at {host}, port {each}: {error.strerror}."
                    flag = "--metrics-port" if each == metrics_port else "--port"
                    raise OutpostError("configuration", f"{problem} Give another --host or {flag}.") from None
            stack.callback(asyncio.create_task(self._keep_tidy()).cancel)
            yield
        self._is_draining, give_up_at = True, time.monotonic() + DRAIN_S
        while self._requests and time.monotonic() < give_up_at:
            await asyncio.sleep(0.1)

    async def _keep_tidy(self) -> None:
        """Forget the turns and the doors that have ended."""
        while True:
            await asyncio.sleep(_TIDY_S)
            with suppress(Retry):
                for name in self._models.names():
                    if await self._grants.grant(name) is None:
                        self._models.forget(name)
                for name in list(self._doors):
                    await self._read_door(name)

    async def _serve_probe(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """It needs no store, since any failure here would pass for a blocked port."""
        await serve(reader, writer, functools.partial(self._greet, reads_door=False))

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._connections[peer := writer.get_extra_info("peername")[0]] >= MAX_CONNECTIONS:
            return writer.close()
        self._connections[peer] += 1
        try:
            await serve(reader, writer, self._handle)
        finally:
            self._connections -= Counter([peer])

    async def _handle(self, exchange: Exchange) -> None:
        try:
            if self._is_draining:  # Its client connects again, and so to the next gateway.
                await exchange.respond(503, [(b"connection", b"close"), (b"retry-after", b"1")], b"")
            elif not exchange.target.startswith("/"):
                await self._proxy(exchange)
            elif exchange.method == "GET":
                await self._greet(exchange)
            else:
                await self._ask_model(exchange)
        except Retry:
            count(GATEWAY_REFUSALS, "unavailable")
            await exchange.respond(503, _TEXT, b"Outpost's gateway cannot reach its store.\n")

    async def _ask_model(self, exchange: Exchange) -> None:
        self._requests += 1
        try:
            await self._models.handle(exchange, None)
        finally:
            self._requests -= 1

    async def _greet(self, exchange: Exchange, *, reads_door: bool = True) -> None:
        """Answer a health check, or a sandbox's `git ls-remote`, which comes after each change of its door."""
        if hello := _HELLO.fullmatch(exchange.target):
            if reads_door:
                await self._read_door(hello[1])
            await exchange.respond(200, _TEXT, f"{'1' * 40}\trefs/heads/{self._instance}\n".encode())
        else:
            await exchange.respond(200 if exchange.target == "/healthz" else 404, _TEXT, b"")

    async def _read_door(self, name: str) -> SharedDoor | None:
        """Also put it in force, for what is passing through it."""
        door = await SharedRecords(self._store, name).door()
        if name in self._doors and door:
            self._doors[name].update(door.hosts)
        elif name in self._doors:
            self._doors.pop(name).cut()
        return door

    async def _proxy(self, exchange: Exchange) -> None:
        password = _proxy_password(exchange)
        name = (grant_in(password) or "").partition(".")[0]
        door = await self._read_door(name) if name else None
        if door is None or door.password_hash != hash_of(password):
            count(GATEWAY_REFUSALS, "token")
            challenge = (b"proxy-authenticate", b'Basic realm="outpost"')
            await exchange.respond(407, [*_TEXT, challenge], b"Use the proxy's address as it was given.\n")
            return
        if name not in self._doors:
            self._doors[name] = self._open_door(name, door)
        await self._doors[name].proxy(exchange)

    def _open_door(self, name: str, door: SharedDoor) -> OpenDoor:
        log = SharedRecords(self._store, name).refusals()

        async def network() -> Handover:
            return self._network

        async def record(refusal: Refusal) -> None:
            log.add(refusal.model_dump_json())
            await log.flush()

        return OpenDoor(door.hosts, network, record)


def _proxy_password(exchange: Exchange) -> str:
    with suppress(binascii.Error, ValueError):
        credentials = base64.b64decode(exchange.header(b"proxy-authorization").partition(" ")[2])
        return credentials.decode().partition(":")[2]
    return ""
