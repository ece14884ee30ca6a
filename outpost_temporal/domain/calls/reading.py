"""Activities that read a dispatch from outside."""

from pydantic import Field

from outpost_temporal.domain.calls.base import Call
from outpost_temporal.domain.events import Event
from outpost_temporal.domain.values import Value


class Page(Value):
    events: list[Event]
    cursor: int


class ReadJournal(Call[Page]):
    """The events after a cursor, waiting up to `wait_s` for the first."""

    after: int = Field(ge=0)
    wait_s: float = Field(ge=0, le=30)
