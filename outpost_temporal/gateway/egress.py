"""The HTTP and CONNECT proxy that is the only way out of a sandbox with an egress list."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import h11
import httpx2

from outpost_temporal.domain.egress import Destination, is_public
from outpost_temporal.gateway import upstream
from outpost_temporal.gateway.exchange import CHUNK, Exchange, Refused, end_to_end
from outpost_temporal.gateway.records import Handover, Refusal

_FAILURES = (OSError, h11.ProtocolError, httpx2.HTTPError)


@dataclass(frozen=True)
class Proxy:
    """Serves one request of a sandbox, under the list that is in force as it arrives."""

    hosts: tuple[str, ...]
    handover: Handover
    note_refusal: Callable[[Refusal], None]

    async def handle(self, exchange: Exchange) -> None:
        """Raises `Refused`, unless the response has begun."""
        tunnels = exchange.method == "CONNECT"
        destination = _destination(exchange)
        if not destination.is_in(self.hosts):
            raise self._refusal(destination, "is not on the sandbox's egress list")
        proxy = self.handover.proxies.choose(
            "https" if tunnels else "http", destination.host, destination.ports[0]
        )
        try:
            *others, last = await self._addresses(destination, proxy)
            reach = self._tunnel if tunnels else self._pass_on
            for address in others:
                with suppress(_Unreachable):
                    return await reach(exchange, address, proxy)
            await reach(exchange, last, proxy)
        except _FAILURES as error:
            if not exchange.has_begun:
                raise Refused(
                    502, f"{destination} is on the egress list, but did not answer: {error!r}."
                ) from None

    async def _addresses(self, destination: Destination, proxy: str | None) -> list[Destination]:
        """Where to connect. Only a listed name is looked up, and the addresses that are judged are those used."""
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                destination.host, None, type=socket.SOCK_STREAM
            )
        except (socket.gaierror, UnicodeError) as error:
            if proxy:  # Behind a proxy, it is usual that only the proxy can look up outside names.
                return [destination]
            raise _Unreachable(str(error)) from None
        addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
        allowed = [
            place
            for address in dict.fromkeys(addresses)
            if (place := Destination(str(address), destination.port)).is_in(self.hosts) or is_public(address)
        ]
        if not allowed or (proxy and len(allowed) < len(set(addresses))):
            raise self._refusal(
                destination, "leads to a private address that is not on the sandbox's egress list"
            )
        return [destination] if proxy else allowed

    def _refusal(self, destination: Destination, reason: str) -> Refused:
        self.note_refusal(Refusal(host=str(destination), reason=f"It {reason}."))
        return Refused(403, f"{destination} {reason}. Do without it, or say in your answer that you need it.")

    async def _tunnel(self, exchange: Exchange, address: Destination, proxy: str | None) -> None:
        await exchange.body(0)
        try:
            reader, writer, early = await upstream.connect(address, proxy, self.handover.certificates)
        except OSError as error:
            raise _Unreachable(str(error) or "timed out") from None
        client = exchange.connection
        try:
            await exchange.begin(200, [], b"OK")
            client.writer.write(early)
            writer.write(client.protocol.trailing_data[0])
            async with (
                asyncio.timeout(upstream.SILENCE_TIMEOUT_S) as silence,
                asyncio.TaskGroup() as both_ways,
            ):
                both_ways.create_task(_copy(client.reader, writer, silence))
                both_ways.create_task(_copy(reader, client.writer, silence))
        finally:
            writer.close()

    async def _pass_on(self, exchange: Exchange, address: Destination, proxy: str | None) -> None:
        """Forward a plain HTTP request. Its `Host` is the name that was judged, whatever the client sent."""
        url = urlsplit(exchange.target)
        has_body = exchange.header(b"content-length") or exchange.header(b"transfer-encoding")
        request = httpx2.Request(
            exchange.method,
            f"http://{address}{url.path or '/'}{'?' if url.query else ''}{url.query}",
            headers=[
                (b"host", url.netloc.rpartition("@")[2].encode()),
                *end_to_end(exchange.headers, b"host"),
            ],
            content=exchange.chunks() if has_body else await exchange.body(0),
            extensions=upstream.TIMEOUTS,
        )
        try:
            reply = await upstream.transport(proxy, self.handover.certificates).handle_async_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise _Unreachable(str(error) or "timed out") from None
        async with aclosing(reply):
            await exchange.begin(
                reply.status_code, end_to_end(reply.headers.raw), reply.reason_phrase.encode()
            )
            async for chunk in reply.aiter_raw():
                await exchange.write(chunk)
            await exchange.end()


class _Unreachable(OSError):
    """No connection was made, so another of the host's addresses can be tried."""


def _destination(exchange: Exchange) -> Destination:
    try:
        if exchange.method == "CONNECT":
            host, port = Destination.parse(exchange.target)
            return Destination(host, port or 443)
        if (url := urlsplit(exchange.target)).scheme != "http":
            raise ValueError("use CONNECT for anything but http")
        host, port = Destination.parse(url.netloc.rpartition("@")[2])
        return Destination(host, port or 80)
    except ValueError as error:
        raise Refused(400, f"The proxy cannot serve this address: {error}.") from None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, silence: asyncio.Timeout) -> None:
    """One direction of a tunnel. Its end is passed on, and its traffic puts off the tunnel's timeout."""
    try:
        while data := await reader.read(CHUNK):
            silence.reschedule(asyncio.get_running_loop().time() + upstream.SILENCE_TIMEOUT_S)
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except (OSError, NotImplementedError):  # TLS, as to a proxy, cannot close one direction alone.
        writer.close()
