"""What the attempts at a model request cost. A workflow never hears of those that Temporal retries."""

from pydantic import Field

from outpost_temporal.domain.recorded import added, read_recorded
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value
from outpost_temporal.store.store import Record, Store


class Attempt(Value):
    model: str
    usage: Usage = Usage(complete=False)
    elapsed_s: float = 0
    fault: str | None = None
    """What the provider did wrong. None if the attempt was interrupted."""
    routing: bool = added(False)
    """Whether this is no attempt at the request, but what the routing function spent to choose its model."""


class Attempts(Record):
    """The attempts at one request that gave no reply, and the one in progress."""

    attempts: tuple[Attempt, ...] = ()
    summaries: dict[str, str] = Field(default_factory=dict)
    """What a compaction has already paid for, by a digest of what was summed up."""

    @property
    def usage(self) -> Usage:
        return sum((attempt.usage for attempt in self.attempts), Usage())

    @property
    def elapsed_s(self) -> float:
        return round(sum(attempt.elapsed_s for attempt in self.attempts), 3)

    def then(self, attempt: Attempt) -> "Attempts":
        return Attempts(attempts=(*self.attempts, attempt), summaries=self.summaries)


async def attempts_at(store: Store, segment: str) -> Attempts:
    if (data := await store.read(f"{segment}.attempts")) == b"":
        return Attempts(attempts=(Attempt(model="unknown"),))
    return read_recorded(Attempts, data) if data else Attempts()


async def note_attempts(store: Store, segment: str, attempts: Attempts) -> None:
    await (store.put if attempts.summaries else store.put_unflushed)(f"{segment}.attempts", attempts)
