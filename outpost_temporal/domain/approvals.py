"""What a dispatch asks of a person, be it an approval or an answer, and what they decide."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, JsonValue

from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.values import Input, Name, Value

START = "start"
"""The id of the approval that lets a dispatch begin."""
MAX_SHOWN_INPUT = 32_000
MAX_QUESTION, MAX_OPTIONS, MAX_OPTION = 10_000, 20, 1000
MAX_ANSWER = 30_000
NO_ANSWER = "Nobody answered. Go on by your own judgement, and say what you assumed."


class DecisionSignal(Input):
    id: Name | None = None
    by: Name | None = None
    reason: str | None = Field(default=None, max_length=10_000)


def _check_answer(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; give the answer")
    return text


class AnswerSignal(Input):
    id: Name | None = None
    text: Annotated[str, Field(max_length=MAX_ANSWER), AfterValidator(_check_answer)]
    by: Name | None = None


class Decision(Value):
    """How an approval or a question was settled. A question that has its answer counts as approved."""

    approved: bool
    by: str | None = None
    reason: str | None = None
    answer: str | None = added(None)
    expired: bool = added(False)

    def __str__(self) -> str:
        verdict = "Approved" if self.approved else "Denied"
        return verdict + (f" by {self.by}" if self.by else "") + (f": {self.reason}" if self.reason else ".")


class Question(Value):
    """What an agent wants to know. The `options` are suggestions, and any text is an answer."""

    question: str
    options: tuple[str, ...] = ()


class PendingQuestion(Question):
    """A question that waits for `answer`."""

    id: str
    subagent: str | None = None
    expires_at: datetime | None = None


class Approval(Value):
    """Something that waits for a person: for `approve` or `deny`, or with a `question`, for `answer`."""

    id: str
    summary: str
    tool: str | None = None
    input: JsonValue = None
    """The call's exact input. Past 32 KB it is cut, and the mark names the whole in the store."""
    subagent: str | None = None
    reason: str | None = None
    expires_in_s: float | None = Field(default=None, exclude_if=lambda seconds: seconds is None)
    expires_at: datetime | None = None
    question: Question | None = added(None)


class Approvals(BaseModel):
    """All that waits for a person, and the decisions that the agent has yet to get."""

    pending: dict[str, Approval] = Field(default_factory=dict)
    decided: dict[str, Decision] = Field(default_factory=dict)

    @property
    def to_approve(self) -> list[Approval]:
        return [each for each in self.pending.values() if not each.question]

    @property
    def to_answer(self) -> tuple[PendingQuestion, ...]:
        return tuple(
            PendingQuestion(id=id, subagent=each.subagent, expires_at=each.expires_at, **dict(each.question))
            for id, each in self.pending.items()
            if each.question
        )

    def trial(self) -> "Approvals":
        """A copy on which a decision or an answer can be tried."""
        return Approvals(pending=dict(self.pending), decided=dict(self.decided))

    def ask(self, approval: Approval) -> Approval:
        if approval.id not in self.decided:
            self.pending[approval.id] = approval
        return approval

    def expire(self, approval: Approval) -> Decision:
        """The decision, which is a denial if there is none yet."""
        self.pending.pop(approval.id, None)
        reason = f"The {'question' if approval.question else 'approval'} expired."
        return self.decided.setdefault(approval.id, Decision(approved=False, reason=reason, expired=True))

    def forget(self, approval: Approval) -> None:
        self.pending.pop(approval.id, None)
        self.decided.pop(approval.id, None)

    def decide(self, signal: DecisionSignal, *, approved: bool) -> str | None:
        """Take the first decision on an approval. Only the start can be decided before it is asked.

        Returns a warning when the decision has no effect.
        """
        name = signal.id or START
        if earlier := self.decided.get(name):
            is_harmless = name == START and earlier.approved == approved
            return None if is_harmless else f"Approval {name!r} was already decided."
        if name != START and name not in self.pending:
            return f"No approval {name!r} is pending; `status` lists those that are."
        if name in self.pending and self.pending[name].question:
            return f"{name!r} is a question, and no approval. Send an `answer`."
        self.decided[name] = Decision(approved=approved, by=signal.by, reason=signal.reason)
        self.pending.pop(name, None)
        return None

    def answer(self, signal: AnswerSignal) -> str | None:
        """Take the first answer to a question. Returns a warning when it has no effect."""
        waiting = [question.id for question in self.to_answer]
        if signal.id is None and len(waiting) != 1:
            return f"An answer with no id needs one pending question, and there are {len(waiting)}. See `status`."
        name = signal.id or waiting[0]
        if name in waiting:
            self.decided[name] = Decision(approved=True, by=signal.by, answer=signal.text)
            del self.pending[name]
            return None
        if name in self.pending:
            return f"{name!r} is an approval, and no question. Send `approve` or `deny`."
        return f"No question {name!r} is pending: it is answered, has expired, or was never asked."
