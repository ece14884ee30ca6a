"""What every part of a dispatch's workflow shares: its state, its host, and the ways it waits."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from temporalio import exceptions, workflow
from temporalio.common import RawValue, RetryPolicy

from outpost_temporal import wire
from outpost_temporal.domain.approvals import Approval, Decision
from outpost_temporal.domain.calls import Call, Output, Ping, Spent
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import HEARTBEAT_TIMEOUT_S, Plan
from outpost_temporal.domain.result import Phase
from outpost_temporal.domain.state import State
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import YEAR_S

# Activities bound their own active time and failures. To Temporal they only owe heartbeats.
_UNBOUNDED = timedelta(seconds=YEAR_S)
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=250), maximum_interval=timedelta(seconds=5))


class Carried(BaseModel):
    """The input of every run of a dispatch but the first."""

    carried: State


class HostSilent(Exception):
    """Nobody took an activity from the host's queue in time."""


class Context:
    def __init__(self, state: State) -> None:
        self.state = state
        self.closing = False
        """Once set, cancellation no longer interrupts."""

    @property
    def plan(self) -> Plan:
        assert self.state.plan is not None
        return self.state.plan

    @property
    def cancelled(self) -> bool:
        return workflow.cancellation_reason() is not None

    @property
    def history_is_long(self) -> bool:
        info, limit = workflow.info(), self.plan.max_history_events
        if len(self.state.brief) > 100_000:
            return False  # With the rest of the state, it might not fit in a payload.
        return info.is_continue_as_new_suggested() or bool(
            limit and info.get_current_history_length() >= limit
        )

    def check_cancelled(self) -> None:
        """The SDK swallows a cancellation when the awaited activity completes anyway."""
        if self.cancelled and not self.closing:
            raise asyncio.CancelledError

    def boundary(self) -> None:
        """A point from which `state` alone says how to go on, so a new run may take over."""
        self.check_cancelled()
        if self.history_is_long:
            workflow.continue_as_new(wire.whole(Carried(carried=self.state)))

    async def wait(self, phase: Phase, ready: Callable[[], bool]) -> None:
        """Wait for a signal to make `ready` true. This is a boundary."""
        with self._during(phase):
            while not ready():
                self.boundary()
                await workflow.wait_condition(lambda: ready() or self.history_is_long)

    async def on_any_worker(self, call: Call[Output], summary: str) -> Output:
        return await self._execute(call, summary, heartbeat_s=HEARTBEAT_TIMEOUT_S)

    async def on_host(self, call: Call[Output], summary: str) -> Output:
        """Run an activity on the dispatch's host, and wait for the host while it is away."""
        plan = self.plan
        host: dict[str, Any] = {"task_queue": plan.host, "heartbeat_s": plan.heartbeat_timeout_s}
        # On a queue that nobody polls, no other timeout ever fires.
        patience = timedelta(seconds=1.5 * plan.heartbeat_timeout_s)
        while True:
            with suppress(HostSilent):
                return await self._execute(call, summary, schedule_to_start_timeout=patience, **host)
            with self._during("awaiting_host"):
                await self._execute(Ping(), "Wait for the host", **host)

    async def may_spend(self, turn: int) -> None:
        """Return once the budget allows a request in this turn. This is a boundary."""
        state = self.state

        def settled() -> bool:
            return not state.ledger.refusal(turn) or state.ledger.budget.on_exhausted == "fail"

        await self.wait("awaiting_budget", settled)
        if refusal := state.ledger.refusal(turn):
            raise OutpostError("budget", f'{refusal}. Allow more, or set on_exhausted = "pause".')

    async def approval(self, approval: Approval) -> Decision:
        """Wait for a person's decision. This is a boundary."""
        approvals = self.state.approvals
        approvals.ask(approval)
        await self.wait("awaiting_approval", lambda: approval.id in approvals.decided)
        return approvals.decided[approval.id]

    async def overcome(self, spent: Spent) -> None:
        """Sit out an exhausted quota, where that is possible. Raise any other failure."""
        state, failure, wait_s = self.state, spent.failure, spent.reset_in_s
        if failure is None:
            state.quota_waited_s = 0
            return
        if failure.code != "quota" or wait_s is None or state.options.on_quota == "fail":
            raise failure.error()
        state.quota_waited_s += wait_s
        if state.quota_waited_s > state.options.max_quota_wait_s:
            raise OutpostError("quota", f"{failure.message} Waiting would take more than max_quota_wait_s.")
        self.check_cancelled()
        with self._during("awaiting_quota"):
            await workflow.sleep(wait_s, summary="Wait for the quota")

    @contextmanager
    def _during(self, phase: Phase) -> Iterator[None]:
        self.state.phase = phase
        try:
            yield
        finally:
            self.state.phase = "closing" if self.closing else "running" if self.state.opened else "starting"

    async def _execute(self, call: Call[Output], summary: str, heartbeat_s: float, **options: Any) -> Output:
        self.check_cancelled()
        try:
            output = await workflow.execute_activity(
                call.activity(),
                args=[wire.terse(call), wire.terse(self.state.address)],
                result_type=RawValue,
                summary=line(summary),
                start_to_close_timeout=_UNBOUNDED,
                heartbeat_timeout=timedelta(seconds=heartbeat_s),
                retry_policy=_RETRY,
                **options,
            )
        except exceptions.ActivityError as error:
            match error.cause:
                case exceptions.CancelledError():
                    raise asyncio.CancelledError from None
                case exceptions.TimeoutError():
                    raise HostSilent from None
            raise wire.from_failure(error.cause) or OutpostError("process", str(error.cause)) from None
        return wire.decode(call.returns(), output)
