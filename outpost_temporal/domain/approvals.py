"""Questions for a person, and their answers."""

from datetime import datetime

from pydantic import BaseModel, Field, JsonValue

from outpost_temporal.domain.values import Input, Name, Value

START = "start"
"""The id of the approval that lets a dispatch begin."""


class DecisionSignal(Input):
    id: Name | None = None
    by: Name | None = None
    reason: str | None = Field(default=None, max_length=10_000)


class Decision(Value):
    approved: bool
    by: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        verdict = "Approved" if self.approved else "Denied"
        return verdict + (f" by {self.by}" if self.by else "") + (f": {self.reason}" if self.reason else ".")


class Approval(Value):
    """Something that waits for `approve` or `deny`."""

    id: str
    summary: str
    tool: str | None = None
    input: JsonValue = None
    """The call's exact input. Past 32 KB it is cut, and the mark names the whole in the store."""
    subagent: str | None = None
    reason: str | None = None
    expires_in_s: float | None = Field(default=None, exclude_if=lambda seconds: seconds is None)
    expires_at: datetime | None = None


class Approvals(BaseModel):
    pending: dict[str, Approval] = Field(default_factory=dict)
    decided: dict[str, Decision] = Field(default_factory=dict)

    def ask(self, approval: Approval) -> Approval:
        if approval.id not in self.decided:
            self.pending[approval.id] = approval
        return approval

    def expire(self, approval: Approval) -> Decision:
        """The decision, which is a denial if there is none yet."""
        self.pending.pop(approval.id, None)
        return self.decided.setdefault(approval.id, Decision(approved=False, reason="The approval expired."))

    def forget(self, approval: Approval) -> None:
        self.pending.pop(approval.id, None)
        self.decided.pop(approval.id, None)

    def decide(self, signal: DecisionSignal, *, approved: bool) -> str | None:
        """Take the first decision on an approval. Only the start can be decided before it is asked.

        Returns a warning when the decision has no effect.
        """
        name = signal.id or START
        if earlier := self.decided.get(name):
            return None if earlier.approved == approved else f"Approval {name!r} was already decided."
        if name != START and name not in self.pending:
            return f"No approval {name!r} is pending; `status` lists those that are."
        self.decided[name] = Decision(approved=approved, by=signal.by, reason=signal.reason)
        self.pending.pop(name, None)
        return None
