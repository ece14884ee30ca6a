"""A dispatch's status as Markdown, for the Temporal UI. Text from users and agents stays in code spans and blocks."""

import json
from collections.abc import Mapping

from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.result import Check
from outpost_temporal.domain.state import State
from outpost_temporal.domain.text import code_block, code_span, printable

_SHOWN_WARNINGS = 10


def details(state: State) -> str:
    ledger, budget = state.ledger, state.ledger.budget
    limits = [
        f"{name} {bound:,}"
        for name, bound in (budget.bounds | ({"turns": budget.turns} if budget.turns else {})).items()
    ]
    lines = [
        f"- **Phase:** {code_span(state.phase)}, turn {state.counters.turn}"
        + (f", step {state.counters.step}" if state.counters.step else ""),
        f"- **Spend:** {ledger.usage}",
        f"- **Budget:** {', '.join(limits) or 'none'}",
    ]
    if waiting := state.waits.current:
        since = f"{waiting.since:%Y-%m-%d %H:%M:%S} UTC"
        lines.insert(1, f"- **Waiting** since {since}: {code_span(waiting.reason, 500)} {waiting.remedy}")
    if state.phase == "awaiting_budget":
        lines.append(_more_budget(state))
    if budget.pool:
        lines.append(f"- **Pool:** {code_span(budget.pool.name)}, {ledger.others + ledger.usage}")
    if plan := state.plan:
        branch = code_span((state.work.saved and state.work.saved.branch) or plan.branch.name or "")
        lines.append(f"- **Work:** {code_span(plan.agent)} on {code_span(plan.repository)}, for {branch}")
    if check := state.work.check:
        lines.append(_check_line(state, check))
    if state.plan_steps:
        lines += [
            "- **Plan:**",
            *(f"  - {code_span(f'{each.box} {each.step}')}" for each in state.plan_steps),
        ]
    if state.turn.cli and state.turn.cli.action:
        lines.append(f"- **Latest action:** {code_span(state.turn.cli.action)}")
        lines += [f"  - Before: {code_span(each)}" for each in reversed(state.turn.cli.earlier_actions)]
    for approval in state.approvals.pending.values():
        lines += [*_pending_lines(approval), *_ways_to_decide(approval)]
    lines += [f"- **Steer,** {steer.delivery}: {code_span(steer.text)}" for steer in state.inbox.log[-5:]]
    lines += [f"- **Warning:** {code_span(warning, 1000)}" for warning in state.warnings[-_SHOWN_WARNINGS:]]
    if (earlier := len(state.warnings) - _SHOWN_WARNINGS) > 0:
        lines.append(f"- The query `status` has {earlier} earlier warnings.")
    return "\n".join(lines)


def _pending_lines(approval: Approval) -> list[str]:
    """With the whole call or question, since a summary may leave out the part that matters."""
    wanted = "an answer" if approval.question else "approval"
    heading = f"- **Awaits {wanted}** {code_span(approval.id)}: {code_span(approval.summary)}"
    if question := approval.question:
        whole = "\n".join([question.question, *(f"- {option}" for option in question.options)])
    elif approval.tool:
        whole = json.dumps(approval.input, ensure_ascii=False, indent=2)
    else:
        return [heading]
    return [heading, *(f"  {each}" for each in code_block(printable(whole).removesuffix("\n")).splitlines())]


def _signal(name: str, argument: Mapping[str, object]) -> str:
    return f"send the signal `{name}` with {code_span(json.dumps(argument), 1000)}"


def _ways_to_decide(approval: Approval) -> list[str]:
    if approval.question:
        return [f"  - To answer, {_signal('answer', {'id': approval.id, 'text': 'YOUR ANSWER'})}"]
    return [f"  - To {name}, {_signal(name, {'id': approval.id})}" for name in ("approve", "deny")]


def _more_budget(state: State) -> str:
    assert state.plan is not None
    if raised := state.ledger.enough_for(state.counters.turn + 1, state.plan.ceiling):
        return (
            f"- **To go on,** {_signal('set_budget', raised.model_dump(mode='json', exclude_defaults=True))}"
        )
    return "- **No signal can raise this budget** past the agent's own. Cancel the dispatch, and continue it."


def _check_line(state: State, check: Check) -> str:
    used, allowed = state.rounds.failed_checks, state.plan.check_rounds if state.plan else 0
    rounds = f" (check_rounds: {used} of {allowed} used)" if allowed else ""
    if check.passed:
        return f"- **Check:** passed{rounds}"
    last_line = check.output.strip().rpartition("\n")[2]
    ending = f": {code_span(last_line)}" if last_line else ""
    return f"- **Check: FAILED** with exit code {check.exit_code}{rounds}{ending}"
