"""Messages between a workflow and its running CLI turn."""

import asyncio
from contextlib import suppress
from pathlib import Path

from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.calls import Progress, Tell
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.files import write_atomically


class Mailbox:
    """Steers and budgets come in as files, since the turn may be followed by another worker process."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.arrived = asyncio.Event()
        """Wakes a follower in this process at once. One in another process watches the folder."""
        self.progress: Progress | None = None
        """The other direction: the latest report on the turn, which its activity signals to the workflow."""
        self.allowance = Allowance()
        """What the turn may spend, as of that report."""
        self._reported = asyncio.Event()

    def report(self, progress: Progress, allowance: Allowance) -> None:
        self.progress, self.allowance = progress, allowance
        self._reported.set()
        self._reported.clear()

    async def next_report(self) -> None:
        await self._reported.wait()

    async def post(self, message: Tell) -> Path:
        """Returns the message's file."""
        path, data = self._path(message.key, message.number), message.model_dump_json().encode()
        await asyncio.to_thread(write_atomically, path, data, durable=True, replace=False)
        self.arrived.set()
        return path

    def message(self, key: int, number: int) -> Tell | None:
        """The message with this number for turn `key`, if it has come."""
        with suppress(FileNotFoundError):
            return read_recorded(Tell, self._path(key, number).read_bytes())
        return None

    def _path(self, key: int, number: int) -> Path:
        return self.folder / f"{key}.letter-{number}"
