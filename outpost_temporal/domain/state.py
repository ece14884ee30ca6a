"""All that a dispatch's workflow knows. It crosses continue-as-new whole, so every part has a size limit."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, PrivateAttr

from outpost_temporal.domain.approvals import Approval, Approvals
from outpost_temporal.domain.budget import Budget, Ledger
from outpost_temporal.domain.calls import Address, Progress, Saved, Spent, TurnEnded
from outpost_temporal.domain.guards import require_guards
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.plan_steps import PlanStep
from outpost_temporal.domain.recorded import RECORDED, added
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.result import Failure, Phase, Refusal, Result, Status
from outpost_temporal.domain.state_parts import (
    Answer,
    AuditLog,
    Conversation,
    Counters,
    Gates,
    Part,
    Published,
    Relocation,
    Rounds,
    Succession,
    Turn,
    Work,
)
from outpost_temporal.domain.steering import Delivery, Inbox
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.waits import Waiting, Waits

MAX_WARNINGS = 50
MAX_REFUSALS = 20


class State(BaseModel):
    version: Literal[1] = 1
    address: Address
    options: Options = Options()
    brief: str = ""
    """Held only until it is in the store."""
    plan: Plan | None = None
    phase: Phase = "starting"
    stopping: bool = False
    """Set when closing begins. From then on a cancellation no longer interrupts."""

    ledger: Ledger = Field(default_factory=Ledger)
    early_budget: Budget | None = None
    """From a `set_budget` that came before the plan."""
    inbox: Inbox = Field(default_factory=Inbox)
    approvals: Approvals = Field(default_factory=Approvals)
    warnings: list[str] = Field(default_factory=list)
    refusals: tuple[Refusal, ...] = added(())
    plan_steps: tuple[PlanStep, ...] = added(())
    """The agent's own plan for its task."""
    last_wait: Waiting | None = added(None)
    """The latest wait since the host last worked. If the next has the same reason, it is the same wait."""
    _waits: Waits = PrivateAttr(default_factory=Waits)

    work: Work = Field(default_factory=Work)
    rounds: Rounds = Field(default_factory=Rounds)
    relocation: Relocation = Field(default_factory=Relocation)
    succession: Succession = Field(default_factory=Succession)
    gates: Gates = Field(default_factory=Gates)
    audit: AuditLog = Field(default_factory=AuditLog)
    published: Published = Field(default_factory=Published)
    counters: Counters = Field(default_factory=Counters)
    turn: Turn = Field(default_factory=Turn)
    conversation: Conversation = Field(default_factory=Conversation)
    answer: Answer = Field(default_factory=Answer)

    def to_record(self) -> dict[str, Any]:
        """The state as it is recorded in history: one flat object, which every release can read."""
        record = self.model_dump(mode="json", by_alias=True)
        parts = [record.pop(name) for name in self._part_names()]
        for part in parts:
            record |= part
        return record

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """The inverse of `to_record`. Each part picks its own keys from the whole record."""
        parts = dict.fromkeys(cls._part_names(), record)
        return cls.model_validate(record | parts, context=RECORDED, by_name=False)

    @classmethod
    def _part_names(cls) -> list[str]:
        kinds = {name: field.annotation for name, field in cls.model_fields.items()}
        return [name for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, Part)]

    @property
    def waits(self) -> Waits:
        """Those of this run alone."""
        return self._waits

    @property
    def time_left_s(self) -> float:
        return round(self.options.deadline_s - self.counters.active_s, 3)

    @property
    def can_resume(self) -> bool:
        """Whether the agent can be told more in the conversation that it has had."""
        return bool(self.plan and self.plan.engine.resumable and self.conversation.transcript)

    @property
    def can_take_another_turn(self) -> bool:
        """Whether the agent can resume, and the budget allows that or would pause for more."""
        ledger = self.ledger
        affordable = ledger.budget.on_exhausted == "pause" or not ledger.refusal(self.counters.turn + 1)
        return self.can_resume and affordable

    def announce_phase(self) -> None:
        if self.plan and self.plan.announces_phases:
            self.published.announce(self.phase)

    def rely_on(self, guards: tuple[str, ...]) -> None:
        """From now on, keep the dispatch from workers that lack these guards. Raises if this is such a worker."""
        require_guards(guards)
        if new := tuple(guard for guard in guards if guard not in self.address.guards):
            self.address = self.address.model_copy(update={"guards": self.address.guards + new})

    def leave_host(self) -> None:
        """Give up on the current host. With a shared store, a new epoch then fences that host off."""
        assert self.plan is not None
        self.relocation.needs_host = True
        if self.plan.host_timeout_s:
            self.next_epoch()
        if not self.plan.is_remote:  # The next host may find a remote sandbox as this one left it.
            self.note_restored(f"Host {self.plan.host} was lost.")

    def next_epoch(self) -> None:
        self.address = self.address.model_copy(update={"epoch": self.address.epoch + 1})

    def note_restored(self, cause: str) -> None:
        """Take in that the workspace is lost, and with it what the agent did and spent since the last checkpoint."""
        self.relocation.agent_must_be_told = self.work.opened is not None
        self.relocation.forfeited = self.ledger.slice
        if self.work.opened:
            self.warn(f"{cause} The dispatch went on from its last checkpoint.")

    def record(self, spent: Spent, delivery: Delivery = "injected") -> None:
        """Take in the outcome of the latest effect: its cost, its time, and the steers that it delivered."""
        usage = spent.usage
        if not usage.complete and self.ledger.running.total > usage.total:
            # A host that was lost had reported more than it had stored.
            usage = self.ledger.running + Usage(complete=False)
        if not usage.complete:
            usage = usage.charged_as(self.relocation.forfeited)
        self.relocation.forfeited = {}
        self.ledger.settle(self.counters.key, usage)
        self.inbox.settle(spent.delivered, delivery)
        self.counters.active_s += spent.elapsed_s
        if not spent.usage.complete:
            self.warn("Some usage went unreported, so the total is a lower bound.")
        if self.ledger.budget.usd and spent.usage.total and spent.usage.usd is None:
            effect = "counts it by estimate" if spent.usage.estimated.get("usd") else "cannot count it"
            self.warn(f"Some usage has no known price, so the usd budget {effect}. Give the agent a `price`.")

    def record_turn(self, ended: TurnEnded) -> None:
        """Like `record`, for a CLI's turn or for whatever effect was stopped."""
        call = self.turn.cli.call if self.turn.cli else None
        resumed = self.counters.turn > 1 and call is not None and call.transcript is not None
        self.record(ended, "resumed" if resumed else "injected")
        self.inbox.settle(ended.injected, "injected")
        self.warn(*ended.warnings)
        if not (call and call.tool):
            self.answer.text = ended.text or self.answer.text
        self.turn.cli = None
        self.note_cli_asks(ended.asks if ended.interrupted and call and not call.tool else ())
        if ended.transcript:
            self.conversation.advance(ended.transcript, ended.conversation)

    def record_progress(self, progress: Progress) -> None:
        """Take in a report on the CLI turn in progress. A late one, on an earlier turn, is ignored."""
        running = self.turn.cli
        if running and (progress.dispatch, progress.key) == (self.address.name, running.call.key):
            self.ledger.running, running.action = progress.usage, progress.action
            running.earlier_actions = progress.earlier_actions
            self.inbox.settle(progress.injected, "injected")
            self.note_cli_asks(progress.asks)

    def note_cli_asks(self, asks: tuple[Approval, ...]) -> None:
        """A decision is kept until the CLI no longer waits for it, since only then has it arrived."""
        if self.stopping:
            return
        earlier, ids = {each.id: each for each in self.turn.cli_asks}, {each.id for each in asks}
        for id, approval in earlier.items():
            if id not in ids:
                self.approvals.forget(approval)
        for approval in asks:
            if approval.id not in earlier:
                self.approvals.ask(approval)
        self.turn.cli_asks = asks
        self.turn.decisions_sent = tuple(id for id in self.turn.decisions_sent if id in ids)

    def record_save(self, saved: Saved) -> None:
        """Take in where the work is now. A check of any other commit no longer says anything of it."""
        if self.work.saved is None or self.work.saved.head != saved.head:
            self.work.check = None
        self.work.saved, self.work.reopened = saved, False
        self.warn(*saved.warnings)

    def begin_round(self) -> None:
        self.work.reopened = True
        self.rounds.reopenings += 1
        self.counters.repairs = 0

    def begin_pass(self) -> None:
        assert self.work.opened is not None
        self.counters.passes += 1
        self.counters.repairs = 0
        self.conversation.restart(self.work.opened.brief)

    def end_offer(self) -> None:
        """Forget a fallback's admission, once it is admitted or refused."""
        if (offer := self.succession.offer) and offer.approval:
            self.approvals.forget(offer.approval)
        self.succession.offer = None

    def change_agent(self, prompts: list[str]) -> None:
        """Make the first fallback the dispatch's agent, in a new conversation. Nothing of the former's turn stays."""
        assert self.plan is not None
        self.plan = self.plan.passed_on()
        self.ledger.settle(self.counters.key, Usage())
        for asked in [call.approval for frame in self.turn.frames for call in frame.calls if call.approval]:
            self.approvals.forget(asked)
        self.note_cli_asks(())
        self.turn, self.conversation, self.plan_steps = Turn(), Conversation(prompts=prompts), ()
        self.counters.quota_waited_s = self.counters.lost_processes = 0
        self.succession.outage = None
        self.published.phase = None  # So the search attributes are written again.

    def close_inbox(self) -> None:
        """Give up on the steers and decisions that are still waiting, and say so."""
        if late := [self.inbox.log[steer.number].id for steer in self.inbox.pending]:
            self.warn(
                f"The dispatch ended with steers undelivered. Send them to a continuation: {', '.join(late)}."
            )
        self.inbox.close()
        for ask in self.turn.cli_asks:
            if (decision := self.approvals.decided.get(ask.id)) and decision.approved:
                what = "answer" if ask.question else "approval"
                self.warn(f"The dispatch ended before the agent got the {what} for: {ask.summary}")

    def refuse(self, signal: str, id: str | None, message: str | None) -> None:
        """Note that a signal had no effect, if there is a `message` that says why."""
        if message:
            self.warn(message)
            number = self.refusals[-1].number + 1 if self.refusals else 1
            refusal = Refusal(number=number, signal=signal, id=id, message=cut(message, 1000))
            self.refusals = (*self.refusals[1 - MAX_REFUSALS :], refusal)

    def warn(self, *warnings: str | None) -> None:
        for warning in (cut(text, 1000) for text in warnings if text):
            if warning not in self.warnings and len(self.warnings) <= MAX_WARNINGS:
                full = len(self.warnings) == MAX_WARNINGS
                self.warnings.append("Further warnings were dropped." if full else warning)

    def result(self, failure: Failure | None, *, cancelled: bool) -> Result[object]:
        saved = self.work.saved or Saved()
        return Result[object](
            outcome="cancelled" if cancelled else "failed" if failure else "succeeded",
            error=failure,
            text=self.answer.text,
            value=self.answer.value,
            marker=self.answer.marker,
            usage=self.ledger.usage,
            agent=(self.plan or self.options).agent,
            agents=self.plan.agents if self.plan else (),
            repository=(self.plan or self.options).repository,
            branch=saved.branch,
            base=self.work.opened and self.work.opened.base,
            head=saved.head,
            commits=saved.commits,
            files=saved.files,
            more_files=saved.more_files,
            conversation=self.conversation.id,
            turns=self.counters.turn,
            check=self.work.check,
            metadata=self.options.metadata,
            warnings=self.warnings,
            steering=self.inbox.log,
            audit=self.audit.entries,
        )

    def status(self, result: Result[object] | None) -> Status:
        return Status(
            phase=self.phase,
            turn=self.counters.turn,
            step=self.counters.step,
            usage=self.ledger.usage,
            budget=self.ledger.budget,
            steering=self.inbox.log,
            pending_approvals=self.approvals.to_approve,
            pending_questions=self.approvals.to_answer,
            agents=self.plan.agents if self.plan else (),
            agent=(self.plan or self.options).agent,
            repository=(self.plan or self.options).repository,
            branch=self.work.saved.branch if self.work.saved else self.plan and self.plan.branch.name,
            host=self.plan and self.plan.host,
            journal=self.address.name,
            shared_store=bool(self.plan and self.plan.host_timeout_s),
            warnings=self.warnings,
            audit=self.audit.entries,
            refusals=self.refusals,
            check=self.work.check,
            check_round=self.rounds.failed_checks,
            waiting_for=self.waits.current,
            plan=self.plan_steps,
            result=result,
        )
