"""Which host a dispatch is on: running activities there, waiting for it, and leaving it when it is lost."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from temporalio import workflow

from outpost_temporal import wire
from outpost_temporal.domain.calls import WORK, Call, Open, Opened, Output, Ping, Place
from outpost_temporal.domain.errors import OutpostError, SandboxLost
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.state import State
from outpost_temporal.domain.waits import Why, host_away
from outpost_temporal.workflows import cutoff as limits
from outpost_temporal.workflows.calling import TimedOut, execute
from outpost_temporal.workflows.cutoff import Cutoff, GaveUp

_HOST_TIMEOUT_S = 300
"""How long a cancelled dispatch waits for a host that has not told it its `host_timeout_s`."""
_AWAY_S = 5
"""A host that takes longer than this to answer was away, and not hanging."""
_MAX_FRESH_STARTS = 3
_MAX_LOST_SANDBOXES = 5
"""In a row, with no step done in between."""
_NO_ROOM = Why(
    "No host has taken the dispatch yet.",
    "Wait for room, or start a worker that has its agent and its repository, or raise capacity.",
)


class Placement:
    """Runs a dispatch's activities on its host, and moves the dispatch when that host is full or lost.

    A remote sandbox that is lost is replaced in the same way, under a new epoch, but on the same host.
    """

    def __init__(
        self,
        state: State,
        cutoff: Cutoff,
        awaiting_host: Callable[[Why], AbstractContextManager[None]],
        check_cancelled: Callable[[], None],
    ) -> None:
        self._state = state
        self._cutoff = cutoff
        self._fresh_starts = self._lost_sandboxes = 0
        self._awaiting_host = awaiting_host
        self._check_cancelled = check_cancelled
        self._moving = asyncio.Lock()
        self.used = state.work.opened is not None
        """Whether a host may hold anything of this dispatch."""
        self.opened_on = state.plan.host if state.plan and self.used else None
        """The host that has the workspace. During a move, the plan already names the next."""

    @property
    def _plan(self) -> Plan:
        assert self._state.plan is not None
        return self._state.plan

    @property
    def is_moving(self) -> bool:
        return self._moving.locked()

    async def run(self, call: Call[Output], summary: str) -> Output:
        """Run an activity on the host. If the host stops polling, wait for it or move, and run it again.

        Raises `GaveUp` when a cancelled dispatch has waited long enough.
        """
        while True:
            async with self._moving:
                if self._state.relocation.needs_host or self._state.relocation.lost_sandbox:
                    await self._move()
            epoch = self._state.address.epoch
            try:
                output = await self._on_host(call, summary)
            except TimedOut as error:
                beat_s = self._plan.heartbeat_timeout_s
                silent_s = self._heartbeat_timeout_s(call) - beat_s if error.missed_heartbeat else 0
            except SandboxLost as loss:
                if epoch == self._state.address.epoch:
                    self._lose_sandbox(loss)
                continue
            except OutpostError:
                if epoch == self._state.address.epoch or not self._plan.is_remote:
                    raise
                continue  # It failed because its epoch was over.
            else:
                self._lost_sandboxes = 0
                return output
            # Of several calls in flight, only the first to give up moves the dispatch.
            if (
                epoch == self._state.address.epoch
                and not await self._host_returns(summary, silent_s)
                and epoch == self._state.address.epoch
            ):
                self._state.leave_host()

    async def open(self) -> Opened:
        """Open the workspace on the planned host or, if that is full or lost, on the next that has room."""
        state, info = self._state, workflow.info()
        # Whichever worker made the plan, a new dispatch must not pass those that are waiting.
        if self._plan.queues and not self.used and self._sole_host is None and workflow.patched("backlog"):
            await self._find_host(queue=wire.backlog_of(info.task_queue))
            state.relocation.needs_host = False
        while True:
            if state.relocation.needs_host:
                await self._find_host()
            self.used = True
            call = Open(
                dispatch_id=info.workflow_id,
                first_run_id=info.first_execution_run_id,
                plan=self._plan,
                options=state.options,
                brief=state.brief or None,
                setup=not state.stopping,
                position=state.conversation.position if state.work.opened else None,
                reset=state.relocation.reset,
            )
            summary = f"Open a workspace on {self._plan.repository}"
            try:
                opened = await self._on_host(call, summary)
            except TimedOut:
                if not await self._host_returns(summary):
                    state.leave_host()
                continue
            except SandboxLost as loss:
                state.relocation.needs_host = False
                self._lose_sandbox(loss)
                continue
            state.relocation.needs_host = opened.full
            if not state.relocation.needs_host:
                self.opened_on = self._plan.host
                workflow.upsert_memo({wire.HOST_MEMO: self._plan.host})
                self._note_whether_restored(opened)
                return opened

    def _lose_sandbox(self, loss: SandboxLost) -> None:
        self._state.relocation.lost_sandbox = str(loss)
        self._state.next_epoch()
        self._lost_sandboxes += 1
        if self._lost_sandboxes >= _MAX_LOST_SANDBOXES:
            self._lost_sandboxes = 0
            raise OutpostError(
                "sandbox",
                f"The sandbox was lost {_MAX_LOST_SANDBOXES} times in a row. {loss} Check its limits, and its cluster.",
            )

    def _note_whether_restored(self, opened: Opened) -> None:
        """Only the host can tell whether it has found a remote sandbox alive."""
        state, before = self._state, self._state.work.opened
        if before and before.sandbox_epoch != opened.sandbox_epoch:
            state.note_restored(state.relocation.lost_sandbox or "The sandbox was lost with its host.")
        state.relocation.lost_sandbox = None

    async def _move(self) -> None:
        """Find a new host and, if the dispatch had a workspace, restore it there."""
        if self._state.work.opened:
            opened = await self.open()
            self._state.warn(*opened.warnings)
            whereabouts = {"folder": opened.folder, "sandbox_epoch": opened.sandbox_epoch}
            self._state.work.opened = self._state.work.opened.model_copy(update=whereabouts)
            self._start_afresh()
        elif self._state.relocation.needs_host:
            await self._find_host(reserve=False)
            self._state.relocation.needs_host = False

    @property
    def _sole_host(self) -> str | None:
        """Without a shared store, only one host has the conversation to go on with."""
        plan = self._plan
        return (
            plan.host if plan.host_timeout_s is None and (plan.previous or self._state.work.opened) else None
        )

    async def _find_host(self, *, reserve: bool = True, queue: str | None = None) -> None:
        state, plan, queue = self._state, self._plan, queue or self._sole_host
        with self._awaiting_host(host_away(plan.host) if self._sole_host else _NO_ROOM):
            call = Place(agent=plan.entries.agent, repository=plan.entries.repository, reserve=reserve)
            summary, left_s = "Find a host with room", self._cutoff.left_s
            try:
                placed = await execute(
                    call, state.address, summary, queue=queue, deadline_s=left_s, waits=state.waits
                )
            except TimedOut as error:
                raise GaveUp.at(summary, error.fault) from None
        state.plan = plan.model_copy(update={"host": placed.host})

    async def _host_returns(self, summary: str, silent_s: float = 0) -> bool:
        """After the step `summary` has timed out, wait for the host. False if the dispatch should move.

        `silent_s` is how much longer than usual the host's silence took to be noticed.
        """
        began = workflow.time()
        returned = await self._ping(silent_s)
        if not returned:  # The next host may have to fetch the whole repository.
            self._start_afresh(at_least_s=self._plan.host_timeout_s or 0)
        elif workflow.time() - began > _AWAY_S:
            self._start_afresh()
        if returned and self._cutoff.passed and self._cutoff.binds():
            raise GaveUp.at(summary)
        return returned

    def _start_afresh(self, at_least_s: float = 0) -> None:
        """Give a cancelled dispatch its time again, since a host that was away or is new has had none of it."""
        if self._cutoff.left_s and self._fresh_starts < _MAX_FRESH_STARTS:
            self._fresh_starts += 1
            self._cutoff.start(max(limits.HOST_STEPS_S, at_least_s))

    async def _ping(self, silent_s: float) -> bool:
        """Wait for the host to poll again. False if it is time to give up on it."""
        plan, beat_s = self._plan, self._plan.heartbeat_timeout_s
        # The deadline covers all attempts, because a frozen host still has open polls that take some of them.
        left_s = plan.host_timeout_s and max(1, plan.host_timeout_s - 1.5 * beat_s - silent_s)
        if left_s is None and self._state.work.opened is None and plan.previous is None:
            left_s = beat_s  # It holds no work yet, so any other will do.
        last_chance = left_s is None and self._cutoff.binds()
        if last_chance:
            opened = self._state.work.opened
            left_s = max(1, ((opened and opened.host_timeout_s) or _HOST_TIMEOUT_S) - 1.5 * beat_s)
        with self._awaiting_host(host_away(plan.host)), suppress(TimedOut):
            await execute(
                Ping(),
                self._state.address,
                "Wait for the host",
                queue=plan.host,
                heartbeat_s=beat_s,
                deadline_s=left_s,
            )
            return True
        if last_chance:
            raise GaveUp("Its host did not return within host_timeout_s.")
        return False

    def _heartbeat_timeout_s(self, call: Call[Output]) -> float:
        plan = self._plan
        if plan.quiet_heartbeat_timeout_s and isinstance(call, WORK):
            return plan.quiet_heartbeat_timeout_s
        return plan.heartbeat_timeout_s

    async def _on_host(self, call: Call[Output], summary: str) -> Output:
        self._check_cancelled()
        state = self._state
        # A host may turn an `Open` down, and the phases belong in the journal of the one that takes it.
        address = state.address if isinstance(call, Open) else state.published.with_phases(state.address)
        try:
            output = await execute(
                call,
                address,
                summary,
                queue=self._plan.host,
                heartbeat_s=self._heartbeat_timeout_s(call),
                pickup_timeout_s=1.5 * self._plan.heartbeat_timeout_s,
                deadline_s=self._cutoff.left_s,
                waits=state.waits,
            )
        except TimedOut as error:
            if error.fault:
                raise GaveUp.at(summary, error.fault) from None
            raise
        state.published.note_journaled(address)
        return output
