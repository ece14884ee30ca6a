"""What a dispatch waits for when it is not working, and what a person can do about it. See docs/waits.md."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import NamedTuple

from outpost_temporal.domain.text import cut
from outpost_temporal.domain.values import Value


class Waiting(Value):
    """Why a dispatch is not working, since when, and what ends that."""

    reason: str
    since: datetime
    remedy: str


class Why(NamedTuple):
    reason: str
    remedy: str


class Stalled(Value):
    """An activity's signal to its workflow, which can see neither its retries nor its heartbeats."""

    call: str
    """Which of the activities in flight: see `wire.call_key`."""
    reason: str | None
    """None once it works again."""


_WHY_BY_PHASE = {
    "awaiting_approval": Why("A person's decision is needed.", "Approve, deny or answer what is pending."),
    "awaiting_budget": Why("The budget is spent.", "Raise the budget, or cancel the dispatch."),
    "awaiting_quota": Why(
        "The provider's quota is spent.", "Wait until the quota returns, or cancel the dispatch."
    ),
    "rate_limited": Why(
        "The agent's rate or concurrency limit is reached.", "Wait for a place, or cancel the dispatch."
    ),
}
REASON_BY_PHASE = {
    "awaiting_approval": "approval",
    "awaiting_budget": "budget",
    "awaiting_quota": "quota",
    "awaiting_host": "host",
    "rate_limited": "rate_limit",
}
"""The phases in which a dispatch waits, with the label `reason` that each has in the metrics."""
_WHILE_STALLED = "Mend the cause, and the dispatch goes on by itself. Or cancel it."


def why_in(phase: str) -> Why | None:
    """What a phase waits for, where the phase alone says that."""
    return _WHY_BY_PHASE.get(phase)


def host_away(host: str) -> Why:
    return Why(
        f"No worker serves host {host}.",
        "Start the worker that has its state folder, or cancel the dispatch.",
    )


class Waits:
    """All that one run of a workflow waits for: by its own choice, and in activities that have stalled."""

    def __init__(self) -> None:
        self._own: list[Waiting] = []
        self._summaries: dict[str, str] = {}
        self._stalled: dict[str, Waiting] = {}

    @property
    def current(self) -> Waiting | None:
        """An activity's reason goes first, since it is the more exact."""
        return next(iter([*self._stalled.values(), *self._own]), None)

    @contextmanager
    def showing(self, waiting: Waiting) -> Iterator[None]:
        self._own.append(waiting)
        try:
            yield
        finally:
            self._own.remove(waiting)

    @contextmanager
    def calling(self, call: str, summary: str) -> Iterator[None]:
        """Accept an activity's reports while the block runs."""
        self._summaries[call] = summary
        try:
            yield
        finally:
            self._summaries.pop(call, None)
            self._stalled.pop(call, None)

    def take(self, report: Stalled, now: datetime) -> None:
        """Take in an activity's report. One that comes after the activity's end is ignored."""
        earlier = self._stalled.pop(report.call, None)
        if report.reason and (summary := self._summaries.get(report.call)):
            self._stalled[report.call] = Waiting(
                reason=f"{summary}: {cut(report.reason, 1000)}",
                since=earlier.since if earlier else now,
                remedy=_WHILE_STALLED,
            )


on_stall: ContextVar[Callable[[str | None], None]] = ContextVar("on_stall", default=lambda reason: None)
"""Host code that retries in place, and so fails no attempt, calls this with its reason, and with None afterwards."""
