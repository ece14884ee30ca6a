"""How the worker reads a workspace, whether that is on its own disk or in a remote sandbox."""

import asyncio
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Protocol, TypeVar

from outpost_temporal.files import open_untrusted
from outpost_temporal.sandbox.listing import Listing, Stamp
from outpost_temporal.sandbox.protocol import Site

T = TypeVar("T")


class Disk(Protocol):
    """Paths are relative to the workspace, unless a method says otherwise."""

    async def scan(
        self, listing: Listing, folders: Collection[str], within: Collection[str] | None = None
    ) -> None:
        """Add to `listing`, as `Listing.walk` does."""

    async def stamps(self, paths: Iterable[str]) -> dict[str, Stamp]:
        """The stamps of those of the paths that exist."""

    async def read(
        self, paths: Iterable[str], reader: Callable[[str, IO[bytes], int], T], having: str | None = None
    ) -> dict[str, T]:
        """What `reader` makes of the path, the content and the size of each regular file that can be read.

        Files with no line that matches the extended regular expression `having` may be left out.
        """

    async def survey(self, *, names: bool = False) -> None:
        """Bring what `resolve` knows up to date. With `names`, also what `exists` knows."""

    def resolve(self, path: PurePosixPath) -> PurePosixPath:
        """An absolute path of the sandbox's, with links followed."""

    def exists(self, path: str) -> bool: ...


class LocalDisk:
    """The `Disk` of a sandbox that shares the site's folders. `root` is where the sandbox sees them."""

    def __init__(self, site: Site, root: PurePosixPath) -> None:
        self._site = site
        self._root = root

    async def scan(
        self, listing: Listing, folders: Collection[str], within: Collection[str] | None = None
    ) -> None:
        await asyncio.to_thread(listing.walk, self._children, folders, within)

    def _children(self, folder: str) -> Iterator[tuple[str, Stamp]]:
        # Through a descriptor, each `stat` is quicker.
        descriptor = os.open(self._site.workspace / folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(descriptor):
                try:
                    yield name, _stamp(os.lstat(name, dir_fd=descriptor))
                except FileNotFoundError:
                    continue
        finally:
            os.close(descriptor)

    async def stamps(self, paths: Iterable[str]) -> dict[str, Stamp]:
        return await _for_each(paths, lambda path: _stamp((self._site.workspace / path).lstat()))

    async def read(
        self, paths: Iterable[str], reader: Callable[[str, IO[bytes], int], T], having: str | None = None
    ) -> dict[str, T]:
        def read(path: str) -> T:
            if (file := open_untrusted(self._site.workspace / path)) is None:
                raise FileNotFoundError(path)
            with file:
                return reader(path, file, os.fstat(file.fileno()).st_size)

        return await _for_each(paths, read)

    async def survey(self, *, names: bool = False) -> None:
        pass

    def resolve(self, path: PurePosixPath) -> PurePosixPath:
        local = self._site.root / path.relative_to(self._root) if path.is_relative_to(self._root) else path
        real = Path(os.path.realpath(local))
        for folder in (self._site.workspace, self._site.home):
            if real.is_relative_to(real_folder := os.path.realpath(folder)):
                return self._root / folder.name / real.relative_to(real_folder)
        return PurePosixPath(real)

    def exists(self, path: str) -> bool:
        return os.path.lexists(self._site.workspace / path)


async def _for_each(paths: Iterable[str], look: Callable[[str], T]) -> dict[str, T]:
    """What `look` finds at each path, less those at which it meets an `OSError`."""

    def look_at_all() -> dict[str, T]:
        found = {}
        for path in wanted:
            with suppress(OSError):
                found[path] = look(path)
        return found

    wanted = list(paths)
    return await asyncio.to_thread(look_at_all) if wanted else {}


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_size, status.st_ino, status.st_ctime_ns
