"""A list of what is on disk in a workspace, made without asking git."""

import stat
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field

Stamp = tuple[int, int, int, int]
"""A file's mode, size, inode and ctime. Any write changes the ctime, which unlike the mtime cannot be set back."""

Children = Callable[[str], Iterable[tuple[str, Stamp]]]
"""Gives the names and the stamps in a folder, or raises the `OSError` that listing it would."""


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

    def walk(self, children: Children, folders: Iterable[str], within: Container[str] | None) -> None:
        """Add what is in `folders` and their subfolders: all of those, or only the ones `within`. "" is the top."""
        pending = list(folders)
        while pending:
            folder = pending.pop()
            try:
                for subfolder in self._add(folder, children(folder)):
                    (pending if within is None or subfolder in within else self.not_entered).append(subfolder)
            except (FileNotFoundError, NotADirectoryError):
                continue  # A background job has removed it.
            except OSError:
                self.unreadable.append(folder)

    def _add(self, folder: str, children: Iterable[tuple[str, Stamp]]) -> list[str]:
        prefix, subfolders = f"{folder}/" if folder else "", []
        for name, stamp in children:
            if name == ".git":
                self.repositories += [folder] if folder else []
            elif stat.S_ISREG(stamp[0]) or stat.S_ISLNK(stamp[0]):
                self.files[prefix + name] = stamp
            elif stat.S_ISDIR(stamp[0]):
                subfolders.append(prefix + name)
            else:
                self.special.append(prefix + name)
        return subfolders
