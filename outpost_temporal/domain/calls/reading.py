"""Activities that read a dispatch from outside."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from outpost_temporal.domain.calls.base import Call
from outpost_temporal.domain.events import KINDS, Event
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.values import Value


class JournalFile(Value):
    """Where a host keeps a journal. The inode tells it from another machine's copy at the same path."""

    host: str
    path: str
    inode: int


class Page(Value):
    """Some events of a journal, and the cursor from which to read on."""

    events: list[Event]
    cursor: int
    pause_s: float = added(0)
    """How long the reader should wait before it asks again, since each page is billed."""
    file: JournalFile | None = added(None)
    """A reader on the same machine may read on from there."""

    @field_validator("events", mode="before")
    @classmethod
    def _pass_over_unknown_kinds(cls, events: list[Any]) -> list[Any]:
        return [event for event in events if not isinstance(event, dict) or event["kind"] in KINDS]


class ReadJournal(Call[Page]):
    """The events after a cursor, waiting up to `wait_s` for the first."""

    after: int = Field(ge=0)
    wait_s: float = Field(ge=0, le=30)
    any_kind: bool = added(False)
    """Whether the reader can pass over kinds of event that it does not know."""
    patience_s: Annotated[float, Field(ge=0, le=300)] = added(0)
    """A longer `wait_s`, which 0.1.0 would refuse. With it, the page has `pause_s` and `file`."""


class Brief(Value):
    text: str | None
    """None until the workspace is opened, and after `prune`."""
    earlier: list[str]
    """The journals of the dispatches that this one continues, oldest first."""


class ReadBrief(Call[Brief]):
    """What a dispatch was asked to do, and what it continues."""
