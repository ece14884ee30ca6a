"""Results and statuses, on stdout."""

from collections.abc import Iterator
from typing import Any

from outpost_temporal.cli.approval import described
from outpost_temporal.cli.terminal import say, show, show_json, stderr, stdout
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Result, Status
from outpost_temporal.domain.text import line

Row = tuple[str, str | None]


def result(id: str, ended: Result[Any], *, json: bool, followed: bool = False) -> None:
    if json:
        show_json({"id": id, **ended.model_dump(mode="json")})
        return
    already_on_screen = followed and stdout.is_terminal and stderr.is_terminal
    if ended.text and not already_on_screen:
        show(f"{ended.text}\n")
    _table(("Dispatch", id), *_ending(ended), ("Spend", str(ended.usage)))
    none = "none" if ended.error and ended.error.code == "workspace" else "none: nothing changed"
    show(f"{'Branch':<10}{ended.branch or none}", "bold green" if ended.branch else "")
    for warning in ended.warnings:
        say(f"warning: {warning}", "yellow")


def require_success(id: str, ended: Result[Any]) -> None:
    if ended.outcome == "cancelled":
        raise OutpostError("process", f"Dispatch {id} was cancelled.")
    if ended.error:
        raise ended.error.error()


def status(id: str, current: Status, *, json: bool) -> None:
    if json:
        show_json({"id": id, **current.model_dump(mode="json")})
        return
    ended = current.result
    _table(
        ("Dispatch", id),
        ("Phase", f"{current.phase} (turn {current.turn}, step {current.step})"),
        *(_ending(ended) if ended else ()),
        ("Error", ended.error.message if ended and ended.error else None),
        ("Agent", " on ".join(name for name in (current.agent, current.repository) if name)),
        ("Branch", current.branch),
        ("Spend", str(current.usage)),
        ("Budget", budget(current.budget)),
        *(("Approval", f"{asked.id}: {described(asked)}") for asked in current.pending_approvals),
        *(("Steer", f"{steer.delivery}: {line(steer.text)}") for steer in current.steering),
        *(("Warning", warning) for warning in current.warnings),
    )


def budget(limits: Budget) -> str:
    bounds = [
        f"${bound:g}" if name == "usd" else f"{bound:,} {name} tokens"
        for name, bound in limits.bounds.items()
    ]
    if limits.turns:
        bounds.append(f"{limits.turns} turns")
    return f"{', '.join(bounds)}, then {limits.on_exhausted}" if bounds else "unlimited"


def _ending(ended: Result[Any]) -> Iterator[Row]:
    yield "Outcome", f"{ended.outcome} ({ended.error.code})" if ended.error else ended.outcome
    for commit in ended.commits:
        yield "Commit", f"{commit.oid[:8]} {commit.subject}"
    if check := ended.check:
        yield "Check", f"failed with exit code {check.exit_code}" if check.exit_code else "passed"
    for steer in ended.steering:
        if steer.delivery == "undelivered":
            yield "Unread", line(steer.text)


def _table(*rows: Row) -> None:
    for label, value in rows:
        if value:
            show(f"{label:<10}{line(value, 1000)}")
