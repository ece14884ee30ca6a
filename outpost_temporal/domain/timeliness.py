"""Whether a control comes in time to have an effect.

A signal that is too late shows in the result. An update is refused for it, since its caller relies on the answer.
"""

from outpost_temporal.domain.approvals import START
from outpost_temporal.domain.plan import CliPlan
from outpost_temporal.domain.state import State

ENDING = "The dispatch is ending, and takes nothing more. Read its result, and go on with a continuation."


def why_steer_is_late(state: State) -> str | None:
    """Why the agent could not get a new steer, as far as the state tells."""
    engine = state.plan and state.plan.engine
    if isinstance(engine, CliPlan) and state.turn.cli and not (engine.injects or engine.resumable):
        return "The agent can neither take live input nor resume, so it cannot be steered. Cancel it instead."
    if state.phase == "closing" and not state.can_take_another_turn:
        return "The agent has answered, and can take no further turn. Send the steer to a continuation."
    return None


def why_start_decision_is_late(state: State, *, approved: bool) -> str | None:
    """Why a decision on the start would mislead its sender, once the dispatch no longer heeds one."""
    if _heeds_start_decision(state):
        return None
    if waiting := [each.id for each in state.approvals.to_approve]:
        return f"The dispatch has started already. Give the id of a pending approval: {', '.join(waiting)}."
    if not approved and START not in state.approvals.decided:
        return "The dispatch needs no approval, and is past the point of a denial. Cancel it instead."
    return None


def _heeds_start_decision(state: State) -> bool:
    admission = state.gates.admission
    if state.work.opened:
        return False
    return admission is None or admission.approval is not None or state.phase == "rate_limited"
