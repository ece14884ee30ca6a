"""Letting a sandbox reach the scripted model, which listens on this process's loopback."""

import asyncio
import shlex
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.gateway.sockets import short_path
from outpost_temporal.sandbox.capabilities import RelaysToGateway, SharesLoopback
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes


async def install_relay(processes: Processes, cache: Path) -> None:
    """Call it before the sandbox is opened. If no relay can be installed, `route_to` finds no way."""
    if isinstance(sandbox := processes.sandbox, RelaysToGateway) and sandbox.can_relay:
        processes.site.control.mkdir(exist_ok=True)
        with suppress(OutpostError):
            await sandbox.install_relay(processes.site, cache)


@asynccontextmanager
async def route_to(url: str, processes: Processes) -> AsyncIterator[str | None]:
    """The address at which the sandbox reaches `url`, or None if it cannot.

    A container's relay leads to the socket that a dispatch's gateway would have, so this listens there.
    """
    sandbox, socket = processes.sandbox, processes.site.gateway_socket
    if not isinstance(sandbox, RelaysToGateway):
        yield url if isinstance(sandbox, SharesLoopback) and sandbox.shares_loopback else None
        return

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    with short_path(socket) as path:
        server = await asyncio.start_unix_server(join, path)
    with closing(server):
        socket.chmod(0o666)  # The sandbox's user may not be the worker's. The site's root keeps others out.
        host, port = sandbox.relay_address(processes.site)
        yield f"http://{host}:{port}" if await _relay_answers(processes) else None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def _relay_answers(processes: Processes) -> bool:
    command = shlex.join(["sh", str(processes.root / "control/relay/start.sh"), "check"])
    process = processes[f"relay-{uuid.uuid4().hex[:12]}"]
    return (await complete(process, Launch(command, deadline_s=30), Masker(), 1000)).exit_code == 0
