"""File operations that stay correct beside a crash, or beside a hostile process."""

import asyncio
import fcntl
import os
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def write_atomically(
    path: Path, data: bytes, *, mode: int = 0o600, durable: bool = False, replace: bool = True
) -> None:
    """Readers see all of `data` or none. `durable` makes that hold across a power cut too."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(descriptor)
        if replace:
            os.replace(draft, path)
        else:
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Exclude other holders, in this process and in others. A holder's death frees it."""
    with path.open("ab") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.05)
        yield


async def remove_tree(path: Path) -> None:
    """Also where folders are read-only, as Go makes them. Links are not followed."""
    await _shell('rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }', path)


async def empty_subfolders(path: Path) -> None:
    """Remove what its subfolders hold, in parallel. Nothing may be running that could swap one for a link."""
    await _shell('find "$0" -mindepth 2 -maxdepth 2 -print0 | xargs -0 -n 64 -P 4 rm -rf', path)


async def _shell(script: str, path: Path) -> None:
    process = await asyncio.create_subprocess_exec(
        "sh", "-c", script, path, stderr=asyncio.subprocess.DEVNULL
    )
    await process.wait()


def open_untrusted(path: Path) -> BinaryIO | None:
    """Open a file in a folder that a sandbox can write. None unless it is there and a regular file."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return None
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return open(descriptor, "rb", buffering=0)
    os.close(descriptor)
    return None


def read_untrusted(path: Path, limit: int, offset: int = 0) -> bytes:
    """Up to `limit` bytes of such a file. A negative `offset` counts from its end."""
    if (file := open_untrusted(path)) is None:
        return b""
    with file:
        size = os.fstat(file.fileno()).st_size
        start = offset if offset >= 0 else max(0, size + offset)
        return os.pread(file.fileno(), max(0, min(limit, size - start)), start)
