"""Keeping the files of a remote sandbox whose work could not be saved, since the sandbox itself will be removed."""

import asyncio

from outpost_temporal.host.dispatch import LocalDispatch

MAX_STORED_BYTES = 2**30

_ARCHIVE = "workspace.tar"
# A file that cannot be read must not keep the others from being taken. The clone borrows from the other two folders.
_PACK = "tar -cf - workspace objects $([ ! -d output/lfs ] || echo output/lfs) || [ $? -le 2 ]"


async def keep_files(dispatch: LocalDispatch) -> str:
    """Copy them to the worker as one archive, and to a shared store. Returns what to say of that, if anything."""
    if (remote := dispatch.processes.remote) is None or not dispatch.processes.installed:
        return ""
    records, archive = dispatch.records, dispatch.site.workspace / _ARCHIVE
    if not archive.exists():
        with (draft := archive.with_suffix(".draft")).open("w+b") as file:
            await remote.receive(_PACK, into=file)
        draft.replace(archive)
    if not records.store.shared or archive.stat().st_size > MAX_STORED_BYTES:
        return f" They are in {_ARCHIVE} there."
    await records.store.write(name := records.ref(_ARCHIVE), await asyncio.to_thread(archive.read_bytes))
    return f" They are in {_ARCHIVE} there, and in the store as {name}."
