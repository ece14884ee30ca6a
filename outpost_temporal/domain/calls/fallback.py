"""Activities by which another agent takes a running dispatch over."""

from outpost_temporal.domain.calls.base import Call, Ref
from outpost_temporal.domain.calls.governing import Evaluated
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.values import Value


class EvaluateFallback(Call[Evaluated]):
    """Like `Evaluate`, on the dispatch's host, since by now the brief is only in the store."""

    agent: str


class HandedOver(Value):
    prompts: list[Ref]
    """What to tell the next agent: the handoff, and then what the former one left unanswered."""
    warnings: list[str]


class HandOver(Call[HandedOver]):
    """Stop the agent's processes, write the handoff, and make the agent of `plan` the dispatch's."""

    key: int
    plan: Plan
    failure: Failure
    """Why the former agent cannot go on."""
    prompts: list[Ref]
    """What it was told, or was about to be, since its last answer."""
    pending_steers: list[int]
    """The handoff leaves these out, since they will be delivered like any steer."""
