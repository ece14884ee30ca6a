"""The pair's files, in a part of the state folder that only its user can enter."""

import asyncio
import contextlib
import fcntl
import socket
from pathlib import Path
from typing import BinaryIO

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import digest

# A socket's address holds about 100 bytes, so it is given relative to the folder, however deep that is.
_SOCKET = "socket"


class Folder:
    def __init__(self, state: Path) -> None:
        self.state = state
        self.path = state / "embedded"
        self.database = self.path / "temporal.db"
        self.server_record = self.path / "server.json"
        self.server_log = self.path / "server.log"
        self.worker_log = self.path / "worker.log"
        self.registrations = self.path / "registrations"

    def dispatch(self, id: str) -> Path:
        """Where the registration that a dispatch was started with is kept, for `--continue`."""
        return self.path / "dispatches" / f"{digest(id)}.json"

    def try_lock(self) -> BinaryIO | None:
        """The right to run the pair. It lasts until every copy of the file is closed, as by a SIGKILL."""
        try:
            for folder in (self.state, self.path, self.registrations, self.path / "dispatches"):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = (self.path / "lock").open("ab")
        except OSError as error:
            raise OutpostError(
                "configuration",
                f"The state folder {self.state} cannot be used: {error.strerror}. Give another --state-dir.",
            ) from None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    async def lock(self) -> BinaryIO:
        while (file := self.try_lock()) is None:
            await asyncio.sleep(0.05)
        return file

    def listen(self) -> socket.socket:
        """Only for the holder of the lock."""
        path, listener = self.path / _SOCKET, socket.socket(socket.AF_UNIX)
        path.unlink(missing_ok=True)
        with contextlib.chdir(self.path):
            listener.bind(_SOCKET)
        path.chmod(0o600)
        return listener

    def dial(self) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            with contextlib.chdir(self.path):
                connection.connect(_SOCKET)
        except OSError:
            connection.close()
            return None
        return connection
