"""What the worker's webhook is told of a pull request. Each of its dispatches also sends notices of its own."""

from typing import Literal

from outpost_temporal.domain.notices import Notice, command
from outpost_temporal.domain.pull_request import PullRequestResult


def ran_out(id: str, dispatch: str, url: str, limit: Literal["rounds", "budget"]) -> Notice:
    more = (command("budget", dispatch, "--usd", "N"),) if limit == "budget" else ()
    return Notice(
        kind=limit,
        subject="pull_request",
        id=id,
        says=f"has used up its {limit}, and its agent acts on nothing more",
        detail=url,
        commands=(*more, command("cancel", dispatch)),
        facts={"url": url},
    )


def ended(id: str, result: PullRequestResult) -> Notice:
    return Notice(
        kind="ended",
        subject="pull_request",
        id=id,
        says="was merged" if result.state == "merged" else "was closed without a merge",
        detail="\n\n".join([result.url, *(f"Warning: {warning}" for warning in result.warnings)]),
        facts={
            "outcome": result.state,
            "url": result.url,
            "tokens": result.usage.total,
            "usd": result.usage.usd,
        },
    )


def failed(id: str, message: str) -> Notice:
    facts = {"outcome": "failed"}
    return Notice(
        kind="ended", subject="pull_request", id=id, says="was not opened", detail=message, facts=facts
    )


def cancelled(id: str) -> Notice:
    facts = {"outcome": "cancelled"}
    return Notice(kind="ended", subject="pull_request", id=id, says="is no longer followed", facts=facts)
