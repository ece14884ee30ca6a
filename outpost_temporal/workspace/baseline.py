"""A workspace as it was before the agent began, against which its changes are found."""

import asyncio
import hashlib
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO, Self

from outpost_temporal.sandbox.disk import Disk
from outpost_temporal.sandbox.listing import Stamp
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.workspace.disk import git_mode, read_snapshot, write_snapshot
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.inspection import GITLINK
from outpost_temporal.workspace.source import Source

_AFTER_CHECKOUT, _AFTER_SETUP = "after-checkout.json", "after-setup.json"


async def note_checkout(processes: Processes) -> None:
    await write_snapshot(processes.disk, processes.site.root / _AFTER_CHECKOUT)


async def note_setup(processes: Processes) -> None:
    await write_snapshot(processes.disk, processes.site.root / _AFTER_SETUP)


@dataclass(frozen=True)
class Baseline:
    files: dict[str, Stamp]
    """Those of the fresh checkout, the submodules' included."""
    after_setup: dict[str, Stamp]
    """The same, if there was no `setup`."""
    links: dict[str, str]
    """The commit of each submodule, by its path."""
    _disk: Disk
    _source: Source
    _base: str

    @classmethod
    async def load(cls, processes: Processes, source: Source, base: str) -> Self:
        site = processes.site
        files, after_setup, folders = await asyncio.gather(
            asyncio.to_thread(read_snapshot, site.root / _AFTER_CHECKOUT),
            asyncio.to_thread(read_snapshot, site.root / _AFTER_SETUP),
            tree_entries(source, base, "-d"),
        )
        if files is None:
            # 0.1.0 made this clone, and took no snapshot. With these stamps, each file's content is compared.
            entries = await tree_entries(source, base)
            files = {path: (int(mode, 8), 0, 0, 0) for path, (mode, _) in entries.items() if mode != GITLINK}
        links = {path: oid for path, (mode, oid) in folders.items() if mode == GITLINK}
        return cls(files, after_setup or files, links, processes.disk, source, base)

    async def changed(self, now: Mapping[str, Stamp]) -> set[str]:
        """Those of the files `now` that are new, or whose bytes or mode may differ from the checkout's.

        A file that was only touched, or written back as it was, does not count. Git might store it differently
        than the base does, if the base has line endings that its own attributes forbid.
        """
        changed = {path for path, stamp in now.items() if self.files.get(path) != stamp}
        alike = [path for path in changed if _may_be_the_same(self.files.get(path), now[path])]
        if alike:
            entries = await tree_entries(self._source, self._base)
            algorithm = "sha256" if len(self._base) == 64 else "sha1"
            ids = await self._disk.read(entries.keys() & alike, partial(_blob_id, algorithm))
            changed -= {path for path, oid in ids.items() if oid == entries[path][1]}
        return changed

    async def blob_ids(self) -> set[str]:
        return {oid for _mode, oid in (await tree_entries(self._source, self._base)).values()}

    async def content(self, path: str) -> bytes:
        """A file as the base stores it. Empty if the base has none there."""
        text = await ask_git(self._source.path, "cat-file", "blob", f"{self._base}:{path}")
        return os.fsencode(text or "")


def _may_be_the_same(before: Stamp | None, now: Stamp) -> bool:
    if before is None or not stat.S_ISREG(now[0]) or git_mode(before) != git_mode(now):
        return False
    _mode, size, inode, _ctime = before
    return size == now[1] or inode == 0


def _blob_id(algorithm: str, _path: str, file: IO[bytes], size: int) -> str:
    digest = hashlib.new(algorithm, f"blob {size}\0".encode())
    while chunk := file.read(2**20):
        digest.update(chunk)
    return digest.hexdigest()


async def tree_entries(source: Source, commit: str, *options: str) -> dict[str, tuple[str, str]]:
    """The mode and the id of each entry of a commit's tree, by path."""
    listing = await source.git("ls-tree", "-r", "-z", "--full-tree", *options, commit)
    entries = (entry.split("\t", 1) for entry in listing.split("\0")[:-1])
    return {path: (details[:6], details.rpartition(" ")[2]) for details, path in entries}
