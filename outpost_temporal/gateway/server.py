"""The gateway's process: its listeners, what workers hand it, and when it ends."""

import asyncio
import errno
import functools
import os
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from outpost_temporal.domain.counters import GATEWAY_RESTARTS, count
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.files import write_atomically
from outpost_temporal.gateway.counts import CountsFile
from outpost_temporal.gateway.doors import OpenDoor
from outpost_temporal.gateway.exchange import Exchange, Refused, serve
from outpost_temporal.gateway.models import Models
from outpost_temporal.gateway.records import Door, Folder, Grant, Handover, Hello, Refusal, own_version
from outpost_temporal.gateway.sockets import short_path
from outpost_temporal.gateway.spend import SpendFile, SpendRecord

IDLE_S = 10
"""How long it stays with nothing to serve."""
DRAIN_S = 600
"""How long it gives the requests in flight, once a newer gateway is to replace it."""
MAX_CONNECTIONS = 256
"""At one door. The port on loopback, which all the host's dispatches share, takes eight times as many."""
_HANDOVER_WAIT_S = 5
_MAX_MESSAGE_BYTES = 8 * 2**20

Accept = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Gateway:
    """Only one may run for a folder, so the caller holds the folder's lock from `listen` until `close`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._models = Models(self)
        self._handovers: dict[str, Handover] = {}
        self._doors: dict[str, OpenDoor] = {}
        self._listeners: dict[str, set[asyncio.StreamWriter]] = {}
        """For each door, the workers to tell of each refusal."""
        self._servers: dict[str, asyncio.Server] = {}
        self._opening = asyncio.Lock()
        self._workers: set[asyncio.StreamWriter] = set()
        self._connections: Counter[str | None] = Counter()
        self._exchanges = 0
        self._needed_until = time.monotonic() + IDLE_S
        self._replaced = asyncio.Event()

    async def listen(self) -> None:
        self._counts = CountsFile(self._folder)
        if self._folder.socket.exists():  # A gateway that ends in order removes it.
            count(GATEWAY_RESTARTS)
            self._counts.save()
        port = await self._listen_on_loopback()
        self._hello = Hello(version=own_version(), instance=uuid.uuid4().hex, pid=os.getpid(), port=port)
        for name in self._folder.names(Door):
            await self._open_door(name)
        self._servers["/workers"] = await _listen_at(
            self._folder.socket, self._serve_worker, _MAX_MESSAGE_BYTES
        )

    async def run(self) -> None:
        """Return when it is idle, when a newer version is to replace it, or when its folder is gone."""
        while time.monotonic() < self._needed_until and self._folder.socket.exists():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._replaced.wait(), 1)
                return
            self._forget_the_ended()
            self._counts.save()
            # With no worker, a dispatch's processes go on for `orphan_s`.
            stay_s = IDLE_S + max((handover.orphan_s for handover in self._handovers.values()), default=0)
            latest = time.monotonic() + stay_s
            self._needed_until = (
                latest if self._workers or self._exchanges else min(latest, self._needed_until)
            )

    def close(self) -> None:
        """Stop listening, and send the workers away to find the next gateway."""
        self._replaced.set()
        self._counts.save()
        self._folder.socket.unlink(missing_ok=True)
        for server in self._servers.values():
            server.close()
        for worker in self._workers:
            worker.close()

    async def drain(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_S):
                while self._exchanges:
                    await asyncio.sleep(0.1)

    async def _listen_on_loopback(self) -> int:
        """On the same port as the gateway before, if that is free, since running CLIs know only that."""
        note, accept = self._folder.path / "port", functools.partial(self._serve_client, None)
        try:
            port = int(note.read_text()) if note.exists() else 0
            server = await asyncio.start_server(accept, "127.0.0.1", port, backlog=1024)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            server = await asyncio.start_server(accept, "127.0.0.1", 0, backlog=1024)
        self._servers["/loopback"], port = server, int(server.sockets[0].getsockname()[1])
        write_atomically(note, str(port).encode(), durable=True)
        return port

    async def _open_door(self, name: str) -> None:
        """Listen at the door, if there is one of this name, and put its current list in force."""
        async with self._opening:
            if (door := self._folder.read(Door, name)) is None:
                return
            if name not in self._doors:
                recorded = door.refusals.read_bytes().count(b"\n") if door.refusals.exists() else 0
                record = functools.partial(self._record_refusal, name, door)
                self._doors[name] = OpenDoor(
                    door.hosts, functools.partial(self._handover, name), record, recorded
                )
                self._listeners[name] = set()
                self._servers[name] = await _listen_at(
                    door.socket, functools.partial(self._serve_client, name)
                )
                door.socket.chmod(0o666)  # For the sandbox's user. The state folder keeps all others out.
            self._doors[name].update(door.hosts)

    async def _record_refusal(self, name: str, door: Door, refusal: Refusal) -> None:
        with suppress(OSError), door.refusals.open("a") as file:
            file.write(f"{refusal.model_dump_json()}\n")
        for listener in self._listeners.get(name, ()):
            listener.write(b"\n")

    def _forget_the_ended(self) -> None:
        for name in {*self._handovers, *self._doors}:
            if not (self._folder.read(Grant, name) or self._folder.read(Door, name)):
                self._handovers.pop(name, None)
                self._models.forget(name)
                if door := self._doors.pop(name, None):
                    door.cut()
                    del self._listeners[name]
                    self._servers.pop(name).close()

    async def grant(self, name: str) -> Grant | None:
        return self._folder.read(Grant, name)

    def record(self, name: str, grant: Grant) -> SpendRecord:
        assert grant.spend is not None
        return SpendFile(grant.spend)

    async def handover(self, name: str, grant: Grant) -> Handover:
        return await self._handover(name)

    async def _handover(self, name: str) -> Handover:
        """What a worker has handed over for a grant or a door. A new gateway gives the workers a moment for that."""
        give_up_at = time.monotonic() + _HANDOVER_WAIT_S
        while name not in self._handovers:
            if time.monotonic() > give_up_at:
                raise Refused(503, "It has restarted, and waits for a worker. Try again.", "api_error")
            await asyncio.sleep(0.02)
        return self._handovers[name]

    async def _serve_worker(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Say hello, and confirm each handover with a line. A door's refusals are each announced by an empty one."""
        self._workers.add(writer)
        try:
            writer.write(f"{self._hello.model_dump_json()}\n".encode())
            while line := await reader.readline():
                handover = read_recorded(Handover, line)
                if handover.version > self._hello.version:
                    self._replaced.set()
                    continue
                await self._open_door(handover.name)
                self._handovers[handover.name] = handover
                self._needed_until = max(self._needed_until, time.monotonic() + IDLE_S + handover.orphan_s)
                writer.write(b"ok\n")
                self._listeners.get(handover.name, set()).add(writer)
        except ConnectionError:
            pass
        finally:
            for listeners in (self._workers, *self._listeners.values()):
                listeners.discard(writer)
            writer.close()

    async def _serve_client(
        self, door: str | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if self._connections[door] >= MAX_CONNECTIONS * (1 if door else 8):
            return writer.close()
        self._connections[door] += 1
        try:
            await serve(reader, writer, functools.partial(self._handle, door))
        finally:
            self._connections -= Counter([door])

    async def _handle(self, door: str | None, exchange: Exchange) -> None:
        if self._replaced.is_set():  # Its client connects again, and so to the next gateway.
            return await exchange.respond(503, [(b"connection", b"close"), (b"retry-after", b"1")], b"")
        self._exchanges += 1
        try:
            if door in self._doors and not exchange.target.startswith("/"):
                await self._doors[door].proxy(exchange)
            else:
                await self._models.handle(exchange, door)
        finally:
            self._exchanges -= 1


async def _listen_at(path: Path, accept: Accept, limit: int = 2**16) -> asyncio.Server:
    with short_path(path) as address:
        return await asyncio.start_unix_server(accept, address, limit=limit, backlog=1024)
