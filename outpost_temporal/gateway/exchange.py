"""The gateway's HTTP server: one request and its response at a time on each connection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress

import h11

Headers = list[tuple[bytes, bytes]]

CHUNK = 64 * 1024
_CLIENT_TIMEOUT_S = 120
"""How long a client may take over the next part of its request, or leave a response unread."""
_LINGER_S = 2
_HOP_BY_HOP = {
    b"connection",
    b"expect",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}


class Refused(Exception):
    """The gateway's own answer to a request that it does not pass on."""

    def __init__(self, status: int, message: str, kind: str = "invalid_request_error") -> None:
        super().__init__(message)
        self.status, self.kind = status, kind


class OverBudget(Refused):
    """A refusal because the dispatch's budget is spent. Its status differs from one vendor to the next."""


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> Headers:
    """The headers that a proxy passes on, less those `dropped`."""
    return [(name, value) for name, value in headers if name.lower() not in (*_HOP_BY_HOP, *dropped)]


class Connection:
    """A stream that speaks HTTP/1.1, as a server or as a client."""

    def __init__(
        self, protocol: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.protocol, self.reader, self.writer = protocol, reader, writer

    async def receive(self) -> object:
        while (event := self.protocol.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(_CLIENT_TIMEOUT_S):
                self.protocol.receive_data(await self.reader.read(CHUNK))
        return event

    async def send(self, *events: h11.Event) -> None:
        self.writer.write(b"".join(self.protocol.send(event) or b"" for event in events))
        async with asyncio.timeout(_CLIENT_TIMEOUT_S):
            await self.writer.drain()


class Exchange:
    def __init__(self, connection: Connection, request: h11.Request) -> None:
        self.connection = connection
        self.method, self.target = request.method.decode(), request.target.decode()
        self.headers: Headers = list(request.headers)

    def header(self, name: bytes) -> str:
        return dict(self.headers).get(name, b"").decode("latin-1")

    @property
    def has_begun(self) -> bool:
        """Whether the response's status has been sent."""
        return self.connection.protocol.our_state is not h11.SEND_RESPONSE

    async def chunks(self) -> AsyncIterator[bytes]:
        """The request's body."""
        if self.connection.protocol.they_are_waiting_for_100_continue:
            await self.connection.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self.connection.receive(), h11.Data):
            yield bytes(event.data)

    async def body(self, limit: int) -> bytes:
        body, declared = bytearray(), int(self.header(b"content-length") or 0)
        if declared <= limit:
            async for chunk in self.chunks():
                body += chunk
                if len(body) > limit:
                    break
            else:
                return bytes(body)
        raise Refused(413, f"The request is over {limit // 2**20} MiB.", "request_too_large")

    async def begin(self, status: int, headers: Headers, reason: bytes = b"") -> None:
        await self.connection.send(h11.Response(status_code=status, headers=headers, reason=reason))

    async def write(self, data: bytes) -> None:
        if data and self.method != "HEAD":
            await self.connection.send(h11.Data(data=data))

    async def end(self) -> None:
        await self.connection.send(h11.EndOfMessage())

    async def respond(self, status: int, headers: Headers, body: bytes, reason: bytes = b"") -> None:
        await self.begin(status, [*headers, (b"content-length", b"%d" % len(body))], reason)
        await self.write(body)
        await self.end()

    async def unless_hung_up(self, work: Awaitable[None]) -> None:
        """Do `work`, but cancel it if the client leaves. Call it once the request has been read."""
        working = asyncio.ensure_future(work)
        leaving = asyncio.create_task(self._until_hung_up())
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            working.cancel()
            leaving.cancel()
            await asyncio.wait([working, leaving])
        if working.cancelled():
            raise ConnectionResetError
        working.result()

    async def _until_hung_up(self) -> None:
        """Also returns if the client sends far ahead of its responses, which would have to be held."""
        protocol = self.connection.protocol
        with suppress(OSError):
            while len(protocol.trailing_data[0]) < CHUNK and (
                data := await self.connection.reader.read(CHUNK)
            ):
                protocol.receive_data(data)


async def serve(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handle: Callable[[Exchange], Awaitable[None]]
) -> None:
    """Pass each request of a connection to `handle`. A response that is left unfinished cuts the connection."""
    connection = Connection(protocol := h11.Connection(h11.SERVER), reader, writer)
    try:
        with suppress(OSError, h11.ProtocolError):
            while isinstance(request := await connection.receive(), h11.Request):
                await handle(Exchange(connection, request))
                if protocol.our_state not in (h11.DONE, h11.MUST_CLOSE):
                    return
                if (protocol.our_state, protocol.their_state) != (h11.DONE, h11.DONE):
                    break
                protocol.start_next_cycle()
            # To close with a request unread would reset the connection, and the client might miss its refusal.
            writer.write_eof()
            async with asyncio.timeout(_LINGER_S):
                while await reader.read(CHUNK):
                    pass
    finally:
        writer.close()
