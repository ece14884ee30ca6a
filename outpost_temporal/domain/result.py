"""What a client gets back: the result of a dispatch, and its status on the way."""

from typing import Generic, Literal, TypeVar

from pydantic import Field

from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import Code, OutpostError
from outpost_temporal.domain.policy import Audit
from outpost_temporal.domain.steering import Steering
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value

Answer = TypeVar("Answer")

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


class Failure(Value):
    code: Code
    message: str

    @classmethod
    def of(cls, error: OutpostError) -> "Failure":
        return cls(code=error.code, message=error.message)

    def error(self) -> OutpostError:
        return OutpostError(self.code, self.message)


class Commit(Value):
    oid: str
    subject: str


class Check(Value):
    """How the repository's `check` command ended."""

    exit_code: int
    output: str


class Result(Value, Generic[Answer]):
    """How a dispatch ended. `branch` is None when nothing changed."""

    outcome: Literal["succeeded", "failed", "cancelled"]
    error: Failure | None = None
    text: str = ""
    value: Answer
    marker: str | None = None
    usage: Usage = Usage()
    agent: str | None = None
    repository: str | None = None
    branch: str | None = None
    base: str | None = None
    head: str | None = None
    commits: list[Commit] = Field(default_factory=list)
    conversation: str | None = None
    turns: int = 0
    check: Check | None = None
    metadata: dict[str, str] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    steering: list[Steering] = Field(default_factory=list)
    audit: list[Audit] = Field(default_factory=list)


class Status(Value):
    """Where a dispatch stands. `host` is its host's task queue, and `journal` its name in the store."""

    phase: Phase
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
