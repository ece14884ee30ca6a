"""Finding Git LFS pointers in a repository on the worker."""

import os
import re
import tempfile
from collections.abc import Collection, Sequence
from typing import NamedTuple

from outpost_temporal.workspace.git import ask_git, git
from outpost_temporal.workspace.git_input import git_with_input
from outpost_temporal.workspace.source import Source

MAX_POINTER_BYTES = 1023
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d{1,18})\s*"
)


class Pointer(NamedTuple):
    """What git stores in place of a large file."""

    oid: str
    size: int

    @property
    def text(self) -> str:
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{self.oid}\nsize {self.size}\n"


def pointer_in(blob: bytes) -> Pointer | None:
    found = _POINTER.fullmatch(blob)
    return Pointer(os.fsdecode(found[1]), int(found[2])) if found else None


async def has_lfs_rules(source: Source, commit: str) -> bool:
    pattern = r"^[^#].*[[:space:]]filter=lfs([[:space:]]|$)"
    return bool(await ask_git(source.path, "grep", "-lE", pattern, commit, "--", ":(glob)**/.gitattributes"))


async def pointers_in(source: Source, commit: str) -> dict[str, Pointer]:
    """Those of a commit's files that an LFS rule covers, by path."""
    listing = await source.git("ls-tree", "-r", "-z", "--long", "--full-tree", commit)
    small = {}
    for entry in listing.split("\0")[:-1]:
        details, _, path = entry.partition("\t")
        mode, _, blob, size = details.split()
        if mode.startswith("100") and size.isdigit() and int(size) <= MAX_POINTER_BYTES:
            small[path] = blob
    paths = await _under_lfs_rule(source, commit, small)
    pointers = await _read(source, {small[path] for path in paths})
    return {path: pointers[small[path]] for path in paths if small[path] in pointers}


async def new_pointers(source: Source, tip: str, known: Sequence[str]) -> set[Pointer]:
    """Those in any commit that leads to `tip` and to none of `known`, whether or not a rule covers them."""
    objects = await source.git("rev-list", "--objects", "--no-object-names", tip, "--not", *known)
    if not objects:
        return set()
    entries = map(
        str.split, (await git_with_input(source.path, objects, "cat-file", "--batch-check")).split("\n")
    )
    small = [oid for oid, kind, size in entries if kind == "blob" and int(size) <= MAX_POINTER_BYTES]
    return set((await _read(source, small)).values())


async def _under_lfs_rule(source: Source, commit: str, paths: Collection[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:  # Before 2.40, only an index can stand for a commit here.
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        whole = {"core.splitIndex": "false", "core.sparseCheckout": "false"}
        await git(source.path, "read-tree", commit, environment=index, settings=whole)
        output = await git_with_input(
            source.path,
            "".join(f"{path}\0" for path in paths),
            *("check-attr", "--cached", "-z", "--stdin", "filter"),
            environment=index,
        )
    fields = output.split("\0")[:-1]
    return [path for path, value in zip(fields[::3], fields[2::3], strict=True) if value == "lfs"]


async def _read(source: Source, blobs: Collection[str]) -> dict[str, Pointer]:
    """Those of the blobs that are pointers."""
    if not blobs:
        return {}
    output = await git_with_input(source.path, "\n".join(blobs), "cat-file", "--batch=%(objectsize)")
    data, position, pointers = output.encode(errors="surrogateescape"), 0, {}
    for blob in blobs:
        start = data.index(b"\n", position) + 1
        end = start + int(data[position:start])
        if pointer := pointer_in(data[start:end]):
            pointers[blob] = pointer
        position = end + 1
    return pointers
