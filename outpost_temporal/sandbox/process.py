"""Running commands so that they outlive the worker.

Each process has a key, under which it starts at most once. Its input, output and exit status are files, so any
worker on the host can follow it. `process.sh` is the half that runs in the sandbox.
"""

import asyncio
import math
import os
import shlex
import stat
import time
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.file_watch import watching
from outpost_temporal.files import read_untrusted
from outpost_temporal.sandbox.folders import Folders
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.remote.shell import RemoteShell
from outpost_temporal.sandbox.ticks import BUSY_TICK_S, QUIET_TICK_S, ticks

Stream = Literal["out", "err"]
Shell = Literal["sh", "bash"]
STREAMS: tuple[Stream, ...] = ("out", "err")

_PROBE_AFTER_S = 3
_TELL_FIRST_AFTER_S, _TELL_EVERY_S = 0.4, 15
"""When to say that a worker is attached. The limit may be near when one attaches, or be an earlier config's."""
STOP_TIMEOUT_S = 60


@dataclass(frozen=True)
class Launch:
    """A shell script to run in the workspace, and the limits that `process.sh` enforces on it."""

    script: str
    environment: Mapping[str, str] = field(default_factory=dict)
    stdin: bytes | None = None
    live_input: bool = False
    deadline_s: float | None = None
    idle_s: float | None = None
    max_output_bytes: int = 256 * 2**20
    orphan_s: float | None = None
    """Set to have it stopped sooner than other processes when no worker is attached."""
    shell: Shell | None = None
    """Set to run it in this shell with both streams as one, in the order in which a terminal would get them."""
    background: bool = False
    """Whether nobody will follow it. It then counts as attached for as long as the host has a worker, and as
    running until what it started with `&` has ended too.
    """
    kill_first: bool = False
    """Whether a stop kills its process group at once, before the rest of its tree is asked to end."""


@dataclass(frozen=True)
class Exit:
    """`reason` says why it was stopped: deadline, idle, orphan, output, lost, or the caller's own."""

    code: int
    reason: str | None = None


class _Processes(Protocol):
    """What a process needs of the `Processes` that it belongs to."""

    site: Site
    root: PurePosixPath
    orphan_s: float
    remote: RemoteShell | None
    folders: Folders

    def publish(self, name: str, data: bytes) -> None: ...

    def share(self, name: str) -> None: ...

    async def control(
        self, action: str, key: str, *details: str, environment: Mapping[str, str] = {}
    ) -> None: ...

    async def stop(self, key: str, reason: str) -> None: ...


