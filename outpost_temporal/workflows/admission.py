"""The policies that an agent passes before it starts: evaluators, the idempotency key, approval and rate limits.

They apply in the same way to a dispatch, to a fallback, and to a CLI that the built-in loop calls as a tool.
"""

from pydantic import JsonValue

from outpost_temporal.domain.admission import Admission
from outpost_temporal.domain.approvals import START, Approval, Decision
from outpost_temporal.domain.calls import Evaluate, Evaluated
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.leases import Claim, Kind, Verdict
from outpost_temporal.domain.recorded import RECORDED
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.result import Result
from outpost_temporal.domain.text import line
from outpost_temporal.domain.waits import Why
from outpost_temporal.workflows.context import Context

_ASK_AGAIN_S = 600
"""A coordinator signals when it is worth asking again. This is the fallback in case that signal is lost."""
_KEY_IN_USE = Why(
    "Another dispatch with the same idempotency key is running.", "Wait for its result, or cancel either one."
)


async def admit_dispatch(context: Context) -> Result[object] | None:
    """Wait until the dispatch may start, and return None.

    If it repeats a request under an idempotency key, return the first one's result instead.
    """
    state, plan = context.state, context.plan
    if state.gates.admission is None:
        named = {"agent": plan.agent, "repository": plan.repository, "brief": state.brief}
        request = Request(**dict(state.options) | named)
        if plan.evaluates:
            call = Evaluate(agent=plan.entries.agent, request=request)
            audit_opinions(context, await context.on_any_worker(call, "Evaluate"), START)
        summary = f"Run agent {plan.agent} on {plan.repository}: {line(state.brief, 300)}"
        asks = plan.policy.requires_approval or START in state.approvals.decided
        state.gates.admission = Admission(
            subject=START,
            policy=plan.policy,
            gate=plan.agent,
            key=request.idempotency_key,
            fingerprint=request.fingerprint(plan.entries.repository) if request.idempotency_key else "",
            approval=Approval(id=START, summary=summary) if asks else None,
        )
    earlier = await admit(context, state.gates.admission)
    return None if earlier is None else Result[object].model_validate(earlier, context=RECORDED)


async def admit(context: Context, admission: Admission) -> JsonValue:
    """Wait until the agent may start and return None, or return the earlier result for its idempotency key.

    The key is claimed before approval, so that nobody is asked to approve a repeat. This may continue as new, and
    `admission.stage` tells the next run where to go on.
    """
    subject = admission.subject
    if admission.key and admission.stage == "key":
        verdict = await _lease(context, admission, "key", admission.key)
        if verdict.status == "refused":
            context.audit("idempotency", subject, "denied", reason=verdict.reason)
            raise OutpostError(
                "idempotency", f"The idempotency key cannot be used: {verdict.reason}. Give a new one."
            )
        context.audit("idempotency", subject, "replayed" if verdict.status == "replay" else "allowed")
        if verdict.status == "replay":
            return verdict.result
    if admission.stage != "gate":
        admission.stage = "approval"
        if admission.approval:
            decision = await context.approval(admission.approval)
            context.audit_decision("approval", subject, decision)
            if not decision.approved:
                raise OutpostError("denied", f"The agent was not started. {decision}")
    admission.stage = "gate"
    if admission.policy.is_gated:
        verdict = await _lease(context, admission, "gate", admission.gate)
        context.audit(
            "rate_limit",
            subject,
            "denied" if verdict.status == "refused" else "allowed",
            reason=verdict.reason or None,
        )
        if verdict.status == "refused":
            raise OutpostError(
                "limit", f"The agent's {verdict.reason}, and that is reached. Try again later."
            )
    return None


async def release(context: Context, suffix: str | None = None, result: JsonValue = None) -> None:
    """Release the claims of one tool call or, with no `suffix`, all of the dispatch's.

    A `result` is stored under the idempotency key, for repeats of the request.
    """
    state = context.state
    own = state.address.name + (suffix or "")
    for call in list(state.gates.claims):
        if suffix is None or call.claim.holder.name == own:
            kept = result if call.kind == "key" and call.claim.holder.name == own else None
            claim = Claim(holder=call.claim.holder, release=True, result=kept, usage=state.ledger.committed)
            await context.on_any_worker(call.model_copy(update={"claim": claim}), f"Release the {call.kind}")
            state.gates.claims.remove(call)


async def release_places(context: Context, *, keep: str | None = None) -> None:
    """Give up the dispatch's places under `max_concurrent`, but for that of the agent `keep`. Its key and pool stay."""
    claims = context.state.gates.claims
    for call in [call for call in claims if call.kind == "gate" and call.name != keep]:
        claim = Claim(holder=call.claim.holder, release=True)
        await context.on_any_worker(call.model_copy(update={"claim": claim}), "Release the gate")
        claims.remove(call)


def audit_opinions(context: Context, evaluated: Evaluated, subject: str) -> None:
    """Add the evaluators' opinions to the audit log, and raise if one is a refusal."""
    for opinion in evaluated.opinions:
        context.audit(
            "evaluator", subject, "denied" if opinion.refusal else "allowed", opinion.by, opinion.refusal
        )
        if opinion.refusal:
            raise OutpostError("denied", f"The request was refused by {opinion.by}: {opinion.refusal}")


async def _lease(context: Context, admission: Admission, kind: Kind, name: str) -> Verdict:
    """Ask a coordinator for a key or a place, and wait for as long as it says to."""
    state = context.state
    claim = Claim(
        holder=context.holder(admission.suffix), policy=admission.policy, fingerprint=admission.fingerprint
    )

    def denied() -> Decision | None:
        """A person can deny a dispatch while it is queued, even if it needs no approval."""
        decision = state.approvals.decided.get(START) if admission.subject == START else None
        return None if decision is None or decision.approved else decision

    while True:
        if denial := denied():
            context.audit_decision("approval", admission.subject, denial)
            raise OutpostError("denied", f"The agent was not started. {denial}")
        state.gates.woken = False
        verdict = await context.coordinate(
            kind, name, claim, "Claim the key" if kind == "key" else "Ask for a place"
        )
        if verdict.status != "wait":
            return verdict
        if admission.delayed != kind:
            admission.delayed = kind
            context.audit(
                "idempotency" if kind == "key" else "rate_limit",
                admission.subject,
                "delayed",
                reason=verdict.reason,
            )
        await context.wait(
            "rate_limited" if kind == "gate" else state.phase,
            lambda: state.gates.woken or bool(denied()),
            _ASK_AGAIN_S,
            _KEY_IN_USE if kind == "key" else None,
        )
