"""A command's side of the pair: finding it, and starting it when it is not there."""

import asyncio
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.embedded.protocol import Answer, Offer, Welcome, receive, send
from outpost_temporal.cli.embedded.registration import Registration
from outpost_temporal.cli.embedded.server import Server
from outpost_temporal.cli.embedded.standby import start_pair
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.sandbox.host import basics

_START_TIMEOUT_S = 300
"""The first start may have to download the server."""


@dataclass(frozen=True)
class Link:
    welcome: Welcome
    lacking: list[str]
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    async def lost(self) -> None:
        with suppress(ConnectionError):
            await self._reader.read()

    def close(self) -> None:
        self._writer.close()


async def attach(folder: Folder, registration: Registration, environ: Mapping[str, str]) -> Link:
    started: subprocess.Popen[bytes] | None = None
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT_S):
            while (link := await _greet(folder, registration, environ)) is None:
                if started and (started.returncode or 0) > 0:
                    await _stop_server(folder)
                    cause = folder.worker_log.read_text(errors="replace").strip().rpartition("\n")[2]
                    raise OutpostError("process", f"{cause} (The log is {folder.worker_log}.)")
                # While another process has the lock, a pair is on its way up or down.
                if (started is None or started.returncode is not None) and (lock := folder.try_lock()):
                    with lock:
                        started = _start(folder, lock)
                await asyncio.sleep(0.05)
            return link
    raise OutpostError("timeout", f"The embedded worker does not answer. See {folder.worker_log}.")


async def _greet(folder: Folder, registration: Registration, environ: Mapping[str, str]) -> Link | None:
    if (connection := folder.dial()) is None:
        return None
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    try:
        welcome = await receive(reader, Welcome)
        named = {
            name: environ[name] for name in (*registration.variables, *welcome.wanted) if name in environ
        }
        await send(writer, Offer(registration=registration, environ=basics(environ) | named))
        answer = await receive(reader, Answer)
    except (EOFError, ConnectionError):
        writer.close()
        return None
    if answer.failure:
        writer.close()
        raise answer.failure.error()
    return Link(welcome, answer.lacking, reader, writer)


async def _stop_server(folder: Folder) -> None:
    """For a pair that has failed, perhaps before it took its server over."""
    if lock := folder.try_lock():
        with lock:
            await Server(folder, None).stop()


def _start(folder: Folder, lock: BinaryIO) -> subprocess.Popen[bytes]:
    Server(folder, None).begin()  # It starts while the new process imports its code.
    with folder.worker_log.open("ab") as log:
        return start_pair(folder.state, lock, log)
