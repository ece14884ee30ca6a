"""What is on disk in a workspace, as the worker sees it without asking git."""

import json
import os
import stat
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from outpost_temporal.files import write_atomically

Stamp = tuple[int, int, int, int]
"""A file's mode, size, inode and ctime. Any write changes the ctime, which unlike the mtime cannot be set back."""


@dataclass
class Listing:
    """Paths are relative to the workspace. Nothing named `.git` is listed, and links are not followed."""

    files: dict[str, Stamp] = field(default_factory=dict)
    """Regular files and symbolic links."""
    special: list[str] = field(default_factory=list)
    """Sockets, pipes and devices, which git cannot hold."""
    repositories: list[str] = field(default_factory=list)
    """The subfolders that have a `.git`."""
    unreadable: list[str] = field(default_factory=list)
    not_entered: list[str] = field(default_factory=list)

    def scan(self, root: Path, folders: Iterable[str], enter: Callable[[str], bool] = lambda _: True) -> None:
        """Add what is in `folders`, and in those of their subfolders that `enter` accepts. "" is the top."""
        pending = list(folders)
        while pending:
            folder = pending.pop()
            try:
                for subfolder in self._scan_one(root, folder):
                    (pending if enter(subfolder) else self.not_entered).append(subfolder)
            except (FileNotFoundError, NotADirectoryError):
                continue  # A background job has removed it.
            except OSError:
                self.unreadable.append(folder)

    def _scan_one(self, root: Path, folder: str) -> list[str]:
        prefix, subfolders = f"{folder}/" if folder else "", []
        descriptor = os.open(root / folder, os.O_RDONLY | os.O_DIRECTORY)  # Makes each `stat` quicker.
        try:
            for name in os.listdir(descriptor):
                if name == ".git":
                    self.repositories += [folder] if folder else []
                    continue
                try:
                    status = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    self.files[prefix + name] = _stamp(status)
                elif stat.S_ISDIR(status.st_mode):
                    subfolders.append(prefix + name)
                else:
                    self.special.append(prefix + name)
        finally:
            os.close(descriptor)
        return subfolders


def stamp_of(path: Path) -> Stamp | None:
    with suppress(OSError):
        return _stamp(path.lstat())
    return None


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_size, status.st_ino, status.st_ctime_ns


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


def write_snapshot(workspace: Path, target: Path) -> None:
    """Note every file as it is now. `target` must be where the sandbox cannot write."""
    listing = Listing()
    listing.scan(workspace, [""])
    write_atomically(target, json.dumps(listing.files).encode(), durable=True)


def read_snapshot(path: Path) -> dict[str, Stamp] | None:
    with suppress(FileNotFoundError):
        return {name: tuple(stamp) for name, stamp in json.loads(path.read_bytes()).items()}
    return None
