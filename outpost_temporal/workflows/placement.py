"""Which host a dispatch is on: running activities there, waiting for it, and leaving it when it is lost."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from temporalio import workflow

from outpost_temporal import wire
from outpost_temporal.domain.calls import Call, Open, Opened, Output, Ping, Place
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.state import State
from outpost_temporal.workflows.calling import HostNotPolling, execute


class Placement:
    """Runs a dispatch's activities on its host, and moves the dispatch when that host is full or lost."""

    def __init__(
        self,
        state: State,
        awaiting_host: Callable[[], AbstractContextManager[None]],
        check_cancelled: Callable[[], None],
    ) -> None:
        self._state = state
        self._awaiting_host = awaiting_host
        self._check_cancelled = check_cancelled
        self._moving = asyncio.Lock()
        self.used = state.work.opened is not None
        """Whether a host may hold anything of this dispatch."""

    @property
    def _plan(self) -> Plan:
        assert self._state.plan is not None
        return self._state.plan

    @property
    def is_moving(self) -> bool:
        return self._moving.locked()

    async def run(self, call: Call[Output], summary: str) -> Output:
        """Run an activity on the host. If the host stops polling, wait for it or move, and run it again."""
        while True:
            async with self._moving:
                if self._state.relocation.needs_host:
                    await self._move()
            epoch = self._state.address.epoch
            with suppress(HostNotPolling):
                return await self._on_host(call, summary)
            # Of several calls in flight, only the first to give up moves the dispatch.
            if (
                epoch == self._state.address.epoch
                and not await self._host_returns()
                and epoch == self._state.address.epoch
            ):
                self._state.leave_host()

    async def open(self) -> Opened:
        """Open the workspace on the planned host or, if that is full or lost, on the next that has room."""
        state, info = self._state, workflow.info()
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
            try:
                opened = await self._on_host(call, f"Open a workspace on {self._plan.repository}")
            except HostNotPolling:
                if not await self._host_returns():
                    state.leave_host()
                continue
            state.relocation.needs_host = opened.full
            if not state.relocation.needs_host:
                workflow.upsert_memo({wire.HOST_MEMO: self._plan.host})
                return opened

    async def _move(self) -> None:
        """Find a new host and, if the dispatch had a workspace, restore it there."""
        if self._state.work.opened:
            self._state.warn(*(await self.open()).warnings)
        else:
            await self._find_host(reserve=False)
            self._state.relocation.needs_host = False

    async def _find_host(self, *, reserve: bool = True) -> None:
        state, plan = self._state, self._plan
        # Without a shared store, only one host has the conversation to go on with.
        queue = plan.host if plan.previous and plan.host_timeout_s is None else None
        with self._awaiting_host():
            call = Place(agent=plan.entries.agent, repository=plan.entries.repository, reserve=reserve)
            placed = await execute(call, state.address, "Find a host with room", queue=queue)
        state.plan = plan.model_copy(update={"host": placed.host})

    async def _host_returns(self) -> bool:
        """Wait for the host to poll again. False if it is time to give up on it."""
        plan, beat_s = self._plan, self._plan.heartbeat_timeout_s
        # The deadline covers all attempts, because a frozen host still has open polls that take some of them.
        left_s = plan.host_timeout_s and max(1, plan.host_timeout_s - 1.5 * beat_s)
        if left_s is None and self._state.work.opened is None and plan.previous is None:
            left_s = beat_s  # It holds no work yet, so any other will do.
        with self._awaiting_host(), suppress(HostNotPolling):
            await execute(
                Ping(),
                self._state.address,
                "Wait for the host",
                queue=plan.host,
                heartbeat_s=beat_s,
                deadline_s=left_s,
            )
            return True
        return False

    async def _on_host(self, call: Call[Output], summary: str) -> Output:
        self._check_cancelled()
        queue, beat_s = self._plan.host, self._plan.heartbeat_timeout_s
        return await execute(
            call, self._state.address, summary, queue=queue, heartbeat_s=beat_s, pickup_timeout_s=1.5 * beat_s
        )
