"""The Git LFS objects that an agent has made, in the shared store. A bundle holds only their pointers."""

import asyncio
import hashlib
import tempfile
from pathlib import Path

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.files import locked, open_untrusted
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.store.store import Record, Store
from outpost_temporal.workspace.lfs_store import is_intact, object_path, storage_folder
from outpost_temporal.workspace.source import Source

_PART_BYTES = 32 * 2**20  # A record passes through memory whole, so an object is stored in parts.


class StoredObjects(Record):
    parts: dict[str, int]
    """How many parts each object has, by its id."""


async def store_large_files(dispatch: LocalDispatch) -> None:
    """Store the objects that are new since the last call."""
    records = dispatch.records
    if not (made := await dispatch.workspace.large_files.made()):
        return
    async with locked(dispatch.site.root / "large-files.lock"):
        stored, new = await _stored(records.store, dispatch.name), {}
        for oid in made.keys() - stored.keys():
            if parts := await _store(dispatch, oid, made[oid]):
                new[oid] = parts
        if new:
            await records.store.put(records.ref("large-files"), StoredObjects(parts=stored | new))


async def _store(dispatch: LocalDispatch, oid: str, path: Path) -> int:
    """Returns the number of parts, or 0 if the file is not that object. The save then names its pointer."""
    if (file := open_untrusted(path)) is None:
        return 0
    digest, parts = hashlib.sha256(), 0
    with file:
        while data := await asyncio.to_thread(file.read, _PART_BYTES):
            await asyncio.to_thread(digest.update, data)
            await dispatch.records.store.write(_part(dispatch.name, oid, parts), data)
            parts += 1
    return parts if digest.hexdigest() == oid else 0


async def restore_large_files(dispatch: LocalDispatch) -> None:
    """Give a fresh clone the objects that earlier hosts have stored."""
    large_files = dispatch.workspace.large_files
    for oid, parts in (await _stored(dispatch.records.store, dispatch.name)).items():
        large_files.make_room()
        await _retrieve(dispatch.records.store, dispatch.name, oid, parts, large_files.given(oid))
        large_files.share([oid])


async def recover_large_files(store: Store, name: str, source: Source) -> None:
    """Give `source` the objects of the dispatch `name`, whose commits it is taking from the store."""
    for oid, parts in (await _stored(store, name)).items():
        target = object_path(await storage_folder(source), oid)
        target.parent.mkdir(parents=True, exist_ok=True)
        await _retrieve(store, name, oid, parts, target)


async def _retrieve(store: Store, name: str, oid: str, parts: int, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".draft-") as folder:
        with (draft := Path(folder, "object")).open("wb") as file:
            for number in range(parts):
                await asyncio.to_thread(file.write, await store.read(_part(name, oid, number)) or b"")
        if not await asyncio.to_thread(is_intact, draft, oid):
            raise OutpostError("workspace", f"The store has lost Git LFS object {oid}. Start a new dispatch.")
        draft.chmod(0o444)
        draft.replace(target)


async def _stored(store: Store, name: str) -> dict[str, int]:
    stored = await store.get(StoredObjects, f"{name}/large-files")
    return stored.parts if stored else {}


def _part(name: str, oid: str, number: int) -> str:
    return f"{name}/lfs-{oid}-{number}"
