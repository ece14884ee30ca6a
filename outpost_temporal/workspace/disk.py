"""Paths and stamps of a workspace's files, and snapshots of them."""

import asyncio
import json
import stat
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from outpost_temporal.files import write_atomically
from outpost_temporal.sandbox.disk import Disk
from outpost_temporal.sandbox.listing import Listing, Stamp


def git_mode(stamp: Stamp) -> str:
    """The mode that a tree has for such a file."""
    if stat.S_ISLNK(stamp[0]):
        return "120000"
    return "100755" if stamp[0] & stat.S_IXUSR else "100644"


def is_within(path: str, folders: Container[str]) -> bool:
    """Whether the path is one of the folders, or in one. "" is the top."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return path in folders


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder that one of the paths is in, at any depth."""
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


async def write_snapshot(disk: Disk, target: Path) -> None:
    """Note every file as it is now. `target` must be where the sandbox cannot write."""
    listing = Listing()
    await disk.scan(listing, [""])
    await asyncio.to_thread(
        lambda: write_atomically(target, json.dumps(listing.files).encode(), durable=True)
    )
    if listing.files and not any(ctime % 10**9 for *_, ctime in listing.files.values()):
        await asyncio.sleep(
            1.05
        )  # Times are in whole seconds here, so a write in the same one would not show.


def read_snapshot(path: Path) -> dict[str, Stamp] | None:
    with suppress(FileNotFoundError):
        return {name: tuple(stamp) for name, stamp in json.loads(path.read_bytes()).items()}
    return None
