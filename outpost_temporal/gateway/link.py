"""The worker's side of the gateway: starting it, and handing it secrets again whenever it has been replaced."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from outpost_temporal.domain.counters import GATEWAY_UNREACHABLE, count
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.files import locked, read_untrusted
from outpost_temporal.gateway.records import Folder, Handover, Hello, own_version
from outpost_temporal.gateway.sockets import short_path
from outpost_temporal.sandbox.docker_sibling import start_sibling

_START_TIMEOUT_S = 60
_ANSWER_TIMEOUT_S = 30
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "SSL_CERT_DIR")
_log = structlog.get_logger()


class _Call(NamedTuple):
    hello: Hello
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class Attachment:
    """Keeps a gateway running and in possession of one handover, for as long as this worker lives."""

    def __init__(
        self, folder: Folder, *, sibling: bool, on_refusal: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """`sibling` asks for a container of the gateway's own, if the worker is in one."""
        self._folder = folder
        self._sibling = sibling
        self._on_refusal = on_refusal
        self._keeping: asyncio.Task[None] | None = None

    @property
    def is_kept(self) -> bool:
        return self._keeping is not None

    async def hand_over(self, handover: Handover) -> Hello:
        """Return once a gateway has it, and has read the record of that name again."""
        self.release()
        call = await self._hand_over(handover)
        self.keep(handover, call)
        return call.hello

    def keep(self, handover: Handover, call: _Call | None = None) -> None:
        """Hand it over in the background."""
        self.release()
        self._keeping = asyncio.create_task(self._keep(handover, call))
        if call:  # For a task that is cancelled before it starts.
            self._keeping.add_done_callback(lambda _: call.writer.close())

    def release(self) -> None:
        """Stop watching the gateway. It keeps what it has."""
        if self._keeping:
            self._keeping.cancel()
        self._keeping = None

    async def _keep(self, handover: Handover, call: _Call | None) -> None:
        while True:
            try:
                call = call or await self._hand_over(handover)
                with closing(call.writer), suppress(ConnectionError):
                    while True:
                        if self._on_refusal:
                            await self._on_refusal()
                        if not await call.reader.read(4096):
                            break
            except (Retry, OutpostError, OSError) as error:
                _log.warning("the gateway is away", error=str(error))
                await asyncio.sleep(2)
            call = None

    async def _hand_over(self, handover: Handover) -> _Call:
        try:
            return await self._try_to_hand_over(handover)
        except (Retry, OutpostError, OSError):
            count(GATEWAY_UNREACHABLE)
            raise

    async def _try_to_hand_over(self, handover: Handover) -> _Call:
        for _ in range(3):  # A gateway hangs up instead if it is about to exit, or to be replaced.
            call = await _dial(self._folder) or await self._start()
            try:
                signed = handover.model_copy(update={"version": own_version()})
                call.writer.write(f"{signed.model_dump_json()}\n".encode())
                async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                    if await call.reader.readline():
                        return call
            except OSError:
                pass
            except asyncio.CancelledError:
                call.writer.close()
                raise
            call.writer.close()
        raise Retry(f"The gateway does not take the dispatch. {self._last_words()}")

    async def _start(self) -> _Call:
        self._folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with locked(self._folder.path / "start-lock"):
            if call := await _dial(self._folder):
                return call
            command = [sys.executable, "-P", "-m", __package__, str(self._folder.path)]
            if self._sibling and await start_sibling(command, self._folder.path.parent, self._log):
                process = None
            else:
                process = await asyncio.to_thread(_spawn, command, self._log)
            with suppress(TimeoutError):
                async with asyncio.timeout(_START_TIMEOUT_S):
                    while process is None or process.returncode is None:
                        if call := await _dial(self._folder):
                            return call
                        await asyncio.sleep(0.02)
            if process:
                process.kill()
        raise Retry(f"The gateway did not start. {self._last_words()}")

    @property
    def _log(self) -> Path:
        return self._folder.path / "log"

    def _last_words(self) -> str:
        return (
            f"Its log, {self._log}, ends: {read_untrusted(self._log, 1000, -1000).decode(errors='replace')}"
        )


async def running(folder: Folder) -> Hello | None:
    """The hello of the folder's gateway, if one is running."""
    if (call := await _dial(folder)) is None:
        return None
    call.writer.close()
    return call.hello


async def _dial(folder: Folder) -> _Call | None:
    try:
        with short_path(folder.socket) as address:
            reader, writer = await asyncio.open_unix_connection(address)
    except (FileNotFoundError, ConnectionError):
        return None
    line = b""
    try:
        with suppress(ConnectionError):
            line = await asyncio.wait_for(reader.readline(), _ANSWER_TIMEOUT_S)
    except TimeoutError:
        raise Retry(
            f"The gateway of {folder.path} does not answer. End its process, and another starts."
        ) from None
    finally:
        if not line:
            writer.close()
    return _Call(read_recorded(Hello, line), reader, writer) if line else None


def _spawn(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    """Start it in a session of its own, so that it outlives the worker, and with none of the worker's secrets."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd="/",
            env=inherited | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return process
