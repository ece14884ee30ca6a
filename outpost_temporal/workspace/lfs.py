"""A workspace's Git LFS files: real content going in, and verified objects coming out."""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.workspace.gitconfig import config_entry
from outpost_temporal.workspace.history import accepted_refs
from outpost_temporal.workspace.lfs_pointers import Pointer, has_lfs_rules, new_pointers, pointers_in
from outpost_temporal.workspace.lfs_store import LfsStore, copy_object, object_path
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.origin import Origin, Unavailable
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Source

MAX_BYTES = 5 * 2**30
MAX_FILES = 20_000


class LargeFiles:
    def __init__(self, processes: Processes, source: Source, repository: Repository) -> None:
        self._processes = processes
        self._source = source
        self._repository = repository
        self._given = processes.site.control / "lfs"
        self._made = processes.site.output / "lfs"
        self._bytes_left, self._files_left = MAX_BYTES, MAX_FILES

    def install_filter(self) -> None:
        """Have git in the clone use `lfs.sh`. Call it after each staging of the clone's config."""
        processes = self._processes
        processes.publish("lfs.sh", resources.files(__package__).joinpath("lfs.sh").read_bytes())
        script = shlex.quote(str(processes.root / "control/lfs.sh")).replace("%", "%%")
        self._configure(
            ("filter.lfs.clean", f"sh {script} clean"),
            ("filter.lfs.smudge", f"sh {script} smudge"),
            ("filter.lfs.required", "true"),
            ("lfs.storage", str(processes.root / "output/lfs")),
            ("lfs.skipDownloadErrors", "true"),
        )

    def disable_filter(self) -> None:
        """Have git store every file as it is on disk, which leaves no object that a save could miss."""
        self._configure(
            *((f"filter.lfs.{key}", "") for key in ("process", "clean", "smudge")),
            ("filter.lfs.required", "false"),
        )

    def adopt_old_clone(self) -> None:
        """A clone that 0.1.0 made has the filter off only in its own config, which the save does not read."""
        if b'[filter "lfs"]' not in self._config():
            self.disable_filter()

    def _configure(self, *settings: tuple[str, str]) -> None:
        entries = os.fsencode("".join(config_entry(*setting) for setting in settings))
        self._processes.publish("gitconfig", self._config() + entries)

    def _config(self) -> bytes:
        with suppress(FileNotFoundError):
            return (self._processes.site.control / "gitconfig").read_bytes()
        return b""

    async def own_store(self) -> LfsStore:
        origin = await Origin.of(self._source, self._repository)
        return await LfsStore.of(self._source, origin, origin.remote)

    async def provide(self, store: LfsStore, commit: str, prefix: str = "") -> list[str]:
        """Put a commit's objects where a checkout finds them. Returns warnings, with `prefix` before each path."""
        if not self._repository.lfs or not await has_lfs_rules(store.source, commit):
            return []
        files = {
            prefix + path: pointer for path, pointer in (await pointers_in(store.source, commit)).items()
        }
        excess = self._beyond_limits(files)
        wanted = {
            pointer
            for path, pointer in files.items()
            if path not in excess and not self.given(pointer.oid).exists()
        }
        lacking, cause = await _obtain(store, wanted, commit)
        await asyncio.to_thread(self._give, store, wanted - lacking)
        self.share(pointer.oid for pointer in files.values())
        what = "These Git LFS files are only pointers in the workspace"
        limits = f"a checkout gets at most {MAX_FILES:,} files and {MAX_BYTES / 2**30:g} GiB"
        return [
            *naming(f"{what} ({limits})", excess),
            *naming(f"{what} ({cause})", [path for path, pointer in files.items() if pointer in lacking]),
        ]

    def _beyond_limits(self, files: dict[str, Pointer]) -> set[str]:
        """Count the files against the limits, smallest first, and return those that do not fit."""
        excess = set()
        for path, pointer in sorted(files.items(), key=lambda item: item[1].size):
            if self._files_left and pointer.size <= self._bytes_left:
                self._files_left -= 1
                self._bytes_left -= pointer.size
            else:
                excess.add(path)
        return excess

    def given(self, oid: str) -> Path:
        """Where the worker puts an object for the sandbox to read."""
        return self._given / oid

    def make_room(self) -> None:
        self._given.mkdir(exist_ok=True)
        self._given.chmod(0o755)

    def _give(self, store: LfsStore, pointers: Collection[Pointer]) -> None:
        self.make_room()
        for pointer in pointers:
            _link_or_copy(store.path(pointer), self.given(pointer.oid))

    def share(self, oids: Iterable[str]) -> None:
        """Say that these objects have been put in their `given` places."""
        for oid in oids:
            if self.given(oid).exists():
                self._processes.share(f"lfs/{oid}")

    async def made(self) -> dict[str, Path]:
        """The objects that only the sandbox has, by their ids. Their content is not checked."""
        await self._processes.folders.fetch(self._made / "objects")
        return await asyncio.to_thread(
            lambda: {
                file.name: file
                for file in self._made.glob("objects/*/*/*")
                if re.fullmatch("[0-9a-f]{64}", file.name) and not file.is_symlink()
            }
        )

    async def keep(self, tips: Sequence[str], base: str) -> None:
        """Put the objects of the new commits in the source's store. Raises if one cannot be had."""
        for tip in tips:
            if pointers := await new_pointers(self._source, tip, [base]):
                await self._require(pointers, tip, base)

    async def upload(self, tips: Sequence[str]) -> None:
        """Send a remote the objects of the commits that it lacks. An earlier dispatch may have made some of those."""
        for tip in tips:
            if pointers := await new_pointers(self._source, tip, accepted_refs(self._source)):
                await self._upload(pointers, tip)

    async def _require(self, pointers: set[Pointer], tip: str, base: str) -> None:
        store = await self.own_store()
        made = await self.made()
        absent = await asyncio.to_thread(self._keep, store, pointers)
        # A pointer that came from another branch is no loss, and neither is text that only looks like one.
        if unknown := absent & await new_pointers(self._source, tip, [base, "--branches", "--remotes"]):
            files = await pointers_in(self._source, tip)
            needed = {pointer for pointer in unknown if pointer in files.values() or pointer.oid in made}
            lost, cause = await _obtain(store, needed, tip)
            if lost:
                names = {pointer: path for path, pointer in files.items()}
                what = f"No commit was saved, since these Git LFS pointers have no intact content ({cause})"
                raise OutpostError("workspace", naming(what, [names.get(it, it.oid) for it in lost])[0])

    async def _upload(self, pointers: set[Pointer], tip: str) -> None:
        store = await self.own_store()
        if kept := pointers - await asyncio.to_thread(store.lacking, pointers):
            try:
                await store.upload(kept, tip)
            except Unavailable as cause:
                raise OutpostError(
                    "workspace",
                    f"No commit was pushed, since the Git LFS files could not be uploaded: {cause}.",
                ) from None

    def _keep(self, store: LfsStore, pointers: set[Pointer]) -> set[Pointer]:
        """Copy the objects that the store lacks out of the sandbox. Returns those that it still lacks."""
        return {
            pointer
            for pointer in store.lacking(pointers)
            if not copy_object(self.given(pointer.oid), store.path(pointer), pointer)
            and not copy_object(object_path(self._made, pointer.oid), store.path(pointer), pointer)
        }


def _link_or_copy(file: Path, target: Path) -> None:
    with suppress(OSError):  # The store may be on another disk.
        if file.stat().st_mode & 0o004:
            os.link(file, target)
            return
    draft = target.with_suffix(".draft")
    shutil.copyfile(file, draft)
    draft.chmod(0o444)
    draft.replace(target)


async def _obtain(store: LfsStore, pointers: set[Pointer], commit: str) -> tuple[set[Pointer], str]:
    """Download what the store lacks. Returns what it lacks even then, and why."""
    cause = "the server did not send them"
    if lacking := await asyncio.to_thread(store.lacking, pointers):
        try:
            await store.download(lacking, commit)
        except Unavailable as error:
            cause = str(error)
    return await asyncio.to_thread(store.lacking, lacking), cause
