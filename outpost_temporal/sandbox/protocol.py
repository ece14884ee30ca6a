"""What Outpost asks of a sandbox: to start a process beside a dispatch's folders, or beside copies of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class Site:
    """A dispatch's folders on the worker's machine.

    A sandbox shows `workspace`, `home`, `output` and `control` side by side, the last read-only. Beside
    them it shows the first of `borrowed` as `objects`, and any others at their own paths, all read-only.
    An isolated sandbox must show nothing else of `root`.
    """

    name: str
    root: Path
    borrowed: tuple[Path, ...] = ()

    @property
    def workspace(self) -> Path:
        return self.root / "workspace"

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def output(self) -> Path:
        return self.root / "output"

    @property
    def control(self) -> Path:
        return self.root / "control"

    @property
    def objects(self) -> Path:
        return self.root / "objects"

    @property
    def gateway_socket(self) -> Path:
        """Where the gateway listens for this site, if its sandbox has a relay."""
        return self.control / "gateway"


class SandboxGone(Exception):
    """Raise it when a site's sandbox no longer exists.

    One that shares the worker's folders is then opened again around them. A remote one is replaced, and the work is
    restored from the last checkpoint.
    """


class Sandbox(Protocol):
    """One object serves all the dispatches of an agent. Each method may be called again after a crash."""

    @property
    def isolated(self) -> bool:
        """Whether a command in it is kept from harming the host."""

    @property
    def live_input(self) -> bool:
        """Whether a process in it can be given input while it runs, which takes `mkfifo`."""

    def root(self, site: Site) -> PurePosixPath:
        """The folder that holds the site's folders, as a process in the sandbox sees it."""

    async def open(self, site: Site) -> None:
        """Make the site's sandbox ready, or find it so."""

    async def spawn(self, site: Site, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        """Start a process that outlives the worker, with no standard streams, and do not wait for it.

        `environment` may hold secrets, so it must reach no command line.
        """

    async def close(self, site: Site) -> None:
        """Free what `open` took."""


@runtime_checkable
class RemoteSandbox(Sandbox, Protocol):
    """A sandbox that shares no folder with the worker. It is known by having `execute`.

    It has five folders of its own under `root`, which `open` makes. Processes write `workspace`, `home` and `output`,
    and only read `control` and `objects`. Outpost copies what has to travel. A site has the same `name` on every host,
    so an `open` that finds the sandbox by that name lets another host take it over alive.

    Any error of `spawn` or `execute` but `SandboxGone` and `OutpostError` is an outage: the call is repeated.
    """

    async def execute(self, site: Site, script: str, input: bytes) -> bytes:
        """Run a `sh` script to its end with `input` as stdin, and return its stdout, whatever its exit status.

        It must be able to read and write all five folders.
        """
