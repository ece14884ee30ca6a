"""The `Disk` of a remote sandbox, read with `find`, `stat` and `tar`, as both GNU and BusyBox have them."""

import asyncio
import os
import re
import shlex
import stat
import tarfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePosixPath
from typing import IO, TypeVar

from outpost_temporal.sandbox.listing import Listing, Stamp
from outpost_temporal.sandbox.remote.shell import RemoteShell

T = TypeVar("T")

_MAX_LINKS = 40
"""How many the kernel follows in one path."""
# No path holds two slashes in a row, so those can end a name.
_STAT = "stat -c '%f %s %i %Z %z %n//'"
_STAT_LINE = re.compile(r"([0-9a-f]+) (\d+) (\d+) (-?\d+) \S+ [\d:]+\.?(\d*) (?:[-+]\d+ )?\./(.*)", re.DOTALL)
_DENIED = "denied//\n"

# A file that is missing from a listing counts as deleted. So any fault is an error, but for a file that has gone.
_STRICTLY = """cd workspace
export TZ=UTC
status=0
{{ errors=$( ({command}) 2>&1 >&4 ) || status=$?; }} 4>&1
case $status in 0 | 123) ;; *) echo "It exited with $status. $errors" >&2 && exit 1 ;; esac
[ -n "$errors" ] || [ $status = 0 ] || exit 1
[ -n "$errors" ] || exit 0
usual='No such file or directory|Not a directory|Permission denied|Too many levels of symbolic links'
if printf '%s\\n' "$errors" | grep -vE ": ($usual)$" >&2; then exit 1; fi
case $errors in *'Permission denied'*) printf '{denied}' ;; esac"""

# Only GNU's `find` can print where a link leads. The second way takes a process for each.
_LINKS = """cd workspace
links() { find . -name .git -prune -o -type l "$@"; }
links -printf '%p\\0%l\\0' 2>/dev/null ||
    links -exec sh -c 'for link; do printf "%s\\0%s\\0" "$link" "$(readlink "$link")"; done' - {} + || :"""


class RemoteDisk:
    def __init__(self, shell: RemoteShell, root: PurePosixPath) -> None:
        self._shell = shell
        self._workspace = root / "workspace"
        self._links: dict[PurePosixPath, str] = {}
        self._names: set[str] = set()

    async def scan(
        self, listing: Listing, folders: Collection[str], within: Collection[str] | None = None
    ) -> None:
        limit = "-name .git -prune -print0 -o" if within is None else "-maxdepth 1"
        # A pipeline has the status of its last command alone, so the first reports its own failure.
        find = (
            f"""xargs -0 sh -c 'exec find "$@" {limit} -print0' - || [ $? = 123 ] || echo find failed >&2"""
        )
        stamps, was_denied = await self._stat(
            f"{{ {find}; }} | xargs -0 -r {_STAT}", [*folders, *(within or ())]
        )
        await asyncio.to_thread(_walk, listing, stamps, folders, within)
        is_explained = any(not _is_readable(stamp) for stamp in stamps.values() if stat.S_ISDIR(stamp[0]))
        if was_denied and not is_explained:  # A folder of another user's. Nothing may count as deleted then.
            listing.unreadable += folders

    async def stamps(self, paths: Iterable[str]) -> dict[str, Stamp]:
        return (await self._stat(f"xargs -0 {_STAT}", paths))[0]

    async def _stat(self, command: str, paths: Iterable[str]) -> tuple[dict[str, Stamp], bool]:
        """The stamps that the command prints for these paths, and whether it was denied any."""
        if not (names := _as_input(paths)):
            return {}, False
        with await self._shell.receive(_STRICTLY.format(command=command, denied=_DENIED), names) as file:
            text = os.fsdecode(file.read())
        return await asyncio.to_thread(_parse, text.removesuffix(_DENIED)), text.endswith(_DENIED)

    async def read(
        self, paths: Iterable[str], reader: Callable[[str, IO[bytes], int], T], having: str | None = None
    ) -> dict[str, T]:
        files = [path for path, stamp in (await self.stamps(paths)).items() if stat.S_ISREG(stamp[0])]
        if having and files:
            search = f"cd workspace; xargs -0 grep -lsE -e {shlex.quote(having)} || [ $? = 123 ]"
            matching = set(os.fsdecode(await self._shell.run(search, _as_input(files))).split("\n"))
            files = [path for path in files if f"./{path}" in matching or "\n" in path]
        if not files:
            return {}
        # A file that changes meanwhile is no fault here. Its stamp tells the caller.
        pack = "cd workspace; xargs -0 tar -cf - 2>/dev/null || [ $? = 123 ]"
        with await self._shell.receive(pack, _as_input(files)) as archive:
            return await asyncio.to_thread(_read_archive, archive, reader)

    async def survey(self, *, names: bool = False) -> None:
        with await self._shell.receive(_LINKS) as file:
            fields = os.fsdecode(file.read()).split("\0")[:-1]
        self._links = {
            self._workspace / link: to for link, to in zip(fields[::2], fields[1::2], strict=False)
        }
        if names:
            with await self._shell.receive("cd workspace; find . -name .git -prune -o -print0 || :") as file:
                self._names = {name.removeprefix("./") for name in os.fsdecode(file.read()).split("\0")}

    def resolve(self, path: PurePosixPath) -> PurePosixPath:
        """Only the links in the workspace are known, and are followed."""
        real, pending, followed = PurePosixPath("/"), list(reversed(path.parts)), 0
        while pending:
            part = pending.pop()
            real = real.parent if part == ".." else real / part
            if real in self._links and (followed := followed + 1) <= _MAX_LINKS:
                pending += reversed(PurePosixPath(self._links[real]).parts)
                real = real.parent
        return real

    def exists(self, path: str) -> bool:
        return path in self._names


