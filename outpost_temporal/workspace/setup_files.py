"""What `setup` wrote in the workspace and the home, as an archive that only a sandbox packs and unpacks.

An archive holds nothing that lands: only ignored files, the home, and the clone's own settings and hooks. That is
checked when it is packed, and again when it has been unpacked, since a newer base may track or ignore other paths.
"""

import asyncio
import os
import re
import stat
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple, Self

from outpost_temporal.files import open_untrusted, write_atomically
from outpost_temporal.sandbox.listing import Listing
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.store.setups import KeptSetup, NotKept, require_small
from outpost_temporal.workspace.baseline import Baseline
from outpost_temporal.workspace.disk import folders_of, is_within
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.scripts import ScriptFailed, Scripts, nul_list
from outpost_temporal.workspace.source import Source

_ARCHIVE = "setup.tar"
_SETTINGS_OF_THE_CLONE = re.compile(r"workspace/\.git/(config$|hooks/|info/)")


class _Stamp(NamedTuple):
    mode: int
    size: int
    inode_and_ctime: str


@dataclass(frozen=True)
class _Survey:
    index: str
    stamps: dict[str, _Stamp]

    @classmethod
    def parse(cls, printed: bytes) -> Self:
        index, _, listing = os.fsdecode(printed).partition("\n")
        stamps = {}
        for entry in listing.split("//\n")[:-1]:
            details, _, path = entry.partition("|")
            mode, size, rest = details.split(" ", 2)
            stamps[path] = _Stamp(int(mode, 16), int(size), rest)
        return cls(index, stamps)

    def written_since(self, before: Self) -> list[str]:
        """New folders, and files and links that are new or changed. A folder comes before what it holds."""
        return sorted(
            path
            for path, stamp in self.stamps.items()
            if stat.S_IFMT(stamp.mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
            and stamp != (old := before.stamps.get(path))
            and not (old and stat.S_ISDIR(old.mode) and stat.S_ISDIR(stamp.mode))
        )


class SetupFiles:
    def __init__(self, processes: Processes, scripts: Scripts, source: Source, base: str) -> None:
        self._processes = processes
        self._scripts = scripts
        self._source = source
        self._base = base
        self._before = processes.site.root / "before-setup"

    async def identify(self) -> bytes:
        """The sandbox's processor and user, and the clone's config, which an archive may replace."""
        return await self._run("identify")

    async def note_before(self) -> None:
        """Call it before `setup` first starts."""
        await asyncio.to_thread(write_atomically, self._before, await self._run("before"), durable=True)

    @asynccontextmanager
    async def packed(self, key_files: Collection[str]) -> AsyncIterator[IO[bytes]]:
        """The archive of what was written since `note_before`. Raises `NotKept` if it cannot stand in for `setup`."""
        processes, archive = self._processes, self._processes.site.output / _ARCHIVE
        await self._require_nothing_elsewhere()
        paths = await self._written(await self._require_nothing_lands(key_files))
        await asyncio.to_thread(processes.publish, "setup.list", nul_list(paths))
        try:
            archive.unlink(missing_ok=True)
            await self._run("pack")
            await processes.folders.fetch(archive)
            if (file := open_untrusted(archive)) is None:
                raise NotKept("The sandbox made no archive. Check that its image has GNU tar.")
            with file:
                yield file
        finally:
            for path in (archive, processes.site.control / "setup.list"):
                await asyncio.to_thread(path.unlink, missing_ok=True)
                processes.folders.changed(path)

    async def lend(self, kept: KeptSetup) -> bool:
        """Put an archive where `unpack` finds it. False if it is gone or damaged."""
        return await asyncio.to_thread(kept.lend, self._processes.site.control / _ARCHIVE)

    async def unpack(self) -> bool:
        """False if that failed, or left anything that would land. The workspace is then fit only for `wipe`."""
        self._processes.share(_ARCHIVE)
        try:
            await self._run("unpack")
            await self._require_nothing_lands(())
        except (ScriptFailed, NotKept):
            return False
        finally:
            (self._processes.site.control / _ARCHIVE).unlink(missing_ok=True)
            self._processes.share(_ARCHIVE)
        return True

    async def wipe(self) -> None:
        """Empty the workspace and the home."""
        await self._processes.stop()
        await self._run("wipe")

    async def _require_nothing_elsewhere(self) -> None:
        if await self._run("running", f"{self._processes.site.name}/setup-"):
            raise NotKept("It left a process running. End that in `setup`, or do without `setup_key`.")
        _refuse(
            "The workspace or the home has mounts",
            os.fsdecode(await self._run("mounts")).splitlines(),
            "Mount them elsewhere.",
        )
        _refuse(
            "It wrote outside the workspace and the home",
            _names(await self._run("outside")),
            "Have it write there, or put these in the image.",
        )

    async def _require_nothing_lands(self, may_be_rewritten: Collection[str]) -> set[str]:
        """Returns those of `may_be_rewritten` that were written back as they were, as a lock file often is.

        Any other tracked file counts even then, since `setup` may make it from files that differ in another base.
        """
        baseline = await Baseline.load(self._processes, self._source, self._base)
        tracked, listing = baseline.files, Listing()
        await self._processes.disk.scan(listing, [""], folders_of(tracked))
        touched = {path for path, stamp in tracked.items() if listing.files.get(path) != stamp}
        harmless = touched.intersection(may_be_rewritten, listing.files)
        harmless -= await baseline.changed({path: listing.files[path] for path in harmless})
        _refuse("It wrote files that git tracks", touched - harmless, "Have it leave them alone.")
        _refuse(
            "It made files that git does not ignore",
            _names(await self._run("unignored", ".", *listing.repositories)),
            "Add them to .gitignore.",
        )
        return harmless

    async def _written(self, rewritten: Collection[str]) -> list[str]:
        printed = await self._run("survey")
        before = await asyncio.to_thread(lambda: _Survey.parse(self._before.read_bytes()))
        after = await asyncio.to_thread(_Survey.parse, printed)
        return await asyncio.to_thread(_to_pack, before, after, rewritten)

    async def _run(self, *arguments: str) -> bytes:
        return await self._scripts.run("setup.sh", *arguments)


def _to_pack(before: _Survey, after: _Survey, rewritten: Collection[str]) -> list[str]:
    _refuse("It deleted files", before.stamps.keys() - after.stamps.keys(), "Leave them out of `copy`.")
    git_folders = {path for path in before.stamps if path.endswith("/.git")}
    # Any `git status` may write the index again, so its entries are compared instead.
    unchanged = {f"{folder}/index" for folder in git_folders} | {f"workspace/{path}" for path in rewritten}
    paths = [path for path in after.written_since(before) if path not in unchanged]
    in_git = [
        path for path in paths if is_within(path, git_folders) and not _SETTINGS_OF_THE_CLONE.match(path)
    ]
    if after.index != before.index:
        in_git.append("workspace/.git/index")
    _refuse("It changed git's own records", in_git, "Have it change only git's config and hooks.")
    require_small(sum(after.stamps[path].size for path in paths))
    return paths


def _names(printed: bytes) -> list[str]:
    return os.fsdecode(printed).split("\0")[:-1]


def _refuse(what: str, paths: Iterable[str], remedy: str) -> None:
    for cause in naming(what, list(paths)):
        raise NotKept(f"{cause} {remedy}")
