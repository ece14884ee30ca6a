"""`diff`."""

import base64
import sys
import zlib

from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.ids import resolve
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say, show
from outpost_temporal.domain.calls import Address, Patch, ReadPatch
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.wire.runs import earlier_work

_STYLES = (
    ("diff ", "bold"),
    ("+++ ", "bold"),
    ("--- ", "bold"),
    ("@@", "cyan"),
    ("+", "green"),
    ("-", "red"),
)


async def diff(given: str | None, place: PlaceFlags) -> None:
    async with Session.at(place) as session:
        id = await resolve(session, given)
        running = await session.is_running(id)
        status, patch = await session.status(id), Patch()
        if status.result and status.result.base is None:
            status = await earlier_work(session.client, id, session.removed.has) or status
        if status.host:
            call = ReadPatch(repository=status.repository)
            patch = await session.ask(call, Address(name=status.journal), host=status.host)
    if patch.base is None and (result := status.result) and result.head:
        raise OutpostError(
            "workspace",
            f"The worker has no records of dispatch {id}. See its work: git diff {result.base} {result.head}",
        )
    if data := patch.data and zlib.decompress(base64.b64decode(patch.data)):
        _print(data)
    elif not patch.gaps:
        say("Nothing has changed yet." if running else "Nothing changed.")
    if patch.gaps:
        rest = f"\nFor all that was saved: git diff {patch.base} {patch.head}" if patch.head else ""
        raise OutpostError("limit", f"This is not the whole work. {' '.join(patch.gaps)}{rest}")


def _print(patch: bytes) -> None:
    """Byte for byte, unless a terminal would obey the escape codes in it."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()
        return
    for text in patch.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n"):
        show(text, next((style for start, style in _STYLES if text.startswith(start)), ""))
