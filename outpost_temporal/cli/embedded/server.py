"""The Temporal dev server on the state folder's database."""

import asyncio
import os
import shutil
import socket
import subprocess
import threading
from contextlib import suppress

import platformdirs
import psutil
import structlog
import temporalio
from temporalio.client import Client

from outpost_temporal import wire
from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import Value
from outpost_temporal.files import write_atomically
from outpost_temporal.sandbox.host import basics
from outpost_temporal.serve import connect

USUAL_PORT = 7233

_LOOPBACK = "127.0.0.1"
_UNTHROTTLED = (
    "history.transferProcessorMaxPollRPS=1000",
    'history.timerProcessorMaxTimeShift="50ms"',
    "history.MaxBufferedQueryCount=10",
)
"""The stock dev server holds each task back for about 50 ms, and each retry for up to a second. It also refuses the
second of two queries to a busy workflow, which the SDK sends again a second later.
"""
_START_TIMEOUT_S = 30
_START_ATTEMPTS = 3
"""Any connection on the machine may be given a port between our finding it free and the server's binding it."""
_STOP_TIMEOUT_S = 5
_log = structlog.get_logger()


class _Record(Value):
    pid: int
    started: float
    """Tells the server from a later process with the same pid."""
    port: int
    ui_port: int


class Server:
    """Only for the holder of the folder's lock. It takes over a server that an earlier holder started."""

    client: Client

    def __init__(self, folder: Folder, port: int | None) -> None:
        self._folder = folder
        self._record: _Record | None = None
        with suppress(FileNotFoundError):
            self._record = _Record.model_validate_json(folder.server_record.read_bytes())
        # The same ports as before, where possible: clients and browser tabs then find the server again.
        self._ports = (self._record.port, self._record.ui_port) if self._record else (0, 0)
        if port and not self.alive:
            self._ports = (port, port + 1000)

    @property
    def address(self) -> str:
        return f"{_LOOPBACK}:{self._ports[0]}"

    @property
    def ui(self) -> str:
        return f"http://{_LOOPBACK}:{self._ports[1]}"

    @property
    def alive(self) -> bool:
        return self._process() is not None

    def begin(self) -> None:
        """Have an installed server begin to start, unless one runs. `start`, in any process, then waits for it."""
        if not self.alive and (binary := shutil.which("temporal")) and os.path.isabs(binary):
            with suppress(OSError):  # `start` will meet the same error, and report it.
                self._spawn(binary)

    async def start(self) -> None:
        if await self._comes_up():
            _log.info("server taken over", address=self.address, ui=self.ui)
            return
        await self.stop()
        binary = shutil.which("temporal") or await _download()
        for _ in range(_START_ATTEMPTS):
            self._spawn(binary)
            if await self._comes_up():
                _log.info("server started", address=self.address, ui=self.ui)
                return
            if self.alive:
                break
        cause = self._folder.server_log.read_text(errors="replace").strip().partition("\n")[0]
        raise OutpostError(
            "process",
            f"The Temporal server did not start: {line(cause, 300)}. See {self._folder.server_log}.",
        )

    async def stop(self) -> None:
        for end in (psutil.Process.terminate, psutil.Process.kill):
            if process := self._process():
                with suppress(psutil.NoSuchProcess, TimeoutError):
                    end(process)
                    async with asyncio.timeout(_STOP_TIMEOUT_S):
                        while self.alive:
                            await asyncio.sleep(0.02)

    def _process(self) -> psutil.Process | None:
        if self._record is None:
            return None
        with suppress(psutil.Error):
            process = psutil.Process(self._record.pid)
            if _started(process) == self._record.started and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def _spawn(self, binary: str) -> None:
        port, ui_port = self._ports = (_free(self._ports[0]), _free(self._ports[1]))
        command = [os.path.abspath(binary), "server", "start-dev", "--ip", _LOOPBACK, "--log-level", "error"]
        command += [
            "--port",
            str(port),
            "--ui-port",
            str(ui_port),
            "--db-filename",
            str(self._folder.database.absolute()),
        ]
        command += [word for value in _UNTHROTTLED for word in ("--dynamic-config-value", value)]
        command += [f"--search-attribute={key.name}=Keyword" for key in wire.SEARCH_ATTRIBUTES]
        with self._folder.server_log.open("wb") as log:
            # In a session of its own, it outlives a Ctrl-C for as long as the worker needs it to stop.
            child = subprocess.Popen(
                command,
                cwd=self._folder.path,
                env=basics(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        started = _started(psutil.Process(child.pid))
        self._record = _Record(pid=child.pid, started=started, port=port, ui_port=ui_port)
        write_atomically(self._folder.server_record, self._record.model_dump_json().encode(), durable=True)
        threading.Thread(target=child.wait, daemon=True).start()

    async def _comes_up(self) -> bool:
        """Wait until the server answers. False if there is none, if it exits, or if it takes too long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_TIMEOUT_S):
                while self.alive:
                    if await self._answers():
                        return True
                    await asyncio.sleep(0.05)
        return False

    async def _answers(self) -> bool:
        try:
            self.client = await connect({"target_host": self.address})
        except OutpostError:
            return False
        return True


def is_free(port: int) -> bool:
    return _free(port) == port


def _free(preferred: int) -> int:
    try:
        listener = socket.create_server((_LOOPBACK, preferred))
    except (OSError, OverflowError):
        listener = socket.create_server((_LOOPBACK, 0))
    with listener:
        return int(listener.getsockname()[1])


def _started(process: psutil.Process) -> float:
    """Linux counts from boot, so its `create_time` moves whenever the clock is set."""
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)


async def _download() -> str:
    """The SDK's copy of the server. It only fetches one in order to run it."""
    from temporalio.testing import WorkflowEnvironment

    cache = platformdirs.user_cache_path("outpost-temporal") / f"server-{temporalio.__version__}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        await (await WorkflowEnvironment.start_local(download_dest_dir=str(cache))).shutdown()
    except (RuntimeError, OSError) as error:
        raise OutpostError(
            "configuration",
            f"`temporal` is not on PATH, and could not be downloaded ({line(str(error), 200)}). "
            "Install it (https://docs.temporal.io/cli), or set TEMPORAL_ADDRESS to a running server.",
        ) from None
    return str(min(cache.glob("temporal*")))
