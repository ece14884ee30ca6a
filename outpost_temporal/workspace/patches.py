"""Work as a patch that `git apply` takes, within a bound."""

import asyncio
import os
import re

from outpost_temporal.workspace.git import GitError, running_git
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.source import Source

READ_BYTES = 32 * 2**20
"""How much of git's output is looked at. A text of this length has been cut."""

DIFF = ("diff-tree", "-r", "-p", "-M", "--binary", "--no-ext-diff", "--no-textconv")
_FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_NEW_NAME = re.compile(rb' "?b/')


async def between(source: Source, base: str, head: str) -> bytes:
    streams = (None, asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL)
    async with running_git(source.path, [*DIFF, base, head], streams) as process:
        assert process.stdout
        try:
            return await process.stdout.readexactly(READ_BYTES)
        except asyncio.IncompleteReadError as whole:
            if await process.wait():
                raise GitError("diff-tree", source.path, f"It lacks commit {base} or {head}.") from None
            return whole.partial


def bounded(patch: bytes, limit: int, *, was_cut: bool) -> tuple[bytes, list[str]]:
    """The files of `patch` that fit in `limit` bytes, and sentences about the others."""
    files = [file for file in _FILE_START.split(patch) if file]
    kept, left_out = bytearray(), set[str]()
    for file in files:
        if len(kept) + len(file) > limit or (was_cut and file is files[-1]):
            left_out.add(os.fsdecode(_NEW_NAME.split(file.partition(b"\n")[0])[-1].rstrip(b'"')))
        else:
            kept += file
    gaps = naming(f"These files did not fit in the limit of {limit // 2**20} MiB", left_out)
    return bytes(kept), [*gaps, "Any files after those were not read."] if was_cut else gaps
