"""Letting another agent take over when the dispatch's own has run out of quota, or its provider stays down.

Each fallback in turn must pass its own policies. All progress is in the state, so any wait may continue as new.
"""

from temporalio import workflow

from outpost_temporal.domain.admission import Admission
from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.calls import GO_ON, Coordinate, EvaluateFallback, HandOver, Spent
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.leases import Claim
from outpost_temporal.domain.plan import CliPlan, Successor
from outpost_temporal.domain.state_parts import Outage
from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Usage
from outpost_temporal.workflows.admission import admit, audit_opinions, release_places
from outpost_temporal.workflows.context import Context


async def fall_back(context: Context, outage: Outage) -> None:
    """Return once some agent can go on: the first fallback that is admitted, or else the same one after its wait."""
    state = context.state
    while context.plan.fallbacks:
        successor, *others = context.plan.fallbacks
        refusal = await _refusal_of(context, successor, outage)
        state.end_offer()
        await context.record_audit()
        if refusal is None:
            await _hand_over(context, successor, outage)
            return
        state.warn(f"Agent {successor.agent} did not take over. {refusal}")
        state.plan = context.plan.model_copy(update={"fallbacks": tuple(others)})
    await _go_on_with_same_agent(context, outage)


async def _refusal_of(context: Context, successor: Successor, outage: Outage) -> str | None:
    """Wait until the successor may start, or return why it may not."""
    state, succession = context.state, context.state.succession
    try:
        if succession.offer is None:
            # First, since two dispatches might otherwise each hold the place that the other waits for.
            await release_places(context)
            succession.offers += 1
            _require_budget(context, successor)
            await _require_room_in_pool(context, successor)
            if successor.evaluates:
                evaluated = await context.on_host(EvaluateFallback(agent=successor.entry), "Evaluate")
                audit_opinions(context, evaluated, succession.subject)
            succession.offer = _admission(context, successor, outage)
        await admit(context, succession.offer)
        _require_budget(context, successor)  # It may have been replaced meanwhile.
    except OutpostError as error:
        return error.message
    state.gates.admission = succession.offer
    return None


def _require_budget(context: Context, successor: Successor) -> None:
    """Raise if the budget, under the successor's ceiling, leaves it nothing and cannot be raised."""
    state = context.state
    budget = successor.limit(state.ledger.budget)
    limits = context.plan.ceiling.tightened(successor.ceiling) if budget.on_exhausted == "pause" else budget
    if refusal := state.ledger.model_copy(update={"budget": limits}).refusal(state.counters.turn + 1):
        raise OutpostError("budget", f"{refusal}.")


async def _require_room_in_pool(context: Context, successor: Successor) -> None:
    """Raise if the dispatch would join the successor's pool, only to find it spent. Asking adds nothing to it."""
    ledger = context.state.ledger
    budget = successor.limit(ledger.budget)
    if ledger.budget.pool or (pool := budget.pool) is None:
        return
    claim = Claim(holder=context.holder(), usage=Usage(), cap=pool.cap)
    call = Coordinate(kind="pool", name=pool.name, claim=claim)
    verdict = await context.on_any_worker(call, "Check the budget pool")
    if reached := (verdict.cap or pool.cap).reached(verdict.others + ledger.usage):
        raise OutpostError("budget", f"The budget pool {pool.name} is spent: {reached}.")


def _admission(context: Context, successor: Successor, outage: Outage) -> Admission:
    plan, subject = context.plan, context.state.succession.subject
    summary = (
        f"Let agent {successor.agent} take over from {plan.agent} on {plan.repository}: "
        f"{line(outage.failure.message, 300)}"
    )
    return Admission(
        subject=subject,
        policy=successor.policy,
        gate=successor.agent,
        approval=Approval(id=subject, summary=summary) if successor.policy.requires_approval else None,
    )


async def _hand_over(context: Context, successor: Successor, outage: Outage) -> None:
    state = context.state
    call = HandOver(
        key=state.counters.next_key(),
        plan=context.plan.passed_on(),
        failure=outage.failure,
        prompts=list(state.succession.unanswered),
        pending_steers=[steer.number for steer in state.inbox.pending],
    )
    handed = await context.on_host(call, f"Hand over to {successor.agent}")
    state.warn(call.plan.announcement(outage.failure), *handed.warnings, *successor.warnings)
    state.change_agent(handed.prompts)
    state.ledger.budget = successor.limit(state.ledger.budget)


async def _go_on_with_same_agent(context: Context, outage: Outage) -> None:
    """Do what a dispatch with no fallback does: wait for the quota, or fail."""
    state = context.state
    await release_places(context, keep=context.plan.agent)
    wait_s = outage.reset_at and max(0.001, outage.reset_at - workflow.time())
    await context.wait_out_quota_or_raise(Spent(failure=outage.failure, reset_in_s=wait_s))
    assert state.gates.admission is not None
    await admit(context, state.gates.admission)  # It had given up its place.
    state.succession.outage = None
    if isinstance(context.plan.engine, CliPlan) and not state.conversation.prompts:
        state.conversation.prompts = [GO_ON]
