"""The `Folders` of a remote sandbox: the worker sends it what has changed, and asks for new output."""

import asyncio
import os
import shlex
import shutil
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO

from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.remote.changes import Changes
from outpost_temporal.sandbox.remote.notes import Notes
from outpost_temporal.sandbox.remote.output import OutputRequest
from outpost_temporal.sandbox.remote.shell import RemoteShell

_LONGEST_POLL_S = 0.5

_WHAT_A_NEW_HOST_NEEDS = """cd control
for file in * git/info/*; do
    case $file in *.bundle | owner*) ;; *) [ ! -f "$file" ] || printf './%s\\0' "$file" ;; esac
done | xargs -0 -r tar -cf -"""
# The output of a process is deleted once its result is stored.
_KEYS_IN_USE = 'for file in output/*.out; do [ ! -f "$file" ] || echo "${file#output/}"; done'


class RemoteFolders:
    def __init__(self, shell: RemoteShell, site: Site) -> None:
        self._shell = shell
        self._site = site
        self._notes = Notes(site)
        self._followed = site.root / "followed"
        """Has a file for each key, so that all the host's worker processes follow the same."""
        self._changed: set[Path] = set()
        self._noting = threading.Lock()
        self._syncing = asyncio.Lock()
        self._has_synced = False
        self._is_urgent = False
        self._synced_at = self._active_at = 0.0

    async def attach(self, epoch: int) -> None:
        """If the sandbox has been at work for another host, copy back what that one knew of it."""
        await self._shell.claim(epoch)
        self._notes.clear()
        for folder in (self._followed, self._site.output):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        with await self._shell.receive(_WHAT_A_NEW_HOST_NEEDS) as archive:
            await asyncio.to_thread(_unpack, archive, self._notes.place_of)
        for name in (await self._shell.run(_KEYS_IN_USE)).decode(errors="replace").splitlines():
            self.follow(PurePosixPath(name).stem)

    def changed(self, path: Path) -> None:
        with self._noting:
            self._changed.add(path)
            self._is_urgent |= not path.name.endswith("watched")

    def follow(self, key: str) -> None:
        (self._followed / key).touch()
        self._active_at = time.monotonic()

    async def poll(self) -> None:
        now = time.monotonic()
        if self._is_urgent or now - self._synced_at >= min(_LONGEST_POLL_S, (now - self._active_at) / 8):
            await self.sync()

    async def sync(self) -> None:
        asked_at = time.monotonic()
        async with self._syncing:
            if self._synced_at < asked_at:  # Otherwise, a sync that began later has done the work.
                began_at = time.monotonic()
                while await self._exchange():
                    pass
                self._synced_at, self._has_synced = began_at, True

    async def _exchange(self) -> bool:
        """Send the changes, and take the output, in one call. True if there is more output."""
        keys = os.listdir(self._followed)
        with self._noting:
            paths, self._changed = self._changed | set(self._notes.changed()), set()
            was_urgent, self._is_urgent = self._is_urgent, False
        if not self._has_synced:  # A worker that died may have written these, and not sent them.
            paths |= {path for key in keys for path in self._site.control.glob(f"{key}.*")}
        try:
            changes = await asyncio.to_thread(Changes, self._site, self._notes, paths)
            request = OutputRequest(self._site, keys)
            with changes.archive:
                request.take(await self._shell.send(changes.archive, changes.script + request.script))
        except BaseException:
            with self._noting:
                self._changed |= paths
            raise
        for key in request.ended:
            (self._followed / key).unlink(missing_ok=True)
        if was_urgent or request.has_news:
            self._active_at = time.monotonic()
        return request.is_partial

    async def fetch(self, path: Path) -> None:
        def place_of(name: str) -> Path | None:
            return self._site.root / name if name in wanted else None

        top = shlex.quote(str(path.relative_to(self._site.root)))
        listed = await self._shell.run(f"[ ! -e {top} ] || find {top} -type f -print0")
        files = (self._site.root / name for name in os.fsdecode(listed).split("\0")[:-1])
        wanted = {
            str(file.relative_to(self._site.root))
            for file in files
            if file.is_relative_to(path) and ".." not in file.parts and not file.exists()
        }
        if wanted:
            names = os.fsencode("".join(f"{name}\0" for name in wanted))
            with await self._shell.receive("xargs -0 tar -cf -", names) as archive:
                await asyncio.to_thread(_unpack, archive, place_of)


def _unpack(archive: IO[bytes], place_of: Callable[[str], Path | None]) -> None:
    """Write the regular files for which `place_of` has a place. The archive may be several, one after the other."""
    if not archive.read(1):
        return
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r:", ignore_zeros=True) as tar:
        for member in tar:
            place = place_of(member.name.removeprefix("./")) if member.isreg() else None
            if place and (content := tar.extractfile(member)):
                place.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=place.parent, prefix=".draft-", delete=False) as draft:
                    shutil.copyfileobj(content, draft)
                os.replace(draft.name, place)
