import asyncio
import inspect
import threading

import psutil
from temporalio.service import RPCError

from outpost_temporal.client import UNANSWERED


async def until(condition, timeout_s=120):
    """The first true value of `condition`, which may be async."""
    async with asyncio.timeout(timeout_s):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)


async def status_when(run, **expected):
    """The dispatch's status, once it has the expected values."""

    async def matching():
        try:
            status = await run.status()
        except RPCError as error:
            if error.status not in UNANSWERED:
                raise
            return None
        matches = all(getattr(status, name) == value for name, value in expected.items())
        assert matches or status.phase != "done", status.result
        return matches and status

    return await until(matching)


class Gate:
    """Holds the scripted model's thread until the test opens it."""

    def __init__(self):
        self.arrivals = 0
        self._open = threading.Event()

    def __call__(self):
        self.arrivals += 1
        self._open.wait(120)

    async def reached(self, times=1):
        await until(lambda: self.arrivals >= times)

    def open(self):
        self._open.set()


class Latch:
    """Holds a shell command until the test opens it, and counts how often the command started."""

    def __init__(self, folder):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
        self._log, self._opened = folder / "started", folder / "opened"
        self.command = f"echo $$ >> '{self._log}'; until [ -e '{self._opened}' ]; do sleep 0.05; done"

    @property
    def starts(self):
        return len(self._log.read_text().split()) if self._log.exists() else 0

    async def reached(self, times=1):
        await until(lambda: self.starts >= times)

    def open(self):
        self._opened.touch()


def processes_of(journal):
    """The live processes of the dispatch whose `status.journal` this is."""
    return [
        process
        for process in psutil.process_iter(["environ", "name"])
        if (process.info["environ"] or {}).get("OUTPOST_PROCESS", "").startswith(f"{journal}/")
    ]
