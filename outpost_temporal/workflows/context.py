"""What every part of a dispatch's workflow shares: its state, its host, and the ways it waits."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from temporalio import workflow

from outpost_temporal.domain.approvals import Approval, Decision
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.calls import Answered, Call, Coordinate, Note, Output, Spent
from outpost_temporal.domain.details import details
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.leases import Claim, Holder, Kind, Verdict
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.policy import Audit
from outpost_temporal.domain.result import Phase
from outpost_temporal.domain.state import State
from outpost_temporal.domain.state_parts import Outage, Pause
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.waits import Waiting, Why, why_in
from outpost_temporal.workflows.calling import TimedOut, execute
from outpost_temporal.workflows.carrying import continue_as_new
from outpost_temporal.workflows.cutoff import Cutoff, GaveUp
from outpost_temporal.workflows.late_cancel import wait_for_late_cancel
from outpost_temporal.workflows.placement import Placement
from outpost_temporal.workflows.publishing import publish
from outpost_temporal.workflows.rewinding import Rewinding
from outpost_temporal.workflows.telling import untold

_POOL_SHARE, _MOVABLE_SHARE = 0.01, 0.1


class AgentUnavailable(Exception):
    """The agent cannot go on, and the plan has a fallback for that. The state's `succession` says why."""