def _as_input(paths: Iterable[str]) -> bytes:
    """For `xargs -0`. With `./` in front, no name passes for an option."""
    return os.fsencode("".join(f"./{path}\0" for path in dict.fromkeys(paths)))


def _parse(text: str) -> dict[str, Stamp]:
    stamps = {}
    for entry in text.removesuffix("//\n").split("//\n") if text else ():
        if (found := _STAT_LINE.fullmatch(entry)) is None:
            raise ValueError(f"The sandbox's `stat` printed {entry[:200]!r}, which is not understood")
        mode, size, inode, seconds, fraction, path = found.groups()
        stamps[path] = int(mode, 16), int(size), int(inode), int(seconds + fraction.ljust(9, "0"))
    return stamps


def _is_readable(folder: Stamp) -> bool:
    return folder[0] & 0o500 == 0o500


def _walk(
    listing: Listing, stamps: dict[str, Stamp], folders: Collection[str], within: Collection[str] | None
) -> None:
    by_folder: dict[str, list[tuple[str, Stamp]]] = defaultdict(list)
    for path, stamp in stamps.items():
        folder, _, name = path.rpartition("/")
        if name:
            by_folder[folder].append((name, stamp))

    def children(folder: str) -> list[tuple[str, Stamp]]:
        if folder in stamps and stat.S_ISDIR(stamps[folder][0]) and not _is_readable(stamps[folder]):
            raise PermissionError(folder)
        return by_folder[folder]

    listing.walk(children, folders, within)


def _read_archive(archive: IO[bytes], reader: Callable[[str, IO[bytes], int], T]) -> dict[str, T]:
    found: dict[str, T] = {}
    with tarfile.open(fileobj=archive, mode="r:", ignore_zeros=True) as tar:
        for member in tar:
            path = member.name.removeprefix("./")
            if member.islnk() and (first := member.linkname.removeprefix("./")) in found:
                found[path] = found[first]
            elif member.isreg() and (content := tar.extractfile(member)):
                found[path] = reader(path, content, member.size)
    return found
