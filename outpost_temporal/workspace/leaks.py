"""Finding credentials in all that a push would send: files, their names, messages and LFS objects."""

import asyncio
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from outpost_temporal.files import write_atomically
from outpost_temporal.workspace.git import GitError, running_git
from outpost_temporal.workspace.history import History
from outpost_temporal.workspace.lfs_pointers import MAX_POINTER_BYTES, pointer_in
from outpost_temporal.workspace.lfs_store import object_path, storage_folder
from outpost_temporal.workspace.source import Source

_CHUNK_BYTES = 2**20

Credentials = Mapping[str, Collection[bytes]]
"""For each variable, the ways in which its value may be written."""


async def leaks(history: History, credentials: Credentials) -> dict[str, list[str]]:
    """For each credential that the new commits hold, and their origins do not, where it is.

    The repository remembers the objects that held one. A token is often replaced after a leak, and the old one may
    still be live.
    """
    source = history.source
    found = await _search(source, history.range, credentials) if credentials else []
    if found and history.origins:
        suspects = {it.name: credentials[it.name] for it in found}
        known = {it.name for it in await _search(source, ("--no-walk", *history.origins), suspects)}
        found = [it for it in found if it.name not in known]
    folder = await source.common_folder() / "outpost-leaks"
    for leak in found:
        folder.mkdir(exist_ok=True)
        write_atomically(folder / leak.oid, json.dumps(leak).encode(), durable=True)
    if folder.exists():
        objects = await source.git("rev-list", "--objects", "--no-object-names", *history.range)
        remembered = set(os.listdir(folder)).intersection(objects.split())
        found += [_Leak(*json.loads((folder / oid).read_bytes())) for oid in sorted(remembered)]
    return {name: [it.place for it in found if it.name == name] for name in sorted({it.name for it in found})}


class _Leak(NamedTuple):
    name: str
    oid: str
    place: str


@dataclass
class _Finder:
    """Looks through one object, a chunk at a time."""

    credentials: Credentials
    overlap: int
    found: frozenset[str] = frozenset()
    tail: bytes = b""

    def feed(self, chunk: bytes) -> None:
        data = self.tail + chunk
        self.found |= {name for name, forms in self.credentials.items() if any(it in data for it in forms)}
        self.tail = data[-self.overlap :]

    def feed_file(self, path: Path) -> None:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                self.feed(chunk)


async def _search(source: Source, revisions: Iterable[str], credentials: Credentials) -> list[_Leak]:
    """Objects are read raw, so no attribute or diff driver can hide one, and as a stream, since one may be huge."""
    overlap = max(MAX_POINTER_BYTES, *(len(form) for forms in credentials.values() for form in forms))
    large_files, found = await storage_folder(source), list[_Leak]()
    arguments = ("cat-file", "--buffer", "--batch=%(objectname) %(objecttype) %(objectsize) %(rest)")
    with tempfile.TemporaryFile() as objects:
        objects.write(os.fsencode(listing := await source.git("rev-list", "--objects", *revisions)))
        objects.seek(0)
        async with running_git(source.path, arguments, (objects, asyncio.subprocess.PIPE, None)) as process:
            assert process.stdout is not None
            for _ in range(listing.count("\n") + 1 if listing else 0):
                oid, kind, size, path = await _header(source, process.stdout)
                finder = _Finder(credentials, overlap)
                for start in range(0, size, _CHUNK_BYTES):
                    finder.feed(await process.stdout.readexactly(min(_CHUNK_BYTES, size - start)))
                await process.stdout.readexactly(1)
                pointer = size <= MAX_POINTER_BYTES and pointer_in(finder.tail)
                if pointer and (file := object_path(large_files, pointer.oid)).is_file():
                    await asyncio.to_thread(finder.feed_file, file)
                found += [_Leak(name, oid, _place(oid, kind, path)) for name in finder.found]
            await process.wait()
    return found


async def _header(source: Source, output: asyncio.StreamReader) -> tuple[str, str, int, str]:
    try:
        oid, kind, size, path = os.fsdecode(await output.readline()).removesuffix("\n").split(" ", 3)
        return oid, kind, int(size), path
    except ValueError:
        raise GitError("cat-file", source.path, "an object could not be read") from None


def _place(oid: str, kind: str, path: str) -> str:
    if kind == "blob":
        return path
    return (
        f"a file's name in {path or 'the top folder'}"
        if kind == "tree"
        else f"the message or author of {kind} {oid[:12]}"
    )
