"""Activities that decide whether a dispatch may run."""

from outpost_temporal.domain.calls.base import Call, Done
from outpost_temporal.domain.leases import Claim, Holder, Kind, Verdict
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.policy import Audit
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.request import Options, Request
from outpost_temporal.domain.values import Value


class MakePlan(Call[Plan]):
    dispatch_id: str
    options: Options


class Opinion(Value):
    by: str
    refusal: str | None


class Evaluated(Value):
    opinions: list[Opinion]


class Evaluate(Call[Evaluated]):
    agent: str
    request: Request


class Coordinate(Call[Verdict]):
    kind: Kind
    name: str
    claim: Claim


class Ended(Value):
    holders: list[Holder]


class FindEnded(Call[Ended]):
    holders: list[Holder]


class Sweep(Call[Done]):
    dispatch_id: str


class Answered(Value):
    """A person's whole answer to what an agent asked: to a question, or a denial of a call."""

    number: int
    """Its place in the audit log."""
    steers_before: int
    question: str
    answer: str


class Note(Call[Done]):
    """Journal decisions, numbered from `first`. The `answers` among them are stored too, for a handoff."""

    dispatch_id: str
    audit: list[Audit]
    first: int
    last: bool = False
    answers: tuple[Answered, ...] = added(())
