"""Notices: what the worker's webhook is told when a person is needed, or something has ended. See docs/notify.md."""

import shlex
from typing import Literal

from pydantic import Field, JsonValue

from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.outcome import Failure, Result
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.values import Value

NoticeKind = Literal["approval", "question", "budget", "rounds", "ended"]

ENDING = "ended"
"""The occasion of a dispatch's last notice. The workflow and the sweep both use it, so only one is sent."""


class Notice(Value):
    """One thing to tell. Any text in it may come from an agent: it is masked and escaped as it is sent."""

    kind: NoticeKind
    subject: Literal["dispatch", "pull_request"] = "dispatch"
    id: str
    """The subject's workflow id."""
    says: str
    """The rest of a sentence that begins with the subject and its id, such as "needs an approval"."""
    detail: str = ""
    commands: tuple[str, ...] = ()
    """What a person can run about it."""
    facts: dict[str, JsonValue] = Field(default_factory=dict)
    """More keys for the payload's `data`."""

    def about(self, names: Plan | Options, metadata: dict[str, str]) -> "Notice":
        """With the facts that every notice of a dispatch has."""
        common = {"agent": names.agent, "repository": names.repository, "metadata": metadata}
        return self.model_copy(update={"facts": common | self.facts})


def command(*words: str) -> str:
    """A command line to paste into a shell."""
    return shlex.join(["outpost-temporal", *words])


def delivery_id(*key: str) -> str:
    """The id by which Temporal, and then the receiver, know a repeat."""
    return f"outpost-notice-{digest(*key)}"


def asking(id: str, approval: Approval) -> Notice:
    """A dispatch waits for an approval or an answer."""
    expires_at = approval.expires_at.isoformat() if approval.expires_at else None
    if question := approval.question:
        return Notice(
            kind="question",
            id=id,
            says="has a question",
            detail="\n".join([question.question, *(f"- {option}" for option in question.options)]),
            commands=(command("answer", id, "TEXT", "--question", approval.id),),
            facts={"question": approval.id, "expires_at": expires_at},
        )
    return Notice(
        kind="approval",
        id=id,
        says="needs an approval",
        detail="\n".join(filter(None, [approval.summary, approval.reason])),
        # A summary may leave out the part of a call that matters, and `status` shows all of it.
        commands=(command("status", id), *(command(verb, id, approval.id) for verb in ("approve", "deny"))),
        facts={"approval": approval.id, "tool": approval.tool, "expires_at": expires_at},
    )


def paused(id: str, reason: str, budget: Budget) -> Notice:
    """A dispatch waits for more money. The command names the limits that it has."""
    limits = [flag for flag, limit in (("--usd", budget.usd), ("--tokens", budget.total)) if limit]
    flags = [word for flag in limits or ["--usd"] for word in (flag, "N")]
    return Notice(
        kind="budget",
        id=id,
        says="is paused until its budget is raised",
        detail=reason,
        commands=(command("budget", id, *flags), command("cancel", id)),
    )


def ended(id: str, result: Result[object]) -> Notice:
    """A dispatch has ended by itself. One whose check is red is never said to have succeeded."""
    outcome: str = result.outcome
    says, parts = {"cancelled": "was cancelled"}.get(outcome, outcome), []
    if result.error:
        parts.append(result.error.message)
    if (check := result.check) and not check.passed:
        parts.append(f"The check exited with {check.exit_code}:\n{check.output}")
        if outcome == "succeeded":
            outcome, says = "check_failed", "ended, and its check FAILED"
    if outcome == "succeeded":
        parts.append(result.text)
    parts += [f"Warning: {warning}" for warning in result.warnings]

    commands = [command("result", id)]
    if result.branch:
        commands.append(command("diff", id))
    if result.branch and outcome == "succeeded":
        commands.append(command("merge", id))
    elif result.base and outcome != "succeeded":
        commands.append(command("reply", id, "TEXT"))
    return Notice(
        kind="ended",
        id=id,
        says=says,
        detail="\n\n".join(filter(None, parts)),
        commands=tuple(commands),
        facts={
            "outcome": outcome,
            "error": result.error.code if result.error else None,
            "check": ("passed" if check.passed else "failed") if check else None,
            "branch": result.branch,
            "tokens": result.usage.total,
            "usd": result.usage.usd,
        },
    )


def terminated(id: str, branch: str | None, failure: Failure | None) -> Notice:
    """Temporal ended a dispatch, and the sweep has saved its work, unless that met a `failure`."""
    saved = f"Its work is on {branch}, and may be unfinished." if branch else "It left no work on a branch."
    return Notice(
        kind="ended",
        id=id,
        says="was terminated, or timed out in Temporal",
        detail=failure.message if failure else saved,
        commands=(command("reply", id, "TEXT"),),
        facts={"outcome": "terminated", "branch": branch},
    )
