"""A door: the listener through which one sandbox reaches the gateway."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from outpost_temporal.gateway.egress import Proxy
from outpost_temporal.gateway.exchange import Exchange, Refused
from outpost_temporal.gateway.records import Door, Handover, Refusal

MAX_REFUSALS = 1000
"""How many of a dispatch's refusals are recorded."""


class OpenDoor:
    def __init__(self, door: Door, handover: Callable[[], Awaitable[Handover]]) -> None:
        self.listeners: set[asyncio.StreamWriter] = set()
        """The workers to tell of each refusal."""
        self._door = door
        self._handover = handover
        self._passing: set[asyncio.StreamWriter] = set()
        self._refusals = door.refusals.read_bytes().count(b"\n") if door.refusals.exists() else 0

    def update(self, door: Door) -> None:
        """Put another list in force. What was opened under the one before is cut."""
        if door.hosts != self._door.hosts:
            self.cut()
        self._door = door

    def cut(self) -> None:
        for writer in self._passing:
            writer.transport.abort()

    async def proxy(self, exchange: Exchange) -> None:
        """Serve a request for another host."""
        try:
            handover = await self._handover()
            if self._door.hosts is None:
                raise Refused(403, "This sandbox has no egress list, and so no proxy.")
            self._passing.add(exchange.connection.writer)
            await Proxy(self._door.hosts, handover, self._note).handle(exchange)
        except Refused as refusal:
            # Of a refused CONNECT most tools show only the status line, so the message goes there too.
            message = f"Outpost's gateway: {refusal}".encode("ascii", "replace")
            await exchange.respond(
                refusal.status, [(b"content-type", b"text/plain")], message + b"\n", message
            )
        finally:
            self._passing.discard(exchange.connection.writer)

    def _note(self, refusal: Refusal) -> None:
        self._refusals += 1
        if self._refusals == MAX_REFUSALS:
            refusal = Refusal(
                host=refusal.host, reason=f"{refusal.reason} Further refusals are not recorded."
            )
        if self._refusals <= MAX_REFUSALS:
            with suppress(OSError), self._door.refusals.open("a") as file:
                file.write(f"{refusal.model_dump_json()}\n")
            for listener in self.listeners:
                listener.write(b"\n")