class Process:
    """A handle on one process. It holds no state, so any worker on the host can make one from the key."""

    def __init__(self, processes: _Processes, key: str) -> None:
        self._processes = processes
        self.key = key
        self.attached = False
        """Whether `start` found it started."""
        self.deadline_s: float | None = None
        """The launch's. `follow` holds the process to it if `process.sh` no longer does."""
        self._control = processes.site.control
        self._output = processes.site.output
        self._held = self._control / f"{key}.held"
        self._orphan_s = processes.orphan_s
        self._tell_at = time.monotonic() + _TELL_FIRST_AFTER_S

    @property
    def started(self) -> bool:
        return os.path.lexists(self._output / f"{self.key}.pid")

    @property
    def age_s(self) -> int:
        """For how many whole seconds it has run, the machine's sleep and the time on `hold` excluded."""
        age = self._note("age")
        return int(age) if age.isdecimal() else 0

    @property
    def is_stopped(self) -> bool:
        """Whether something has begun to stop it. It may not have exited yet."""
        return bool(self._note("reason"))

    @property
    def cutoff(self) -> int | None:
        """How many bytes of stdout it had printed when a stop began. None if none has."""
        size = self._note("cutoff")
        return int(size) if size.isdecimal() else None

    def hold(self, is_held: bool) -> None:
        """While it waits for a person, its deadline and its idle limit do not run."""
        if is_held and not self._held.exists():
            self._processes.publish(self._held.name, b"")
        elif not is_held and self._held.exists():
            self._held.unlink(missing_ok=True)
            self._processes.share(self._held.name)

    @property
    def exit(self) -> Exit | None:
        if not os.path.lexists(self._output / f"{self.key}.status"):
            return None
        code = self._note("status")
        return Exit(int(code), self._note("reason") or None) if code.isdecimal() else Exit(137, "lost")

    async def start(self, launch: Launch) -> None:
        """Start the process, unless its key has been used. The first script given for a key is the one that runs."""
        self.deadline_s = launch.deadline_s
        self._orphan_s = min(self._processes.orphan_s, launch.orphan_s or math.inf)
        if self.started:
            self.attached = True
            return
        processes = self._processes

        def lay_out() -> None:
            if launch.live_input:
                processes.publish(f"{self.key}.live", b"")
            elif launch.stdin is not None:
                processes.publish(f"{self.key}.in", launch.stdin)
            workspace = shlex.quote(str(processes.root / "workspace"))
            # As at a terminal, the shell outlives a `kill 0` of the command's own, and keeps its exit status.
            stops = [shlex.quote(str(processes.root / f"output/{key}.stopping")) for key in (self.key, "")]
            on_term = shlex.quote(f"[ ! -e {stops[0]} ] && [ ! -e {stops[1]} ] || exit 143")
            script = f"trap {on_term} TERM; cd {workspace} || exit 126; {launch.script}\n"
            if launch.kill_first:
                script = f"echo $$ >{shlex.quote(str(processes.root / f'output/{self.key}.group'))}; {script}"
            if launch.background:
                processes.publish(f"{self.key}.background", launch.script.encode())
                script = f"trap wait EXIT; {script}"
            if launch.shell:
                processes.publish(f"{self.key}.command", script.encode())
                file = shlex.quote(str(processes.root / f"control/{self.key}.command"))
                script = f"exec {launch.shell} {file} 2>&1\n"
            processes.publish(f"{self.key}.sh", script.encode())

        processes.folders.follow(self.key)
        if not (self._control / f"{self.key}.sh").exists():  # An earlier start may be about to read it.
            await asyncio.to_thread(lay_out)
        limits = (launch.deadline_s or 0, launch.idle_s or 0, self._orphan_s + 1, launch.max_output_bytes)
        mark = {"OUTPOST_PROCESS": f"{processes.site.name}/{self.key}/"}
        await processes.control(
            "run",
            self.key,
            *(str(math.ceil(limit)) for limit in limits),
            environment={**launch.environment, **mark},
        )

    def files(self, *streams: Stream) -> list[Path]:
        """Those that change when it prints to these streams, or ends."""
        return [self._output / f"{self.key}.{name}" for name in (*streams, "status")]

    async def follow(
        self, news: asyncio.Event | None = None, also: Sequence[Path] = ()
    ) -> AsyncIterator[None]:
        """Yield soon after it prints to stdout, on `news`, or when `also` change, until it has exited.

        While nothing happens, it yields less and less often, but at least every 2.5 s.
        """
        news, processes = news or asyncio.Event(), self._processes
        # A remote sandbox's files change here only when they are asked for.
        longest_s = BUSY_TICK_S if processes.remote else min(QUIET_TICK_S, processes.orphan_s / 4)
        with watching([*self.files("out"), *also], news):
            async for _ in self._supervise(ticks(news, longest_s)):
                yield

    async def _supervise(self, moments: AsyncIterator[float]) -> AsyncIterator[None]:
        """Pass the ticks on until it has exited. Meanwhile, do what `process.sh` cannot do if it is gone."""
        looked_s, probed_s, aged_s, age_s = 0.0, 0.0, 0.0, 0
        async for now_s in moments:
            await self._processes.folders.poll()
            if self.exit:
                return
            yield
            if now_s - looked_s < 0.5:
                continue
            looked_s = now_s
            self.keep_watched()
            if not (self._control / "process.sh").exists():
                message = f"The dispatch's folder, {self._control.parent}, was removed while a command ran."
                raise OutpostError(
                    "workspace", f"{message} Keep other programs from cleaning the state folder."
                )
            if self._held.exists():
                aged_s = now_s
            if (noted_s := self.age_s) != age_s:
                probed_s, aged_s, age_s = now_s, now_s, noted_s
            elif now_s - aged_s > _PROBE_AFTER_S and age_s + now_s - aged_s > (self.deadline_s or math.inf):
                await self.stop("deadline")  # Its watchdog has been killed.
            elif now_s - probed_s > _PROBE_AFTER_S and (self.started or now_s > STOP_TIMEOUT_S):
                probed_s = now_s
                await self.probe()

    async def probe(self) -> None:
        """Have it marked as lost if it is gone without a status, as after a reboot."""
        await self._processes.control("probe", self.key)

    def keep_watched(self) -> None:
        """Tell `process.sh` that a worker is attached. Otherwise it stops the process after `orphan_s`."""
        if (now := time.monotonic()) > self._tell_at:
            self._tell_at = now + min(self._orphan_s / 8, _TELL_EVERY_S)
            with suppress(OSError):  # A full disk must not end the following.
                self._processes.publish(f"{self.key}.watched", uuid.uuid4().hex.encode())

    async def wait(self) -> Exit:
        async for _ in self.follow():
            pass
        return self.exit or Exit(137, "lost")

    async def stop(self, reason: str = "stopped") -> None:
        await self._processes.stop(self.key, reason)

    def read(self, stream: Stream, offset: int, limit: int) -> bytes:
        """Raw output, which may hold secrets. A negative `offset` counts from the end."""
        return read_untrusted(self._output / f"{self.key}.{stream}", limit, offset)

    def size(self, stream: Stream) -> int:
        try:
            return (self._output / f"{self.key}.{stream}").lstat().st_size
        except FileNotFoundError:
            return 0

    def sent(self) -> list[str]:
        """The names of the writes to a live stdin so far, in order."""
        prefix = f"{self.key}.in."
        writes = (
            name.removeprefix(prefix).split(".", 1)
            for name in os.listdir(self._control)
            if name.startswith(prefix)
        )
        return [name for _, name in sorted(writes, key=lambda write: int(write[0]))]

    def send(self, name: str, data: bytes) -> None:
        """Write to a live stdin, once for each `name`. Empty `data` closes it."""
        if name in (sent := self.sent()):
            return
        self._processes.publish(f"{self.key}.in.{len(sent) + 1}.{name}", data)
        with suppress(OSError):  # If this wake-up fails, `process.sh` still looks for input every second.
            bell = os.open(self._output / f"{self.key}.bell", os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            with open(bell, "wb", buffering=0) as file:
                if stat.S_ISFIFO(os.fstat(bell).st_mode):
                    file.write(b"\n")

    def discard(self) -> None:
        """Delete the raw output, which may hold secrets. The key cannot be used again."""
        inputs = [self._control / f"{self.key}.{suffix}" for suffix in ("sh", "command", "in")]
        streams = [self._output / f"{self.key}.{stream}" for stream in STREAMS]
        # A host that takes a remote sandbox over copies all that is left in `control`.
        for file in [*streams, *(inputs if self._processes.remote and self.exit else ())]:
            with suppress(OSError):
                file.unlink()
            self._processes.folders.changed(file)

    def _note(self, name: str) -> str:
        return read_untrusted(self._output / f"{self.key}.{name}", 32).decode("ascii", "replace").strip()
