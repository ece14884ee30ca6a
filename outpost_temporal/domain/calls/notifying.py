"""The activity that posts a notice to the worker's webhook."""

from datetime import datetime

from outpost_temporal.domain.calls.base import Call
from outpost_temporal.domain.notices import Notice
from outpost_temporal.domain.values import Value


class Attempted(Value):
    problem: str | None = None
    """Why the receiver does not have the notice. None if it does, or does not want that kind."""
    final: bool = False
    """Whether the receiver has said that it is gone for good."""
    retry_after_s: float = 0


class Deliver(Call[Attempted]):
    """Make one attempt. This is also the input of the workflow that repeats it."""

    id: str
    at: datetime
    agent: str | None
    """The entry whose receiver is meant. On the embedded worker each terminal has its own."""
    notice: Notice
