"""The processes of one dispatch: opening their sandbox, giving them files, and stopping them."""

import asyncio
import hashlib
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import resources

from outpost_temporal.domain.errors import OutpostError, Retry, SandboxLost
from outpost_temporal.files import locked, write_atomically
from outpost_temporal.sandbox.disk import Disk, LocalDisk
from outpost_temporal.sandbox.folders import Folders, SharedFolders
from outpost_temporal.sandbox.process import STOP_TIMEOUT_S, Process
from outpost_temporal.sandbox.protocol import RemoteSandbox, Sandbox, SandboxGone, Site
from outpost_temporal.sandbox.remote.disk import RemoteDisk
from outpost_temporal.sandbox.remote.folders import RemoteFolders
from outpost_temporal.sandbox.remote.shell import RemoteShell, wait_out_outages
from outpost_temporal.sandbox.ticks import BUSY_TICK_S, ticks

_SHARED = 0o644  # The sandbox's user may not be the worker's. The site's root keeps others out.


class Processes:
    """The processes of one dispatch, in its sandbox."""

    def __init__(self, sandbox: Sandbox, site: Site, orphan_s: float) -> None:
        self.sandbox = sandbox
        self.site = site
        self.root = sandbox.root(site)
        self.orphan_s = orphan_s
        self.remote = remote = RemoteShell(sandbox, site) if isinstance(sandbox, RemoteSandbox) else None
        """The way into a sandbox that shares no folder with the worker. None for any other."""
        self.folders: Folders = RemoteFolders(remote, site) if remote else SharedFolders()
        self.disk: Disk = RemoteDisk(remote, self.root) if remote else LocalDisk(site, self.root)

    def __getitem__(self, key: str) -> Process:
        return Process(self, key)

    @property
    def installed(self) -> bool:
        """Whether the sandbox has been opened and not yet closed."""
        return (self.site.root / "installed").exists()

    async def install(self, epoch: int = 0) -> None:
        """Make the site's folders, and open its sandbox. A remote one may be taken over from an earlier epoch."""
        site = self.site
        if self.remote and self.installed:
            return  # If it has gone since, a new one would lack all that the worker has noted of it.

        def lay_out() -> None:
            for folder in (site.workspace, site.home, site.output, site.control):
                folder.mkdir(exist_ok=True)
            site.control.chmod(0o755)
            if site.borrowed and not self.remote and not site.objects.is_symlink():
                site.objects.symlink_to(site.borrowed[0])

        await asyncio.to_thread(lay_out)
        try:
            await self.sandbox.open(site)
        except SandboxGone as error:
            raise (SandboxLost(str(error)) if self.remote else error) from None
        await self.folders.attach(epoch)
        self.publish("process.sh", resources.files(__package__).joinpath("process.sh").read_bytes())
        await self.folders.sync()
        (site.root / "installed").touch()

    async def uninstall(self) -> bool:
        """Close the sandbox. False if it was never opened, and its service cannot say whether any part of it exists."""
        try:
            await self.sandbox.close(self.site)
        except Retry:
            if self.installed:
                raise
            return False
        (self.site.root / "installed").unlink(missing_ok=True)
        return True

    async def sync(self) -> None:
        """Bring the worker's and a remote sandbox's folders in step. Call it before a `Process` is looked at."""
        if self.remote and self.installed:
            await self.folders.sync()

    def was_rebuilt(self) -> bool:
        """Whether the sandbox has been replaced since this was last asked."""
        with suppress(FileNotFoundError):
            (self.site.root / "rebuilt").unlink()
            return True
        return False

    def running_jobs(self) -> list[str]:
        """The scripts of the background processes that have not ended. They may hold secrets."""
        files = sorted(self.site.control.glob("*.background"))
        return [file.read_text("utf-8") for file in files if self[file.stem].exit is None]

    def keep_watched(self) -> None:
        """Tell `process.sh` that the host has a worker. Otherwise it stops background jobs after `orphan_s`."""
        with suppress(OSError):
            self.publish("watched", uuid.uuid4().hex.encode())

    def publish(self, name: str, data: bytes) -> None:
        """Put a file where the sandbox can read it."""
        write_atomically(self.site.control / name, data, mode=_SHARED)
        self.share(name)

    def share(self, name: str) -> None:
        """See that the sandbox has this file or folder of `control` as it is now, before the next command starts."""
        self.folders.changed(self.site.control / name)

    async def control(
        self, action: str, key: str, *details: str, environment: Mapping[str, str] = {}
    ) -> None:
        """Run one action of `process.sh`. If a sandbox around shared folders has died, it is opened again first."""
        script = str(self.root / "control/process.sh")
        arguments = ["sh", script, action, str(self.root), self.site.name, key, *details]
        number = _number(self.site.name, 11) + (_number(key, 7) if key else "")
        spawn = partial(self.sandbox.spawn, self.site, arguments, {**environment, "OUTPOST_NUMBER": number})
        if self.remote:
            await self.folders.sync()
            await wait_out_outages(spawn)
            return
        for attempt in range(3):
            try:
                await spawn()
                return
            except SandboxGone as error:
                if attempt == 2 or not self.installed:
                    message = f"The sandbox cannot run commands: {error}. Check its image and its limits."
                    raise OutpostError("sandbox", message) from None
            async with locked(self.site.root / "rebuild.lock"):
                (self.site.root / "rebuilt").touch()
                await self.sandbox.open(self.site)

    async def stop(self, key: str = "", reason: str = "stopped") -> None:
        """End the tree of one process, or of all, and return when it is gone."""
        done = self[f"stopped-{uuid.uuid4().hex}"]
        receipt = f"{done.key}.status"
        self.folders.follow(done.key)
        await self.control("stop", key, reason, receipt)
        closed = False
        async for waited_s in ticks(asyncio.Event(), BUSY_TICK_S):
            await self.folders.poll()
            if done.exit:
                await self.folders.sync()
                return
            if waited_s > STOP_TIMEOUT_S / 4 and self.sandbox.isolated and not (closed or self.remote):
                # At its limit of processes, a sandbox has no room for the one that would stop the others.
                await self.sandbox.close(self.site)
                await self.control("stop", key, reason, receipt)
                closed = True
            if waited_s > STOP_TIMEOUT_S:
                raise OutpostError(
                    "sandbox", "The sandbox did not stop its processes. Check the host's load."
                )


def _number(name: str, digits: int) -> str:
    """A number of exactly that many digits, which stands for the name. `process.sh` says what it is for."""
    least = 10 ** (digits - 1)
    return str(least + int(hashlib.sha256(name.encode()).hexdigest(), 16) % (9 * least))
