"""Running a command to its end, and what is kept of its output."""

import asyncio
from dataclasses import dataclass

from outpost_temporal.domain.masks import bytes_of, text_of
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import keep_tail
from outpost_temporal.sandbox.process import Launch, Process, Stream


@dataclass(frozen=True)
class Completed:
    """A command that has ended. `stopped` says why, when it did not end by itself."""

    exit_code: int
    stdout: str
    stderr: str
    stopped: str | None = None

    @property
    def output(self) -> str:
        return "\n".join(stream.rstrip("\n") for stream in (self.stdout, self.stderr) if stream.strip())


async def complete(process: Process, launch: Launch, mask: Masker, keep_bytes: int) -> Completed:
    """Start a process or attach to it, and wait for it."""
    await process.start(launch)
    exit = await process.wait()
    if exit.reason:
        await process.stop()  # Its children may outlast it by the grace period.

    def collect() -> Completed:
        stdout, stderr = tail(process, "out", keep_bytes, mask), tail(process, "err", keep_bytes, mask)
        return Completed(exit.code, stdout, stderr, exit.reason)

    return await asyncio.to_thread(collect)


def tail(process: Process, stream: Stream, limit: int, mask: Masker) -> str:
    """The last `limit` bytes of a stream, as masked text. If there was more, the text starts with a note of that."""
    # Reading further back shows a character or a secret that straddles the cut.
    reach = limit + mask.longest_bytes + 4
    text = process.read(stream, -reach, reach).decode(errors="replace")
    more = process.size(stream) > reach
    return keep_tail(mask.after(text, mask.longest_bytes if more else 0), limit, already_cut=more)


def since(process: Process, offset: int, limit: int, mask: Masker) -> tuple[str, int]:
    """Up to `limit` bytes of a process's stdout from `offset`, as masked text, and the offset to go on from.

    Where more may follow, it ends before any line or secret that is not whole yet.
    """
    ended, before = process.exit is not None, min(offset, mask.longest_bytes)
    data = process.read("out", offset - before, before + limit)
    earlier, data = data[:before], data[before:]
    if not (is_all := ended and len(data) < limit) and len(data) == limit:
        data = data[: data.rfind(b"\n") + 1] or data
    held = b"" if is_all else bytes_of(mask.split(text_of(data))[1])
    data = data[: len(data) - len(held)]
    start = len(text_of(earlier))
    return mask.after(text_of(earlier) + text_of(data), start), offset + len(data)
