"""All that a dispatch's workflow knows. It crosses continue-as-new whole, so every part has a cap."""

from typing import Literal

from pydantic import BaseModel, Field, JsonValue

from outpost_temporal.domain.admission import Admission
from outpost_temporal.domain.approvals import Approvals
from outpost_temporal.domain.budget import Allowance, Budget, Ledger
from outpost_temporal.domain.calls import (
    Address,
    Coordinate,
    Opened,
    Progress,
    RunTurn,
    Saved,
    Spent,
    Standing,
    TurnEnded,
)
from outpost_temporal.domain.frames import Frame
from outpost_temporal.domain.plan import Plan, Previous
from outpost_temporal.domain.policy import Audit
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.result import Check, Failure, Phase, Result, Status
from outpost_temporal.domain.steering import Delivery, Inbox
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.usage import Usage

MAX_WARNINGS = 50
MAX_AUDIT = 100
"""The journal has them all."""


class Running(BaseModel):
    """A CLI's turn in progress, and what its host has been told."""

    call: RunTurn
    letters: int = 0
    told: int = -1
    """The number of the last steer passed on."""
    allowance: Allowance
    action: str = ""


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
    stopping: bool = False
    """Once set, cancellation no longer interrupts."""
    unsettled: bool = False
    """Whether it needs another host."""
    moved: bool = False
    """Whether the agent has yet to be told that it has one."""

    phase: Phase = "starting"
    ledger: Ledger = Field(default_factory=Ledger)
    early_budget: Budget | None = None
    """From a `set_budget` that came before the plan."""
    inbox: Inbox = Field(default_factory=Inbox)
    approvals: Approvals = Field(default_factory=Approvals)
    warnings: list[str] = Field(default_factory=list)

    admission: Admission | None = None
    claims: list[Coordinate] = Field(default_factory=list)
    """What coordinators may hold for this dispatch."""
    woken: bool = False
    audit: list[Audit] = Field(default_factory=list)
    audited: int = 0
    audit_recorded: int = 0
    published_phase: Phase | None = None
    metered: Usage = Usage()

    key: int = 0
    """The key of the latest effect that costs money."""
    passes: int = 1
    repairs: int = 0
    turn: int = 0
    step: int = 0
    active_s: float = 0
    quota_waited_s: float = 0
    frames: list[Frame] = Field(default_factory=list)
    running: Running | None = None
    losses: int = 0
    """How many turns in a row have lost their process."""

    conversation: str | None = None
    transcript: str | None = None
    """The end of the conversation, by name in the store."""
    forking: bool = False
    """Whether the next words start a new conversation from `transcript`."""
    prompts: list[str] = Field(default_factory=list)
    """What the agent has yet to be told, by name in the store."""
    text: str = ""
    value: JsonValue = None
    marker: str | None = None

    @property
    def time_left_s(self) -> float:
        return round(self.options.deadline_s - self.active_s, 3)

    @property
    def unrecorded_audit(self) -> list[Audit]:
        return self.audit[max(0, len(self.audit) - (self.audited - self.audit_recorded)) :]

    def add_audit(self, entry: Audit) -> None:
        entry = entry.model_copy(update={"reason": entry.reason and cut(entry.reason, 500)})
        self.audit, self.audited = [*self.audit[1 - MAX_AUDIT :], entry], self.audited + 1

    def note_claim(self, call: Coordinate) -> None:
        if not any(
            (each.kind, each.name, each.claim.holder) == (call.kind, call.name, call.claim.holder)
            for each in self.claims
        ):
            self.claims.append(call)

    @property
    def standing(self) -> Standing:
        return Standing(conversation=self.conversation, transcript=self.transcript, prompts=self.prompts)

    def leave_host(self) -> None:
        assert self.plan is not None
        self.unsettled, self.moved = True, self.opened is not None
        if self.plan.host_timeout_s:
            self.address = Address(name=self.address.name, epoch=self.address.epoch + 1)
        if self.moved:
            self.warn(f"Host {self.plan.host} was lost. The dispatch went on from its last checkpoint.")

    def next_key(self) -> int:
        self.key += 1
        return self.key

    def record(self, spent: Spent, delivery: Delivery = "injected") -> None:
        """Take in the outcome of the latest effect."""
        # A host that was lost may have reported more than it had stored.
        reported = self.ledger.running + Usage(complete=False)
        self.ledger.settle(
            self.key,
            reported if not spent.usage.complete and reported.total > spent.usage.total else spent.usage,
        )
        self.inbox.settle(spent.delivered, delivery)
        self.active_s += spent.elapsed_s
        if not spent.usage.complete:
            self.warn("Some usage went unreported, so the total is a lower bound.")
        if self.ledger.budget.usd and spent.usage.total and spent.usage.usd is None:
            self.warn(
                "Some usage has no known price, so the usd budget cannot count it. Give the agent a `price`."
            )

    def record_turn(self, ended: TurnEnded) -> None:
        resumed = self.turn > 1 and self.running is not None and self.running.call.transcript is not None
        self.record(ended, "resumed" if resumed else "injected")
        self.inbox.settle(ended.injected, "injected")
        self.warn(*ended.warnings)
        if not (self.running and self.running.call.tool):
            self.text = ended.text or self.text
        self.running = None
        if ended.transcript:
            self.move_on(ended.transcript, ended.conversation)

    def note(self, progress: Progress) -> None:
        if self.running and (progress.dispatch, progress.key) == (self.address.name, self.running.call.key):
            self.ledger.running, self.running.action = progress.usage, progress.action
            self.inbox.settle(progress.injected, "injected")

    def move_on(self, transcript: str, conversation: str | None = None) -> None:
        """The agent has heard its prompts. The built-in loop's conversation is named after its first segment."""
        kept = None if self.forking else self.conversation
        self.conversation, self.transcript = conversation or kept or transcript, transcript
        self.forking, self.prompts = False, []

    def begin_pass(self) -> None:
        assert self.opened is not None
        self.passes, self.repairs = self.passes + 1, 0
        self.conversation, self.transcript, self.prompts = None, None, [self.opened.brief]

    def take_over(self, previous: Previous) -> None:
        self.transcript, self.prompts = previous.transcript, list(previous.prompts)
        # A fork that failed before its first reply has its parent's transcript, and no conversation yet.
        self.forking = previous.transcript is not None and (self.options.forks or not previous.conversation)
        self.conversation = None if self.forking else previous.conversation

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
            value=self.value,
            marker=self.marker,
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
            audit=self.audit,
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
            branch=self.saved.branch if self.saved else self.plan and self.plan.branch.name,
            host=self.plan and self.plan.host,
            journal=self.address.name,
            shared_store=bool(self.plan and self.plan.host_timeout_s),
            warnings=self.warnings,
            audit=self.audit,
            result=result,
        )
