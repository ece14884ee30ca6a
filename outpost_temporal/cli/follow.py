"""Staying with a dispatch until it ends."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal.cli import approval, report
from outpost_temporal.cli.keyboard import Keyboard
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.steers import Steers
from outpost_temporal.cli.terminal import labelled
from outpost_temporal.cli.view import View
from outpost_temporal.domain.approvals import Approval, PendingQuestion
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.events import Event, Spend
from outpost_temporal.domain.result import Check, Failure, Result, Status
from outpost_temporal.domain.text import line
from outpost_temporal.wire.changes import Changes

STALE_S = 150
"""After this long, the status of a workflow that has not changed is asked for again."""
_POLL_S, _STARTING_POLL_S = 0.5, 0.1
_LAST_EVENTS_S = 15
"""How long an ended dispatch's host may stay silent before the result is shown without its last events."""
_SLOW_S = 3
_SLOW_PHASES = {
    "starting": "Waiting for the clone and its setup.",
    "closing": "Waiting for the work to be saved and checked.",
}
"""What to say of these phases, once one has lasted `_SLOW_S`."""


async def follow(session: Session, keyboard: Keyboard, id: str, view: View, *, yes: bool) -> Result[Any]:
    """Show the dispatch, send it typed steers, and ask for its approvals and answers.

    Being cancelled, as by Ctrl-C, only detaches. One keyboard and one view can follow several dispatches in turn.
    """
    view.turn_to(id)
    steers = Steers(session, id, view)
    try:
        with keyboard.steering(steers.add, view.note):
            result = await session.lasting(_Follower(session, keyboard, id, view, steers, yes).follow)
    except asyncio.CancelledError:
        steers.detach()
        view.note(
            "\nDetached. The dispatch goes on.\n"
            f"  Attach again: {session.hint('watch', id)}\n"
            f"  Cancel it:    {session.hint('cancel', id)}"
        )
        raise
    except Exception:
        steers.detach()
        raise
    view.finish()
    steers.end(result.steering)
    return result


async def outcome(session: Session, id: str) -> Result[Any]:
    """The dispatch's result, however it ends."""
    while True:
        try:
            return await session.outpost.attach(id).result()
        except OutpostError as error:
            return error.result or Result[Any](outcome="failed", error=Failure.of(error), value=None)
        except RPCError as error:
            if error.status != RPCStatusCode.UNAVAILABLE:
                raise
        await asyncio.sleep(_POLL_S)


def _first_pending(status: Status) -> Approval | PendingQuestion | None:
    if status.pending_approvals:
        return status.pending_approvals[0]
    return next(iter(status.pending_questions), None)


