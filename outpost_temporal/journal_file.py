"""Reading a journal's file, as its worker does, and a watcher on the same machine."""

from collections.abc import Collection
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_core import from_json

from outpost_temporal.domain.calls import Page
from outpost_temporal.domain.events import KINDS, Event
from outpost_temporal.domain.recorded import RECORDED

HOLE = b"\0"
"""What a power cut leaves in place of bytes that had not reached the disk. No JSON holds one."""

_PAGE_BYTES = 256 * 1024
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)


def read_page(path: Path, cursor: int, kinds: Collection[str] = KINDS) -> Page:
    """The events of these kinds in the whole lines after `cursor`."""
    events: list[Event] = []
    with path.open("rb") as file:
        file.seek(max(0, cursor - 1))
        if cursor:
            cursor += len(file.readline()) - 1  # Moves on only from the middle of a line.
        for text in file.readlines(_PAGE_BYTES):
            if text.endswith(b"\n"):
                cursor += len(text)
                if HOLE not in text and (event := from_json(text)["event"])["kind"] in kinds:
                    events.append(_EVENT.validate_python(event | {"cursor": cursor}, context=RECORDED))
    return Page(events=events, cursor=cursor)
