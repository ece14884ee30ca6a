"""The gateway's own connections, which go through the worker's proxy and trust the worker's certificates."""

import asyncio
import base64
import functools
import ssl
from urllib.parse import unquote, urlsplit

import h11
import httpx2

from outpost_temporal.domain.egress import Destination
from outpost_temporal.gateway.exchange import Connection

CONNECT_TIMEOUT_S = 30
SILENCE_TIMEOUT_S = 900
"""How long an upstream may say nothing. The vendors' own clients give up after ten minutes."""

TIMEOUTS = {"timeout": httpx2.Timeout(SILENCE_TIMEOUT_S, connect=CONNECT_TIMEOUT_S).as_dict()}
"""The `extensions` of each request."""


@functools.cache
def transport(proxy: str | None, certificates: str | None) -> httpx2.AsyncHTTPTransport:
    """A pool of connections. Unlike a client it keeps no cookies, follows no redirect and adds no header."""
    return httpx2.AsyncHTTPTransport(
        verify=_trusting(certificates),
        proxy=proxy and httpx2.Proxy(proxy, ssl_context=_for_proxy(proxy, certificates)),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=30),
    )


async def connect(
    destination: Destination, proxy: str | None, certificates: str | None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, bytes]:
    """Open a stream to `destination`. Also returns what has already been read from it."""
    async with asyncio.timeout(CONNECT_TIMEOUT_S):
        if proxy is None:
            return *await asyncio.open_connection(destination.host, destination.port), b""
        url, tls = urlsplit(proxy), _for_proxy(proxy, certificates)
        reader, writer = await asyncio.open_connection(
            url.hostname, url.port or (443 if tls else 80), ssl=tls
        )
        headers = [("host", str(destination))]
        if url.username:
            credentials = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
            headers.append(("proxy-authorization", f"Basic {base64.b64encode(credentials).decode()}"))
        connection = Connection(h11.Connection(h11.CLIENT), reader, writer)
        try:
            request = h11.Request(method="CONNECT", target=str(destination), headers=headers)
            await connection.send(request, h11.EndOfMessage())
            response = await connection.receive()
            if connection.protocol.our_state is not h11.SWITCHED_PROTOCOL:
                raise ConnectionError(
                    f"the worker's proxy answered {getattr(response, 'status_code', 'nothing')}"
                )
        except BaseException:
            writer.close()
            raise
        return reader, writer, connection.protocol.trailing_data[0]


def _for_proxy(proxy: str, certificates: str | None) -> ssl.SSLContext | None:
    return _trusting(certificates) if proxy.startswith("https:") else None


@functools.cache
def _trusting(certificates: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=certificates) if certificates else httpx2.create_ssl_context()