class _Follower:
    def __init__(
        self, session: Session, keyboard: Keyboard, id: str, view: View, steers: Steers, yes: bool
    ) -> None:
        self._keyboard = keyboard
        self._session = session
        self._id = id
        self._view = view
        self._yes = yes
        self._waiting_for: str | None = None
        self._check_round = 0
        self._steers = steers
        self._phase, self._phase_began = "", 0.0
        self._knows_budget = False
        self._changes = Changes(session.outpost.attach(id).handle, STALE_S)
        self._status: Status | None = None

    async def follow(self) -> Result[Any]:
        ending = asyncio.create_task(outcome(self._session, self._id))
        chores = (self._keep_reading(), self._keep_polling(), self._steers.keep_sending())
        tasks = [ending, *map(asyncio.create_task, chores)]
        try:
            for task in asyncio.as_completed(tasks):
                await task
                if ending.done():
                    break
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self._read_the_rest()
        return ending.result()

    async def _keep_reading(self) -> None:
        while not self._view.closed:
            # The poll reports a worker or a server that is away.
            with suppress(RPCError, OutpostError):
                async for event in self._session.outpost.attach(self._id).events(after=self._view.cursor):
                    await self._show(event)
            await asyncio.sleep(_POLL_S)

    async def _read_the_rest(self) -> None:
        if self._view.closed:
            return
        try:
            async with asyncio.timeout(_LAST_EVENTS_S) as silence:
                async for event in self._session.outpost.attach(self._id).events(after=self._view.cursor):
                    await self._show(event)
                    silence.reschedule(asyncio.get_running_loop().time() + _LAST_EVENTS_S)
        except (RPCError, OutpostError, TimeoutError):
            self._view.note("Some events may be missing: the dispatch's worker did not send them.")

    async def _show(self, event: Event) -> None:
        """Spend is shown against the budget, which the poll may not have seen yet."""
        if isinstance(event, Spend) and not self._knows_budget:
            self._knows_budget = True
            if status := await self._session.peek(self._id):
                self._view.budget = status.budget
        self._view.show(event)

    async def _keep_polling(self) -> None:
        """Approvals and the reasons for waits are the workflow's, so the host's events do not have them."""
        shown, asking = None, None
        try:
            while True:
                if status := await self._poll():
                    self._take(status)
                    pending = _first_pending(status)
                    if (id := pending and pending.id) != shown:
                        if asking:
                            asking.cancel()
                        shown, asking = id, asyncio.create_task(self._ask(pending)) if pending else None
                    if asking and asking.done() and not asking.cancelled() and asking.exception():
                        shown, asking = None, None  # The decision did not reach the server: ask again.
                await asyncio.sleep(_STARTING_POLL_S if self._phase == "starting" else _POLL_S)
        finally:
            if asking:
                asking.cancel()
                await asyncio.wait([asking])

    def _take(self, status: Status) -> None:
        if status.host:
            self._view.budget, self._knows_budget = status.budget, True
        if self._keyboard.can_ask and not self._keyboard.has_hinted and status.phase != "done":
            self._keyboard.has_hinted = True
            self._view.note("While the agent works, type a line to steer it. Ctrl-C detaches.", "dim")
        self._steers.take(status)
        self._show_failed_check(status.check_round, status.check)

    async def _ask(self, pending: Approval | PendingQuestion) -> None:
        self._view.finish()
        if isinstance(pending, PendingQuestion):
            await approval.get_answer(self._session, self._keyboard, self._id, pending)
        else:
            await approval.settle(self._session, self._keyboard, self._id, pending, yes=self._yes)

    def _show_failed_check(self, round: int, check: Check | None) -> None:
        """Show each one that goes back to the agent. The last check is shown with the result."""
        if round > self._check_round and check and check.exit_code:
            self._view.note(labelled("Check     ", report.failed_check(check)), "red")
        self._check_round = round

    async def _poll(self) -> Status | None:
        try:
            if await self._changes.happened() or self._status is None:
                self._status = await self._session.peek(self._id)
            status = self._status
            waiting_for = self._explain(status) if status else f"Waiting. {self._session.no_worker()}"
        except RPCError:
            status = self._status = None
            waiting_for = "Waiting for the Temporal server."
        if waiting_for and waiting_for != self._waiting_for:
            self._view.note(waiting_for)
        self._waiting_for = waiting_for
        return status

    def _explain(self, status: Status) -> str | None:
        """A worker of 0.1.0 sends no `waiting_for`. An approval has its question, and a budget its command."""
        waiting = status.waiting_for
        if status.phase != self._phase:
            self._phase, self._phase_began = status.phase, time.monotonic()
        if status.phase == "awaiting_host" and time.monotonic() < self._phase_began + _SLOW_S:
            return None  # Each continuation is in this phase until its host has answered.
        if waiting and status.phase not in ("awaiting_approval", "awaiting_budget"):
            return f"Waiting. {line(waiting.reason, 1000)} {waiting.remedy}"
        if status.phase in _SLOW_PHASES and time.monotonic() > self._phase_began + _SLOW_S:
            return _SLOW_PHASES[status.phase]
        more = self._session.hint("budget", self._id)
        return {
            "awaiting_budget": f"Paused: the budget is spent. Raise it: {more} --usd N (or --tokens N)",
            "awaiting_quota": "Waiting for the provider's quota to reset.",
            "awaiting_host": f"Waiting for the worker on {status.host}.",
            "rate_limited": "Waiting for the agent's rate limit.",
        }.get(status.phase)
