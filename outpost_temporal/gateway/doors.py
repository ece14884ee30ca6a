"""A door: the listener through which one sandbox reaches the gateway."""

import asyncio
from collections.abc import Awaitable, Callable

from outpost_temporal.domain.counters import GATEWAY_REFUSALS, count
from outpost_temporal.gateway.egress import Proxy
from outpost_temporal.gateway.exchange import Exchange, Refused
from outpost_temporal.gateway.records import Handover, Refusal

MAX_REFUSALS = 1000
"""How many of a dispatch's refusals are recorded."""


class OpenDoor:
    def __init__(
        self,
        hosts: tuple[str, ...] | None,
        handover: Callable[[], Awaitable[Handover]],
        record: Callable[[Refusal], Awaitable[None]],
        recorded: int = 0,
    ) -> None:
        """`hosts` is the egress list, or None for no proxy. `recorded` refusals are on record already."""
        self._hosts = hosts
        self._handover = handover
        self._record = record
        self._passing: set[asyncio.StreamWriter] = set()
        self._refusals = recorded

    def update(self, hosts: tuple[str, ...] | None) -> None:
        """Put another list in force. What was opened under the one before is cut."""
        if hosts != self._hosts:
            self.cut()
        self._hosts = hosts

    def cut(self) -> None:
        for writer in self._passing:
            writer.transport.abort()

    async def proxy(self, exchange: Exchange) -> None:
        """Serve a request for another host."""
        refusals: list[Refusal] = []
        try:
            handover = await self._handover()
            if self._hosts is None:
                raise Refused(403, "This sandbox has no egress list, and so no proxy.")
            self._passing.add(exchange.connection.writer)
            await Proxy(self._hosts, handover, refusals.append).handle(exchange)
        except Refused as refusal:
            for each in refusals:
                await self._note(each)
            # Of a refused CONNECT most tools show only the status line, so the message goes there too.
            message = f"Outpost's gateway: {refusal}".encode("ascii", "replace")
            await exchange.respond(
                refusal.status, [(b"content-type", b"text/plain")], message + b"\n", message
            )
        finally:
            self._passing.discard(exchange.connection.writer)

    async def _note(self, refusal: Refusal) -> None:
        count(GATEWAY_REFUSALS, "egress")
        self._refusals += 1
        if self._refusals == MAX_REFUSALS:
            refusal = Refusal(
                host=refusal.host, reason=f"{refusal.reason} Further refusals are not recorded."
            )
        if self._refusals <= MAX_REFUSALS:
            await self._record(refusal)
