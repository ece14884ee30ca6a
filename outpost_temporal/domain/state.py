"""All that a dispatch's workflow knows. It crosses continue-as-new whole, so every part has a cap."""

from typing import Literal

from pydantic import BaseModel, Field

from outpost_temporal.domain.approvals import Approvals
from outpost_temporal.domain.budget import Budget, Ledger
from outpost_temporal.domain.calls import Address, Opened, Replied, Requested, Saved, Spent
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.result import Check, Failure, Phase, Result, Status
from outpost_temporal.domain.steering import Delivery, Inbox
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.usage import Usage

MAX_WARNINGS = 50


class Frame(BaseModel):
    """One run of the built-in loop."""

    conversation: str | None = None
    prompts: list[str] = Field(default_factory=list)
    """What the model has yet to be told, by name in the store."""
    calls: list[Requested] = Field(default_factory=list)
    """The tool calls of the last reply, of which `answered` have their result."""
    answered: int = 0
    steps: int = 0
    tool_calls: int = 0
    usage: Usage = Usage()

    def advance(self, reply: Replied) -> None:
        self.conversation, self.prompts = reply.conversation, []
        self.calls, self.answered = reply.calls, 0
        self.steps += 1
        self.tool_calls += len(reply.calls)

    def next_batch(self, concurrency: int) -> range:
        """The calls that may run together now: neighbours that only read, or else one."""
        end = self.answered
        while end < min(len(self.calls), self.answered + concurrency) and self.calls[end].read_only:
            end += 1
        return range(self.answered, max(end, self.answered + 1))


class State(BaseModel):
    version: Literal[1] = 1
    address: Address
    options: Options = Options()
    brief: str = ""
    """Held only until it is in the store."""
    plan: Plan | None = None
    opened: Opened | None = None
    saved: Saved | None = None
    check: Check | None = None

    phase: Phase = "starting"
    ledger: Ledger = Field(default_factory=Ledger)
    early_budget: Budget | None = None
    """From a `set_budget` that came before the plan."""
    inbox: Inbox = Field(default_factory=Inbox)
    approvals: Approvals = Field(default_factory=Approvals)
    warnings: list[str] = Field(default_factory=list)

    key: int = 0
    """The key of the latest effect that costs money."""
    turn: int = 0
    step: int = 0
    active_s: float = 0
    quota_waited_s: float = 0
    frames: list[Frame] = Field(default_factory=list)
    conversation: str | None = None
    text: str = ""

    @property
    def time_left_s(self) -> float:
        return round(self.options.deadline_s - self.active_s, 3)

    def next_key(self) -> int:
        self.key += 1
        return self.key

    def record(self, spent: Spent, delivery: Delivery = "injected") -> None:
        """Take in the outcome of the latest effect."""
        self.ledger.settle(self.key, spent.usage)
        self.inbox.settle(spent.delivered, delivery)
        self.active_s += spent.elapsed_s
        if not spent.usage.complete:
            self.warn("Some usage went unreported, so the total is a lower bound.")

    def warn(self, *warnings: str | None) -> None:
        for warning in (cut(text, 1000) for text in warnings if text):
            if warning not in self.warnings and len(self.warnings) <= MAX_WARNINGS:
                full = len(self.warnings) == MAX_WARNINGS
                self.warnings.append("Further warnings were dropped." if full else warning)

    def result(self, failure: Failure | None, *, cancelled: bool) -> Result[object]:
        saved = self.saved or Saved()
        return Result[object](
            outcome="cancelled" if cancelled else "failed" if failure else "succeeded",
            error=failure,
            text=self.text,
            value=None,
            usage=self.ledger.usage,
            agent=(self.plan or self.options).agent,
            repository=(self.plan or self.options).repository,
            branch=saved.branch,
            base=self.opened and self.opened.base,
            head=saved.head,
            commits=saved.commits,
            conversation=self.conversation,
            turns=self.turn,
            check=self.check,
            metadata=self.options.metadata,
            warnings=self.warnings,
            steering=self.inbox.log,
        )

    def status(self, result: Result[object] | None) -> Status:
        return Status(
            phase=self.phase,
            turn=self.turn,
            step=self.step,
            usage=self.ledger.usage,
            budget=self.ledger.budget,
            steering=self.inbox.log,
            pending_approvals=list(self.approvals.pending.values()),
            agent=(self.plan or self.options).agent,
            repository=(self.plan or self.options).repository,
            branch=self.saved.branch if self.saved else self.plan and self.plan.branch,
            host=self.plan and self.plan.host,
            journal=self.address.name,
            warnings=self.warnings,
            result=result,
        )
