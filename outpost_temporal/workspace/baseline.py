"""A workspace as it was before the agent began, against which its changes are found."""

import asyncio
import hashlib
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from outpost_temporal.files import open_untrusted
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.workspace.disk import Stamp, git_mode, read_snapshot, write_snapshot
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.inspection import GITLINK
from outpost_temporal.workspace.source import Source

_AFTER_CHECKOUT, _AFTER_SETUP = "after-checkout.json", "after-setup.json"


async def note_checkout(site: Site) -> None:
    await asyncio.to_thread(write_snapshot, site.workspace, site.root / _AFTER_CHECKOUT)


async def note_setup(site: Site) -> None:
    await asyncio.to_thread(write_snapshot, site.workspace, site.root / _AFTER_SETUP)


@dataclass(frozen=True)
class Baseline:
    files: dict[str, Stamp]
    """Those of the fresh checkout, the submodules' included."""
    after_setup: dict[str, Stamp]
    """The same, if there was no `setup`."""
    links: dict[str, str]
    """The commit of each submodule, by its path."""
    _site: Site
    _source: Source
    _base: str

    @classmethod
    async def load(cls, site: Site, source: Source, base: str) -> Self:
        files, after_setup, folders = await asyncio.gather(
            asyncio.to_thread(read_snapshot, site.root / _AFTER_CHECKOUT),
            asyncio.to_thread(read_snapshot, site.root / _AFTER_SETUP),
            _entries(source, base, "-d"),
        )
        if files is None:
            # 0.1.0 made this clone, and took no snapshot. With these stamps, each file's content is compared.
            entries = await _entries(source, base)
            files = {path: (int(mode, 8), 0, 0, 0) for path, (mode, _) in entries.items() if mode != GITLINK}
        links = {path: oid for path, (mode, oid) in folders.items() if mode == GITLINK}
        return cls(files, after_setup or files, links, site, source, base)

    async def changed(self, now: Mapping[str, Stamp]) -> set[str]:
        """Those of the files `now` that are new, or whose bytes or mode may differ from the checkout's.

        A file that was only touched, or written back as it was, does not count. Git might store it differently
        than the base does, if the base has line endings that its own attributes forbid.
        """
        changed = {path for path, stamp in now.items() if self.files.get(path) != stamp}
        alike = [path for path in changed if _may_be_the_same(self.files.get(path), now[path])]
        if alike:
            entries = await _entries(self._source, self._base)
            changed -= await asyncio.to_thread(
                lambda: {
                    path for path in alike if path in entries and self._has_bytes_of(path, entries[path][1])
                }
            )
        return changed

    async def blob_ids(self) -> set[str]:
        return {oid for _mode, oid in (await _entries(self._source, self._base)).values()}

    async def content(self, path: str) -> bytes:
        """A file as the base stores it. Empty if the base has none there."""
        text = await ask_git(self._source.path, "cat-file", "blob", f"{self._base}:{path}")
        return os.fsencode(text or "")

    def _has_bytes_of(self, path: str, oid: str) -> bool:
        try:
            return _blob_id(self._site.workspace / path, "sha256" if len(oid) == 64 else "sha1") == oid
        except OSError:
            return False


def _may_be_the_same(before: Stamp | None, now: Stamp) -> bool:
    if before is None or not stat.S_ISREG(now[0]) or git_mode(before) != git_mode(now):
        return False
    _mode, size, inode, _ctime = before
    return size == now[1] or inode == 0


def _blob_id(path: Path, algorithm: str) -> str | None:
    if (file := open_untrusted(path)) is None:
        return None
    with file:
        digest = hashlib.new(algorithm, f"blob {os.fstat(file.fileno()).st_size}\0".encode())
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


async def _entries(source: Source, commit: str, *options: str) -> dict[str, tuple[str, str]]:
    """The mode and the id of each entry of a commit's tree, by path."""
    listing = await source.git("ls-tree", "-r", "-z", "--full-tree", *options, commit)
    entries = (entry.split("\t", 1) for entry in listing.split("\0")[:-1])
    return {path: (details[:6], details.rpartition(" ")[2]) for details, path in entries}
