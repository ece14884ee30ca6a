"""What the parts of `OutpostPullRequest` share: its state, and the ways it calls and waits."""

import asyncio
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel
from temporalio import workflow

from outpost_temporal.domain import pull_request_notices
from outpost_temporal.domain.calls import Address, Call, Output
from outpost_temporal.domain.calls.forge import Hold, LookAtPull, Post, Say, Seen
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.following import Following
from outpost_temporal.domain.notices import Notice
from outpost_temporal.domain.plan import HEARTBEAT_TIMEOUT_S
from outpost_temporal.domain.text import code_span
from outpost_temporal.domain.waits import Waiting, Waits
from outpost_temporal.workflows.calling import TimedOut, execute
from outpost_temporal.workflows.notifying import notify

FIRST_PAUSE_S, LONGEST_PAUSE_S = 5, 300
LAST_WORDS_S = 60
"""How long each step may take once the workflow is ending."""

_HOST_PICKUP_S = 15

Phase = Literal["starting", "working", "reporting", "following", "done"]


class Context:
    def __init__(self, state: Following) -> None:
        self.state = state
        self.phase: Phase = "starting"
        self.waits = Waits()
        self.fault: Waiting | None = None
        """Why the forge could not be read or written at the last try."""
        self.woken = False
        self.ending = False
        self.child_runs = False
        self.for_dispatch: list[tuple[str, BaseModel]] = []
        """Signals that have yet to be passed on."""

    @property
    def history_is_long(self) -> bool:
        info, limit = workflow.info(), self.state.prepared and self.state.prepared.max_history_events
        return info.is_continue_as_new_suggested() or bool(
            limit and info.get_current_history_length() >= limit
        )

    def check_cancelled(self) -> None:
        """The SDK swallows a cancellation if the awaited activity completes anyway."""
        if workflow.cancellation_reason() is not None and not self.ending:
            raise asyncio.CancelledError

    async def finish_updates(self) -> None:
        """Wait for those that are being relayed to a dispatch. Their callers get no answer once this run ends."""
        if not workflow.all_handlers_finished():
            await workflow.wait_condition(workflow.all_handlers_finished)

    def enter(self, phase: Phase) -> None:
        """Set the phase, and show it in the Temporal UI."""
        self.phase, state = phase, self.state
        lines = [
            f"- **Phase:** {phase}, round {state.rounds} of {state.pull_request.max_rounds}",
            f"- **Pull request:** {code_span(state.opened.url) if state.opened else 'not open yet'}",
            f"- **Dispatch:** {code_span(state.dispatch_id)}",
            f"- **Spend:** {state.usage}",
            *([f"- **Waiting:** {code_span(self.fault.reason, 500)}"] if self.fault else []),
        ]
        workflow.set_current_details("\n".join(lines))

    async def run(self, call: Call[Output], summary: str, *, host: str | None = None) -> Output:
        self.check_cancelled()
        prepared = self.state.prepared
        try:
            return await execute(
                call,
                Address(name=self.state.writer),
                summary,
                queue=host,
                heartbeat_s=prepared.heartbeat_timeout_s if prepared else HEARTBEAT_TIMEOUT_S,
                pickup_timeout_s=_HOST_PICKUP_S if host else None,
                deadline_s=LAST_WORDS_S if self.ending else None,
                waits=self.waits,
            )
        except TimedOut as error:
            raise OutpostError("timeout", f"{summary}: {error.fault or 'no worker did it in time'}") from None

    async def look(self, *, for_feedback: bool) -> Seen:
        state, self.woken = self.state, False
        call = LookAtPull(
            names=state.names,
            number=state.number,
            branch=state.branch or "",
            work=state.landed and state.landed.head,
            handled=tuple(state.handled) if for_feedback else None,
            running=state.dispatch_id if self.phase == "working" else None,
        )
        return await self.run(call, "Look at the pull request")

    async def say(self, post: Post) -> None:
        await self.run(Say(names=self.state.names, writer=self.state.writer, post=post), "Write a comment")

    async def empty_outbox(self) -> None:
        while self.state.outbox:
            await self.say(self.state.outbox[0])
            del self.state.outbox[0]

    async def tell_limit(self, limit: Literal["rounds", "budget"]) -> None:
        state = self.state
        if state.tell_limit(limit):
            assert state.opened is not None
            id = workflow.info().workflow_id
            notice = pull_request_notices.ran_out(id, state.dispatch_id, state.opened.url, limit)
            await self.notify(notice, state.limit_told or "")

    async def notify(self, notice: Notice, occasion: str) -> None:
        await notify(notice, key=(self.state.writer, occasion), agent=self.state.names.agent)

    async def hold_conversation(self, *, held: bool) -> None:
        state = self.state
        call = Hold(dispatch_id=state.dispatch_id, by=workflow.info().workflow_id if held else None)
        try:
            await self.run(
                call, "Keep the conversation" if held else "Release the conversation", host=state.host
            )
        except OutpostError as error:
            state.warn(error.message)

    async def pause(self, at_least_s: float = 0) -> None:
        """Wait for the next look, each time twice as long, or for a signal."""
        self.check_cancelled()
        state = self.state
        state.pause_s = min(LONGEST_PAUSE_S, max(FIRST_PAUSE_S, 2 * state.pause_s))
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self.woken,
                timeout=max(at_least_s, state.pause_s),
                timeout_summary="Until the next look",
            )