class Context:
    """The state of one dispatch, with the ways to run activities and to wait that keep it consistent."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.cutoff = Cutoff()
        self.placement = Placement(
            state, self.cutoff, lambda why: self.during("awaiting_host", why), self.check_cancelled
        )
        self.rewinding = Rewinding(state)
        self._last_shared: tuple[float, str, Claim] | None = None

    @property
    def plan(self) -> Plan:
        assert self.state.plan is not None
        return self.state.plan

    @property
    def cancelled(self) -> bool:
        return workflow.cancellation_reason() is not None

    @property
    def history_is_long(self) -> bool:
        """Whether the workflow should continue as new at the next chance."""
        info, limit = workflow.info(), self.plan.max_history_events
        if self.placement.is_moving or untold(self.state):
            return False
        if len(self.state.brief) > 100_000:
            return False  # With the rest of the state, it might not fit in a payload.
        return info.is_continue_as_new_suggested() or bool(
            limit and info.get_current_history_length() >= limit
        )

    def check_cancelled(self) -> None:
        """Raise if the work must stop, for a cancellation or because Temporal has wound the dispatch back.

        The SDK swallows a cancellation if the awaited activity completes anyway.
        """
        if not self.state.stopping:
            self.rewinding.notice(has_workspace=self.placement.used)
            if self.cancelled or self.rewinding.failure:
                raise asyncio.CancelledError

    async def interrupt_when_reset(self, work: asyncio.Task[object]) -> None:
        """Cancel `work` after a reset that ends the dispatch, since it may be waiting for a turn that takes hours."""
        while not self.rewinding.failure:
            await self.rewinding.reseeded.wait()
            self.rewinding.reseeded.clear()
            self.rewinding.notice(has_workspace=self.placement.used)
        work.cancel()

    async def maybe_continue_as_new(self) -> None:
        """Continue as new if history is long. Call it only where the state alone says how to go on."""
        self.check_cancelled()
        if self.history_is_long:
            await wait_for_late_cancel()
            self.check_cancelled()
        if self.history_is_long:  # It may have something to tell first by now.
            continue_as_new(self.state)

    async def wait(
        self, phase: Phase, ready: Callable[[], bool], timeout_s: float | None = None, why: Why | None = None
    ) -> None:
        """Show `phase` until a signal makes `ready` true or the timeout passes. This may continue as new."""
        while not ready():
            await self.maybe_continue_as_new()
            with self.during(phase, why):
                try:
                    await workflow.wait_condition(lambda: ready() or self.history_is_long, timeout=timeout_s)
                except TimeoutError:
                    return

    async def on_any_worker(self, call: Call[Output], summary: str) -> Output:
        self.check_cancelled()
        publish(self.state)
        state = self.state
        try:
            return await execute(
                call, state.address, summary, deadline_s=self.cutoff.left_s, waits=state.waits
            )
        except TimedOut as error:
            raise GaveUp.at(summary, error.fault) from None

    async def on_host(self, call: Call[Output], summary: str) -> Output:
        self.check_cancelled()
        publish(self.state)
        self.state.announce_phase()
        self.state.last_wait = None
        return await self.placement.run(call, summary)

    def holder(self, suffix: str = "") -> Holder:
        """How coordinators know this dispatch or, with a `suffix`, one of its tool calls."""
        info = workflow.info()
        return Holder(
            name=self.state.address.name + suffix,
            dispatch_id=info.workflow_id,
            first_run_id=info.first_execution_run_id,
            host=self.plan.host,
        )

    async def coordinate(self, kind: Kind, name: str, claim: Claim, summary: str) -> Verdict:
        """Send a claim to a coordinator. It is noted first, so that it is released however the dispatch ends."""
        call = Coordinate(kind=kind, name=name, claim=claim)
        self.state.gates.add_claim(call)
        return await self.on_any_worker(call, summary)

    async def share_spend(self) -> None:
        """Tell the pool what this dispatch has spent, and learn what the others have."""
        ledger = self.state.ledger
        if pool := ledger.budget.pool:
            claim = Claim(holder=self.holder(), usage=ledger.committed, cap=pool.cap)
            if self._last_shared == (workflow.time(), pool.name, claim):
                return  # Already asked in this workflow task, whose decisions should all use the same figures.
            verdict = await self.coordinate("pool", pool.name, claim, "Check the budget pool")
            self._last_shared = (workflow.time(), pool.name, claim)
            ledger.shared, ledger.others, ledger.pool_cap = claim.usage, verdict.others, verdict.cap

    def allowance(self, current: Allowance | None = None) -> Allowance:
        """What a CLI's turn may spend. It gets only a slice if others spend the same money, or may take it over."""
        ledger, plan = self.state.ledger, self.plan
        if plan.uses_gateway and (ledger.budget.pool or plan.host_timeout_s):
            return ledger.next_slice(current, _POOL_SHARE if ledger.budget.pool else _MOVABLE_SHARE)
        return ledger.left()

    async def debit(self, allowance: Allowance) -> Allowance:
        """Note a slice as spent, in the pool too, before a turn is given it."""
        ledger = self.state.ledger
        ledger.slice = allowance.bounds if allowance.renewable else {}
        if ledger.slice:
            await self.share_spend()
        return allowance

    async def should_go_on_for_steer(self, turn: int) -> bool:
        """Whether an agent that has answered should go back to work, because a steer is waiting.

        It should not if the spent budget would then fail the dispatch, which would throw away a good answer.
        """
        if not self.state.inbox.pending:
            return False
        await self.share_spend()
        return not self.state.ledger.refusal(turn) or self.state.ledger.budget.on_exhausted == "pause"

    async def wait_for_budget(self, turn: int) -> None:
        """Return once the budget allows a request in this turn, or fail. A pause may continue as new."""
        ledger, published = self.state.ledger, self.state.published
        while True:
            await self.share_spend()
            if (refusal := ledger.refusal(turn)) is None:
                published.pause = None
                return
            if (budget := ledger.budget).on_exhausted == "fail":
                raise OutpostError("budget", f'{refusal}. Allow more, or set on_exhausted = "pause".')
            if self.plan.notifies:
                published.pause = Pause(key=f"budget/{digest(budget.model_dump_json())}", reason=refusal)
            await self.wait("awaiting_budget", lambda: ledger.budget is not budget)

    async def approval(self, approval: Approval) -> Decision:
        """Wait for a person's decision, or for the approval to expire. This may continue as new."""
        approvals = self.state.approvals
        if approval.id not in approvals.decided:
            left_s = self.time_to_decide(approval)
            await self.wait("awaiting_approval", lambda: approval.id in approvals.decided, left_s)
        return approvals.expire(approval)

    def time_to_decide(self, approval: Approval) -> float | None:
        """Make an undecided approval pending, and return the seconds until it expires. The first call sets that."""
        approvals, policy = self.state.approvals, (self.state.succession.offer or self.plan).policy
        expires_s = approval.expires_in_s or policy.approval_expires_s
        if approval.id not in approvals.pending or approvals.pending[approval.id].expires_at is None:
            expires_at = workflow.now() + timedelta(seconds=expires_s) if expires_s else None
            approvals.ask(approval.model_copy(update={"expires_at": expires_at}))
        expires_at = approvals.pending[approval.id].expires_at
        return max(0.001, (expires_at - workflow.now()).total_seconds()) if expires_at else None

    def audit(
        self, policy: str, subject: str, decision: str, by: str | None = None, reason: str | None = None
    ) -> None:
        """Add a decision to the audit log."""
        entry = {
            "at": workflow.now(),
            "policy": policy,
            "subject": subject,
            "decision": decision,
            "by": by or policy,
        }
        self.state.audit.add(Audit.model_validate({**entry, "reason": reason}))

    def audit_decision(self, policy: str, subject: str, decision: Decision) -> None:
        self.audit(
            policy, subject, "allowed" if decision.approved else "denied", decision.by, decision.reason
        )

    def audit_ask(self, approval: Approval, subject: str, decision: Decision) -> None:
        """Audit a decision on a tool call or an answer to a question, and keep what a later agent must know of it."""
        state = self.state
        if question := approval.question:
            answered = decision.model_copy(update={"reason": decision.answer or decision.reason})
            self.audit_decision("approval", f"question: {subject}", answered)
        else:
            self.audit_decision("permission", subject, decision)
        if question and decision.expired:
            state.warn(f"A question expired, and the agent went on without an answer: {approval.summary}")
        elif question or not (decision.approved or decision.expired):
            said = Answered(
                number=state.audit.total,
                steers_before=len(state.inbox.log),
                question=question.question if question else f"May I make this call? {approval.summary}",
                answer=decision.answer or str(decision),
            )
            state.audit.answers += (said,)

    async def record_audit(self, *, last: bool = False) -> None:
        """Write new decisions to the journal. `last` also closes it, for a dispatch that never had a workspace."""
        state = self.state
        if fresh := state.audit.not_journaled:
            first = state.audit.total - len(fresh)
            id, answers = workflow.info().workflow_id, state.audit.answers
            call = Note(dispatch_id=id, audit=fresh, first=first, last=last, answers=answers)
            await self.on_host(call, "Record decisions")
            state.audit.journaled, state.audit.answers = first + len(fresh), ()

    def fall_back_if_planned(self, spent: Spent, *, can_wait: bool = True) -> None:
        """Raise `AgentUnavailable` if the effect failed in a way that lets another agent take over.

        `can_wait` says whether this agent could go on once its quota returns, should no other be admitted.
        """
        if (failure := spent.failure) and self.plan.fallbacks and failure.code in self.plan.fallback_on:
            reset_at = workflow.time() + spent.reset_in_s if can_wait and spent.reset_in_s else None
            self.state.succession.outage = Outage(failure=failure, reset_at=reset_at)
            raise AgentUnavailable

    async def wait_out_quota_or_raise(self, spent: Spent) -> None:
        """Deal with an effect's failure, if it had one: sleep until a spent quota returns, and raise any other."""
        state, failure, wait_s = self.state, spent.failure, spent.reset_in_s
        if failure is None:
            state.counters.quota_waited_s = 0
            return
        if failure.code != "quota" or wait_s is None or state.options.on_quota == "fail":
            raise failure.error()
        state.counters.quota_waited_s += wait_s
        if state.counters.quota_waited_s > state.options.max_quota_wait_s:
            raise OutpostError("quota", f"{failure.message} Waiting would take more than max_quota_wait_s.")
        self.check_cancelled()
        with self.during("awaiting_quota"):
            await workflow.sleep(wait_s, summary="Wait for the quota")

    @contextmanager
    def during(self, phase: Phase, why: Why | None = None) -> Iterator[None]:
        """Show `phase` in the status while the block runs, and `why` or what that phase always waits for."""
        self.check_cancelled()
        state, why = self.state, why or why_in(phase)
        state.phase = phase
        try:
            with state.waits.showing(self._waiting(why)) if why else nullcontext():
                publish(state)
                state.announce_phase()
                yield
        finally:
            state.phase = self._phase_when_not_waiting()
            workflow.set_current_details(details(state))

    def _waiting(self, why: Why) -> Waiting:
        state = self.state
        if state.last_wait is None or state.last_wait.reason != why.reason:
            state.last_wait = Waiting(reason=why.reason, since=workflow.now(), remedy=why.remedy)
        return state.last_wait

    def _phase_when_not_waiting(self) -> Phase:
        if self.state.stopping:
            return "closing"
        return "running" if self.state.work.opened else "starting"
