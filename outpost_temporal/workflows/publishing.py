"""Keeping the Temporal UI, visibility and metrics in step with a dispatch's state."""

from temporalio import workflow

from outpost_temporal import wire
from outpost_temporal.domain.details import details
from outpost_temporal.domain.state import State


def publish(state: State, outcome: str | None = None) -> None:
    """Update the UI's details and, where they changed, the search attributes and the metrics."""
    workflow.set_current_details(details(state))
    memo: dict[str, object] = {}
    if (plan := state.plan) and state.phase != state.published.phase:
        state.published.phase = state.phase
        values = {"agent": plan.agent, "repository": plan.repository, "phase": state.phase}
        if plan.searchable:
            workflow.upsert_search_attributes(
                [
                    key.value_set(value)
                    for key, value in zip(wire.SEARCH_ATTRIBUTES, values.values(), strict=True)
                ]
            )
        else:
            memo["outpost"] = values
    verdict = _verdict(state)
    if verdict != state.published.check_verdict and (memo or _may_add_memo(state, verdict)):
        memo[wire.CHECK_MEMO] = state.published.check_verdict = verdict  # None removes it.
    if memo:
        workflow.upsert_memo(memo)
    if outcome or state.ledger.settled is not state.published.usage:
        _count(state, outcome)


def _verdict(state: State) -> str | None:
    if state.work.check is None:
        return None
    return "passed" if state.work.check.passed else "failed"


def _may_add_memo(state: State, verdict: str | None) -> bool:
    """Whether to write a memo where 0.1.0 wrote none, which 0.1.0 cannot replay. Only a failed check is worth that."""
    if state.address.guards:
        return True
    return verdict == "failed" and state.phase == "done" and workflow.patched("check-memo")


def _count(state: State, outcome: str | None) -> None:
    """Add the spend since the last call to the metrics."""
    meter = workflow.metric_meter().with_additional_attributes(
        {"agent": state.plan.agent if state.plan else ""}
    )
    before, now = state.published.usage, state.ledger.settled
    state.published.usage = now
    tokens = meter.create_counter("outpost_tokens", "Tokens spent. Input includes the cache's.")
    for kind in ("input", "cached", "cache_created", "output"):
        tokens.add(getattr(now, kind) - getattr(before, kind), {"kind": kind})
    micros = [round(1e6 * usage.priced_usd) for usage in (before, now)]
    meter.create_counter("outpost_microdollars", "Millionths of a dollar spent.").add(
        max(0, micros[1] - micros[0])
    )
    if outcome:
        meter.create_counter("outpost_dispatches", "Dispatches that have ended.").add(1, {"outcome": outcome})
