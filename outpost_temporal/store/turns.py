"""What is stored of a CLI's turns, and of where a conversation stands."""

from outpost_temporal.domain.calls import TurnEnded
from outpost_temporal.domain.plan import Previous
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.store.store import Record


class TurnRecord(Record):
    """A turn that is over. Its name stands for the CLI's conversation as the turn left it."""

    ended: TurnEnded
    totals: Tokens | None
    """The conversation's running total, as the CLI counts it."""
    files: str | None
    """The name of an archive of the CLI's own transcript."""
    stdout: str
    stderr: str


class Probed(Record):
    """What a CLI's usage command reported."""

    totals: Tokens | None


class Ending(Record):
    """What the latest ended dispatch of an id leaves to a continuation."""

    previous: Previous


class Begun(Record):
    """The latest dispatch of an id that has had a workspace. Until it has an `Ending`, its work is not saved."""

    dispatch: str


class TurnSoFar(Record):
    """The checkpoint of a turn in progress, recorded as if its host had been lost at that moment."""

    epoch: int
    record: TurnRecord
