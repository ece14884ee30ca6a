"""What a client gets back: the result of a dispatch, and its status on the way."""

from typing import Annotated, Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from outpost_temporal.domain.approvals import Approval, PendingQuestion
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.outcome import ChangedFile, Check, Commit, Failure, Result
from outpost_temporal.domain.plan_steps import PlanStep
from outpost_temporal.domain.policy import Audit
from outpost_temporal.domain.recorded import OR_LATER, added
from outpost_temporal.domain.steering import Steering
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value
from outpost_temporal.domain.waits import Waiting

__all__ = ["ChangedFile", "Check", "Commit", "Failure", "Phase", "Refusal", "Result", "Status", "Waiting"]

Phase = Literal[
    "starting",
    "running",
    "awaiting_approval",
    "rate_limited",
    "awaiting_quota",
    "awaiting_budget",
    "awaiting_host",
    "closing",
    "done",
]


class Refusal(Value):
    """A signal that had no effect. `number` counts them, and `id` is that of the steer or the approval."""

    number: int
    signal: str
    id: str | None
    message: str


class Status(Value):
    """Where a dispatch stands. `host` is its host's task queue, and `journal` its name in the store."""

    phase: Annotated[Phase, OR_LATER]
    turn: int
    step: int
    usage: Usage
    budget: Budget
    steering: list[Steering]
    pending_approvals: list[Approval]
    agent: str | None
    repository: str | None
    branch: str | None
    host: str | None
    journal: str
    shared_store: bool
    warnings: list[str]
    audit: list[Audit]
    result: Result[object] | None
    refusals: tuple[Refusal, ...] = added(())
    """The latest signals that had no effect. Each is in `warnings` too."""
    check: Check | None = added(None)
    """The latest check, for as long as the work that it ran on is what the branch holds."""
    check_round: int = added(0)
    """How many failed checks have gone back to the agent."""
    waiting_for: Waiting | None = added(None)
    """Why the dispatch is not working. None while it is."""
    plan: tuple[PlanStep, ...] = added(())
    """What the agent last gave to `update_plan`."""
    pending_questions: tuple[PendingQuestion, ...] = added(())
    agents: tuple[str, ...] = added(())
    """As in the result."""

    @model_serializer(mode="wrap")
    def _with_empty_keys(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """The wire contract always has these keys, where other added ones are left out when empty."""
        data = serialize(self)
        data.setdefault("waiting_for", None)
        data.setdefault("pending_questions", [])
        return data
