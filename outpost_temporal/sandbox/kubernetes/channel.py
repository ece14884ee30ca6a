"""Running many scripts through one open exec, since a new one costs as much as thirty of them."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, NamedTuple

from outpost_temporal.domain.errors import Retry

if TYPE_CHECKING:
    import aiohttp

Connect = Callable[[], AbstractAsyncContextManager["aiohttp.ClientWebSocketResponse[bool]"]]

# A request is a line, with a mark, a size and an escaped script, and then that many bytes of input. The reply is the
# script's output, and then the mark. The script is in no file and on no command line, since it may hold secrets.
SERVER = r"""
while IFS=' ' read -r outpost_mark outpost_size outpost_script; do
    outpost_script=$(printf %b "$outpost_script")
    if [ "$outpost_size" = 0 ]; then
        (eval "$outpost_script") </dev/null
    else
        head -c "$outpost_size" | { (eval "$outpost_script"); cat >/dev/null; }
    fi 2>/dev/null
    printf %s "$outpost_mark"
done"""

_STDIN, _STDOUT = b"\0", b"\1"
_MESSAGE_BYTES = 64 * 1024
_MAX_REPLY_BYTES = 512 * 2**20
_IDLE_S = 60
_SILENCE_S = 600


class _Request(NamedTuple):
    script: str
    input: bytes
    reply: "asyncio.Future[bytes]"


class Channel:
    """One container's exec. It is opened when it is needed, and closed when it has been idle.

    A task of its own serves the requests in turn, so a caller that is cancelled leaves none half sent.
    """

    def __init__(self, connect: Connect, on_close: Callable[[], object]) -> None:
        self._requests: asyncio.Queue[_Request] = asyncio.Queue()
        self._current: _Request | None = None
        self._on_close = on_close
        self._serving = asyncio.create_task(self._serve(connect))

    async def run(self, script: str, input: bytes) -> bytes:
        """Raises `Retry` if the exec cannot be opened, or breaks. The channel is then closed."""
        request = _Request(script, input, asyncio.get_running_loop().create_future())
        self._requests.put_nowait(request)
        return await request.reply

    async def close(self) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])

    async def _serve(self, connect: Connect) -> None:
        fault: Exception = Retry("The connection to the pod was closed.")
        try:
            async with connect() as socket:
                while request := await self._next():
                    if not request.reply.cancelled():
                        reply = await _exchange(socket, request)
                        with suppress(asyncio.InvalidStateError):  # Its caller has been cancelled since.
                            request.reply.set_result(reply)
        except Exception as error:
            fault = error
        finally:
            self._on_close()
            waiting = [self._requests.get_nowait() for _ in range(self._requests.qsize())]
            for each in filter(None, [self._current, *waiting]):
                if not each.reply.done():
                    each.reply.set_exception(fault)

    async def _next(self) -> _Request | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_S):
                self._current = await self._requests.get()
                return self._current
        return None


async def _exchange(socket: "aiohttp.ClientWebSocketResponse[bool]", request: _Request) -> bytes:
    mark = uuid.uuid4().hex.encode()
    script = request.script.replace("\\", "\\\\").replace("\n", "\\n").encode(errors="surrogateescape")
    data = b"%s %d %s\n%s" % (mark, len(request.input), script, request.input)
    for start in range(0, len(data), _MESSAGE_BYTES):
        await socket.send_bytes(_STDIN + data[start : start + _MESSAGE_BYTES])
    reply = bytearray()
    while not reply.endswith(mark):
        message = (await asyncio.wait_for(socket.receive(), _SILENCE_S)).data
        if not isinstance(message, bytes) or len(reply) > _MAX_REPLY_BYTES:
            raise Retry("The connection to the pod broke.")
        if message.startswith(_STDOUT):
            reply += message[1:]
    return bytes(reply[: -len(mark)])
