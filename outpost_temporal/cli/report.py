"""Results and statuses, on stdout."""

import re
from collections.abc import Iterator
from typing import Any

from outpost_temporal.cli.approval import described, worded
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import command_line
from outpost_temporal.cli.terminal import labelled, say, show, show_json, stderr, stdout
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import ChangedFile, Check, Result, Status, Waiting
from outpost_temporal.domain.text import line

Row = tuple[str, str | None]

_CHECK_LINES = 15
_FILES = 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def result(
    id: str, ended: Result[Any], *, json: bool, followed: bool = False, place: PlaceFlags | None = None
) -> None:
    """With a `place`, the commands that could come next follow, on stderr."""
    if json:
        show_json({"id": id, **ended.model_dump(mode="json")})
        if ended.check and ended.check.exit_code:
            say(labelled("The check ", failed_check(ended.check)), "red")
        return
    already_on_screen = followed and stdout.is_terminal and stderr.is_terminal
    if ended.text and not already_on_screen:
        show(f"{ended.text}\n")
    agents = ("Agents", _succession(ended.agents))
    _table(("Dispatch", id), *_ending(ended), agents, ("Spend", str(ended.usage)))
    none = "none" if ended.error and ended.error.code == "workspace" else "none: nothing changed"
    good = ended.branch and not (ended.error or _is_red(ended))
    show(f"{'Branch':<10}{ended.branch or none}", "bold green" if good else "")
    # A cancelled dispatch's error, such as a refused save, is not raised, and would otherwise go unseen.
    unraised = [ended.error.message] if ended.error and ended.outcome == "cancelled" else []
    for warning in (*unraised, *ended.warnings):
        say(labelled("warning: ", warning), "yellow")
    if place and (commands := list(_next_commands(id, ended))):
        say()
        for purpose, words in commands:
            say(f"{purpose:<10}{command_line(place, *words)}", "dim")


def _next_commands(id: str, ended: Result[Any]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Only work that succeeded, with no red check, is offered for merging."""
    if ended.branch:
        yield "Review", ("diff", id)
    if ended.base and not (ended.error and ended.error.code == "conversation"):
        yield "Go on", ("reply", id, "TEXT")
    if ended.branch and ended.outcome == "succeeded" and not _is_red(ended):
        yield "Merge", ("merge", id)
        yield "Propose", ("pr", id)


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
        *(_waiting(current.waiting_for) if current.waiting_for else ()),
        *(_ending(ended) if ended else ()),
        *(_check(current.check) if current.check and not ended else ()),
        ("Error", ended.error.message if ended and ended.error else None),
        ("Agent", " on ".join(name for name in (current.agent, current.repository) if name)),
        ("Agents", _succession(current.agents)),
        ("Branch", current.branch),
        ("Spend", str(current.usage)),
        ("Budget", budget(current.budget)),
        *(("Plan", f"{each.box} {each.step}") for each in current.plan),
        *(("Approval", f"{asked.id}: {described(asked)}") for asked in current.pending_approvals),
        *(("Question", f"{asked.id}: {worded(asked)}") for asked in current.pending_questions),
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


def _succession(agents: tuple[str, ...]) -> str | None:
    return ", then ".join(agents) if len(agents) > 1 else None


def _waiting(waiting: Waiting) -> Iterator[Row]:
    yield "Waiting", waiting.reason
    yield "Since", f"{waiting.since.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    yield "Remedy", waiting.remedy


def _ending(ended: Result[Any]) -> Iterator[Row]:
    if ended.error:
        yield "Outcome", f"{ended.outcome} ({ended.error.code})"
    else:
        yield "Outcome", f"{ended.outcome}, but the check failed" if _is_red(ended) else ended.outcome
    for commit in ended.commits:
        yield "Commit", f"{commit.oid[:8]} {commit.subject}"
    for file in ended.files[:_FILES]:
        yield "File", _changed(file)
    if more := len(ended.files[_FILES:]) + ended.more_files:
        yield "Files", f"and {more:,} more"
    if ended.check:
        yield from _check(ended.check)
    for steer in ended.steering:
        if steer.delivery == "undelivered":
            yield "Unread", line(steer.text)


def _changed(file: ChangedFile) -> str:
    was = f", was {_name(file.renamed_from)}" if file.renamed_from else ""
    size = "binary" if file.binary else f"+{file.added} -{file.removed}"
    return f"{_name(file.path)} ({size}{was})"


def _name(path: str) -> str:
    """Quoted, if it would not look like itself."""
    is_plain = path.isprintable() and path == path.strip() and "  " not in path
    return path if is_plain else ascii(path).replace("  ", " \\x20")


def failed_check(check: Check) -> str:
    """How it ended, and under that the end of its output."""
    lines = [text.rstrip() for text in _COLOUR.sub("", check.output).splitlines() if text.strip()]
    shown = [text if len(text) <= 300 else f"{text[:299]}…" for text in lines[-_CHECK_LINES:]]
    if len(lines) > _CHECK_LINES:
        shown.insert(0, "…")
    return "\n".join([f"failed with exit code {check.exit_code}", *(f"| {text}" for text in shown)])


def _check(check: Check) -> Iterator[Row]:
    yield "Check", failed_check(check) if check.exit_code else "passed"


def _is_red(ended: Result[Any]) -> bool:
    return bool(ended.check and ended.check.exit_code)


def _table(*rows: Row) -> None:
    """Messages keep their lines, and are not cut: the last line often says where the work is."""
    for label, value in rows:
        if not value:
            continue
        text = value if label in ("Check", "Error", "Warning") else line(value, 1000)
        bad = label == "Error" or (label in ("Check", "Outcome") and "failed" in value)
        show(labelled(f"{label:<10}", text), "red" if bad else "")
