"""Keeping a site's `control` and `output` folders the same for the worker and for the sandbox."""

from pathlib import Path
from typing import Protocol


class Folders(Protocol):
    """The worker always reads and writes these folders on its own disk. This brings the sandbox's side in step."""

    async def attach(self, epoch: int) -> None:
        """Take possession of a sandbox that has just been opened, from any holder with an earlier epoch."""

    def changed(self, path: Path) -> None:
        """Note that the worker has written or deleted this file or folder of the site."""

    def follow(self, key: str) -> None:
        """Keep the output of this process up to date, until it has ended."""

    async def sync(self) -> None:
        """Return once the sandbox has all changes so far, and the worker all output so far."""

    async def poll(self) -> None:
        """Like `sync`, for a loop. It does less, the longer nothing has happened."""

    async def fetch(self, path: Path) -> None:
        """Bring the regular files at or under this path of `output` that the worker lacks."""


class SharedFolders:
    """The `Folders` of a sandbox that sees the worker's own, so that there is nothing to do."""

    async def attach(self, epoch: int) -> None:
        pass

    def changed(self, path: Path) -> None:
        pass

    def follow(self, key: str) -> None:
        pass

    async def sync(self) -> None:
        pass

    async def poll(self) -> None:
        pass

    async def fetch(self, path: Path) -> None:
        pass
