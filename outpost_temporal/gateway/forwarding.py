"""Sending an admitted request to its model with the real key, and streaming the reply back past the meter."""

import asyncio
import time
from contextlib import aclosing

import httpx2

from outpost_temporal.adapters.outages import is_outage
from outpost_temporal.domain.counters import GATEWAY_UPSTREAM_ERRORS, count
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import YEAR_S
from outpost_temporal.gateway import upstream
from outpost_temporal.gateway.exchange import Exchange, Headers, Refused, end_to_end
from outpost_temporal.gateway.meter import ReplyTooLong
from outpost_temporal.gateway.records import Grant, Handover
from outpost_temporal.gateway.spend import Charge
from outpost_temporal.gateway.vetting import ModelRequest
from outpost_temporal.retry_after import LONGEST_RETRY_AFTER_S, retry_after_s

_MAX_ERROR_BYTES = 2**20
_REPLACED = (b"host", b"content-length", b"content-type", b"accept-encoding")
_CREDENTIALS = {
    "anthropic": (b"x-api-key", ""),
    "openai": (b"authorization", "Bearer "),
    "gemini": (b"x-goog-api-key", ""),
}
"""By format, the header that takes the key, and what goes before it."""
_DROPPED = (b"content-encoding", b"x-goog-fieldmask", *(name for name, _ in _CREDENTIALS.values()))
"""A field mask could take the usage out of a reply."""


async def forward(
    exchange: Exchange, grant: Grant, handover: Handover, request: ModelRequest, charge: Charge
) -> None:
    """However it ends, `charge` is settled: exactly if the API gave its count, and otherwise by estimate."""
    url = httpx2.URL(grant.upstream.rstrip("/") + exchange.target)
    proxy = handover.proxies.choose(url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80))
    outgoing = httpx2.Request(
        "POST",
        url,
        headers=_headers(exchange, grant, handover.key or "keyless", len(request.body)),
        content=request.drain(),
        extensions=upstream.TIMEOUTS,
    )
    try:
        transport = upstream.transport(proxy, handover.certificates)
        async with aclosing(await transport.handle_async_request(outgoing)) as reply:
            if reply.is_success:
                await _stream(exchange, reply, charge)
            else:
                count(GATEWAY_UPSTREAM_ERRORS, _reason(reply.status_code))
                charge.provider_down = is_outage(reply.status_code)
                if (
                    charge.provider_down
                    and (wait_s := retry_after_s(reply.headers) or 0) > LONGEST_RETRY_AFTER_S
                ):
                    charge.reset_at = time.time() + min(wait_s, YEAR_S)
                charge.settle(Usage())
                await charge.flush()
                await _pass_error(exchange, reply, handover.key)
    except (asyncio.CancelledError, OSError):
        charge.settle(charge.meter.usage(abandoned=True))
        raise
    except (httpx2.HTTPError, ReplyTooLong) as error:
        count(GATEWAY_UPSTREAM_ERRORS, "connection")
        charge.provider_down = isinstance(error, httpx2.TransportError)
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            charge.settle(Usage())
        if not exchange.has_begun:
            # The text of a protocol error may quote a header, and so the key.
            cause = type(error).__name__ if isinstance(error, httpx2.ProtocolError) else repr(error)
            raise Refused(
                502, f"{url.host} did not answer the worker's machine: {cause}.", "api_error"
            ) from None
    finally:
        charge.settle(charge.meter.usage())


def _reason(status: int) -> str:
    """The metrics' label for an upstream's error."""
    if status >= 500:
        return "server"
    return {401: "key", 403: "key", 429: "rate_limit"}.get(status, "request")


def _headers(exchange: Exchange, grant: Grant, key: str, length: int) -> Headers:
    name, scheme = _CREDENTIALS[grant.format]
    return [
        *end_to_end(exchange.headers, *_REPLACED, *_DROPPED),
        (name, f"{scheme}{key}".encode()),
        (b"content-length", b"%d" % length),
        (b"content-type", b"application/json"),
        (b"accept-encoding", b"identity"),
    ]


def _reply_headers(reply: httpx2.Response) -> Headers:
    return end_to_end(reply.headers.raw, b"content-length", b"content-encoding")


async def _stream(exchange: Exchange, reply: httpx2.Response, charge: Charge) -> None:
    streamed = "json" not in reply.headers.get("content-type", "")
    await exchange.begin(reply.status_code, _reply_headers(reply))
    held: list[bytes] = []  # A client that had all of a JSON reply could leave before it is counted.
    async for chunk in reply.aiter_bytes():
        charge.meter.feed(chunk, streamed=streamed)
        charge.update()
        await charge.flush()
        if streamed:
            await exchange.write(chunk)
        else:
            held.append(chunk)
    charge.meter.end(streamed=streamed)
    charge.settle(charge.meter.usage())
    await charge.flush()
    await exchange.write(b"".join(held))
    await exchange.end()


async def _pass_error(exchange: Exchange, reply: httpx2.Response, key: str | None) -> None:
    """An error goes back as it came, unless it quotes the key."""
    body = b""
    async for chunk in reply.aiter_bytes():
        body += chunk
        if len(body) > _MAX_ERROR_BYTES:
            raise ReplyTooLong
    if key:
        body = body.replace(key.encode(), b"[the key]")
    await exchange.respond(reply.status_code, _reply_headers(reply), body)
