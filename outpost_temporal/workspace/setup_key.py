"""The parts of a setup's key that come from the repository: the files that `setup_key` names, and what was staged."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from outpost_temporal.globs import covers
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.store.setups import NotKept
from outpost_temporal.workspace.naming import naming

_STAGED = ("copy", "gitconfig", "attributes", "git/info")


def key_files(entries: dict[str, tuple[str, str]], globs: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Those of a tree's entries that the globs cover. A glob that covers none would hide every change, so it raises."""
    covered = {glob: [path for path in entries if covers(glob, path)] for glob in globs}
    for cause in naming("Git tracks nothing like these", [glob for glob in globs if not covered[glob]]):
        raise NotKept(f"{cause} Correct `setup_key`.")
    return {path: entries[path] for paths in covered.values() for path in paths}


def attribute_files(entries: dict[str, tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """Those that decide how the key's files are checked out, such as with which line endings."""
    return {path: entry for path, entry in entries.items() if path.rpartition("/")[2] == ".gitattributes"}


def staged_digest(site: Site) -> str:
    """A hash of what `copy` brings, and of the user's git settings, as the clone gets them."""
    digest = hashlib.sha256()
    for path in (path for name in _STAGED for path in _walk(site.control / name)):
        digest.update(b"%s\0%d\0" % (os.fsencode(path.relative_to(site.control)), path.lstat().st_mode))
        if path.is_symlink():
            digest.update(hashlib.sha256(os.fsencode(path.readlink())).digest())
        elif path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _walk(path: Path) -> Iterator[Path]:
    if os.path.lexists(path):
        yield path
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from _walk(child)
