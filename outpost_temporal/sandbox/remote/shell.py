"""Running the worker's own scripts in a remote sandbox: through outages, and only while this host holds it."""

import asyncio
import shlex
import tempfile
import uuid
from collections.abc import Awaitable, Callable
from typing import IO, TypeVar

import structlog

from outpost_temporal.domain.errors import OutpostError, Retry, SandboxLost
from outpost_temporal.domain.text import line
from outpost_temporal.domain.waits import on_stall
from outpost_temporal.files import write_atomically
from outpost_temporal.sandbox.protocol import RemoteSandbox, SandboxGone, Site

T = TypeVar("T")

PIECE_BYTES = 4 * 2**20
"""How much of a file travels in one call."""
OWNER = "owner"

_NOT_THE_OWNER = b"not-the-owner"
_LONGEST_PAUSE_S = 5
_log = structlog.get_logger()

# Of two hosts that claim the same epoch, only the first can create its file.
_CLAIM = """cd {root}/control || exit
[ ! -f owner ] || read -r epoch _ <owner
if [ "${{epoch:-0}}" -le {epoch} ]; then
    (set -C && echo {owner} >owner.{epoch}) 2>/dev/null
    cp owner.{epoch} owner.draft.$$ && mv -f owner.draft.$$ owner
fi"""

# The mark shows that the reply is whole. The script's exit status and what it printed to stderr follow it.
_GUARDED = """main() {{
{script}
}}
export LC_ALL=C
owner=
cd {root} && [ -f control/owner ] && read -r owner <control/owner
if [ "$owner" = {owner} ]; then
    {{ errors=$( (set -e; main) 2>&1 >&3 ); status=$?; }} 3>&1
else
    status={not_the_owner} errors=$owner
fi
printf '{mark}%s %s' "$status" "$errors"
"""


async def wait_out_outages(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call to a remote sandbox until it gets through, and meanwhile have the status say why.

    It waits here because a retry of the whole activity would leave a tool's outcome unknown.
    """
    pause_s, has_stalled = 0.05, False
    try:
        while True:
            try:
                return await attempt()
            except SandboxGone as error:
                raise SandboxLost(str(error)) from None
            except (OutpostError, SandboxLost):
                raise
            except Exception as error:
                reason = (
                    str(error) if isinstance(error, Retry) else f"The sandbox does not answer: {error!r}."
                )
            if pause_s > 0.2:
                _log.warning("waiting for the sandbox", reason=line(reason, 500))
                on_stall.get()(reason)
                has_stalled = True
            await asyncio.sleep(pause_s)
            pause_s = min(_LONGEST_PAUSE_S, 2 * pause_s)
    finally:
        if has_stalled:
            on_stall.get()(None)


class RemoteShell:
    """Scripts run at the site's root, and stop at their first error. Each must be safe to run twice."""

    def __init__(self, sandbox: RemoteSandbox, site: Site) -> None:
        self._sandbox = sandbox
        self._site = site
        self._root = shlex.quote(str(sandbox.root(site)))
        self._owner_file = site.root / OWNER

    async def claim(self, epoch: int) -> None:
        """Become the sandbox's owner, unless a later epoch is. The scripts of the owner before are refused from now."""
        write_atomically(
            self._owner_file, f"{epoch} {uuid.uuid4().hex}".encode(), durable=True, replace=False
        )
        script = _CLAIM.format(root=self._root, epoch=epoch, owner=self._owner)
        await wait_out_outages(lambda: self._sandbox.execute(self._site, script, b""))

    @property
    def _owner(self) -> str:
        return shlex.quote(self._owner_file.read_text())

    async def run(self, script: str, input: bytes = b"") -> bytes:
        """Return what it printed. Raises `SandboxLost` if the sandbox is gone, or is no longer this host's."""
        mark = uuid.uuid4().hex
        guarded = _GUARDED.format(
            script=script,
            root=self._root,
            owner=self._owner,
            mark=mark,
            not_the_owner=_NOT_THE_OWNER.decode(),
        )

        async def attempt() -> tuple[bytes, bytes]:
            printed = await self._sandbox.execute(self._site, guarded, input)
            output, is_whole, ending = printed.rpartition(mark.encode())
            if not is_whole:
                raise Retry(f"The sandbox's reply was cut short: {printed[-200:]!r}.")
            return output, ending

        output, ending = await wait_out_outages(attempt)
        status, _, errors = ending.partition(b" ")
        if status == _NOT_THE_OWNER:
            raise SandboxLost(
                "Another host has taken the sandbox." if errors else "The sandbox has lost its files."
            )
        if status != b"0":
            raise _failure(status.decode(), errors.decode(errors="replace"))
        return output

    async def send(self, file: IO[bytes], script: str) -> bytes:
        """Like `run`, with a file of any size as the input."""
        pieces, number = f"control/.pieces-{uuid.uuid4().hex}", 0
        piece = await asyncio.to_thread(file.read, PIECE_BYTES)
        while len(piece) == PIECE_BYTES:
            await self.run(f"mkdir -p {pieces}; cat >{pieces}/{number:08}", piece)
            piece, number = await asyncio.to_thread(file.read, PIECE_BYTES), number + 1
        if not number:
            return await self.run(script, piece)
        output = await self.run(f"cat {pieces}/* - | {{\n{script}\n}}", piece)
        await self.run(f"rm -rf {pieces}")
        return output

    async def receive(self, script: str, input: bytes = b"", into: IO[bytes] | None = None) -> IO[bytes]:
        """Like `run`, for output of any size. It returns `into`, or else a temporary file, at its start."""
        held, file = f"control/.output-{uuid.uuid4().hex}", into or tempfile.TemporaryFile()  # noqa: SIM115
        first = f"""(
{script}
) >{held}
head -c {PIECE_BYTES} {held}
[ "$(wc -c <{held})" -ge {PIECE_BYTES} ] || rm {held}"""
        piece, size = await self.run(first, input), 0
        while len(piece) == PIECE_BYTES:
            size += await asyncio.to_thread(file.write, piece)
            piece = await self.run(f"dd if={held} bs={PIECE_BYTES} skip={size // PIECE_BYTES} count=1")
        file.write(piece)
        if size:
            await self.run(f"rm -f {held}")
        file.seek(0)
        return file


def _failure(status: str, errors: str) -> Exception:
    if "No space left" in errors:
        return Retry("The sandbox's disk is full.")
    remedy = " Install it in the image." if status == "127" else ""
    cause = line(errors, 1000) or f"a script exited with {status}."
    return OutpostError("sandbox", f"The sandbox's files could not be reached: {cause}{remedy}")
