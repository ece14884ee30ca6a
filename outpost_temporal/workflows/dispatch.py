"""The workflow of one dispatch: plan, admit, open a workspace, run the agent, save, check and close."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.calls import (
    Address,
    Close,
    Locate,
    MakePlan,
    Save,
    Stop,
)
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.result import Failure, Result
from outpost_temporal.domain.state import State
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.waits import host_away
from outpost_temporal.workflows import cutoff
from outpost_temporal.workflows.admission import admit_dispatch, release
from outpost_temporal.workflows.announcing import keep_announcing_waits
from outpost_temporal.workflows.arguments import argument, undecoded
from outpost_temporal.workflows.calling import execute, sweep
from outpost_temporal.workflows.carrying import carried_state
from outpost_temporal.workflows.context import Context
from outpost_temporal.workflows.cutoff import GaveUp
from outpost_temporal.workflows.publishing import publish
from outpost_temporal.workflows.rounds import run_rounds, save
from outpost_temporal.workflows.signals import Signals
from outpost_temporal.workflows.telling import keep_telling_needs, tell_ending


# The SDK's sandbox would only re-import, for every run, code that import-linter already confines.
@workflow.defn(name=wire.WORKFLOW_TYPE, sandboxed=False)
class OutpostDispatch(Signals):
    @workflow.init
    @undecoded
    def __init__(self, *arguments: RawValue) -> None:
        info = workflow.info()
        self._state = State(address=Address.of(info.workflow_id, info.original_execution_run_id))
        self._failure: Failure | None = None
        self._result: Result[object] | None = None
        self._earlier: Result[object] | None = None
        """The result of the first dispatch with the same idempotency key."""
        self._unswept = False
        """Whether closing gave up before the work was saved, and left that to the host's sweep."""
        with self._failing():
            data = argument(arguments, "request")
            if carried := carried_state(data):
                self._state = carried
            else:
                request = parse(Request, data, "request")
                self._state.options, self._state.brief = request.options, request.brief
                self._state.rely_on(request.guards)
        self._context = Context(self._state)

    @workflow.run
    @undecoded
    async def run(self, *arguments: RawValue) -> RawValue:
        state, context = self._state, self._context
        if not self._failure:
            await self._work_until_stopped()
        cancelled = context.cancelled

        state.stopping, state.phase = True, "closing"
        state.approvals.pending.clear()
        await self._close_despite_a_cancel(cancelled=cancelled)
        cancelled = cancelled or self._unswept  # Only a cancel makes it give up on saving the work.

        rewound = context.rewinding.failure is not None
        await tell_ending(state, self._conclude(cancelled=cancelled), rewound=rewound)
        state.phase = "done"
        self._result = self._conclude(cancelled=cancelled)  # Again, since a signal may have come meanwhile.
        publish(state, self._result.outcome)
        if cancelled:
            raise exceptions.CancelledError("The dispatch was cancelled.")
        if self._failure:
            raise wire.to_failure(OutpostError(self._failure.code, self._failure.message, self._result))
        return wire.whole(self._result)

    def _conclude(self, *, cancelled: bool) -> Result[object]:
        """Close the inbox, and make the result."""
        state, earlier = self._state, self._earlier
        state.close_inbox()
        if earlier and not cancelled:
            return earlier.model_copy(update={"steering": earlier.steering + state.inbox.log})
        return state.result(self._failure, cancelled=cancelled)

    async def _work_until_stopped(self) -> None:
        """Work until that is done, fails, is cancelled, or is wound back by Temporal."""
        context, task = self._context, asyncio.current_task()
        assert task is not None
        context.rewinding.notice(has_workspace=context.placement.used)
        chores = [
            asyncio.create_task(context.interrupt_when_reset(task)),
            asyncio.create_task(keep_telling_needs(self._state)),
            asyncio.create_task(keep_announcing_waits(self._state)),
        ]
        with self._failing(), suppress(asyncio.CancelledError):
            await self._work()
        for chore in chores:
            chore.cancel()
        context.rewinding.notice(has_workspace=context.placement.used)
        if context.rewinding.failure:
            self._fail(context.rewinding.failure)

    async def _work(self) -> None:
        """Do the dispatch's work. A run that continued as new starts here too, and skips what is done."""
        state, context = self._state, self._context
        if state.plan is None:
            await self._plan()
        if state.work.opened is None:
            self._earlier = await admit_dispatch(context)
            if self._earlier:
                return
            await context.record_audit()
            await self._open()
        await run_rounds(context)

    async def _plan(self) -> None:
        """Have a worker check the request against its config. A continuation may need its earlier host for that."""
        state = self._state
        call = MakePlan(dispatch_id=workflow.info().workflow_id, options=state.options)
        host = None
        if earlier := state.options.continuation:
            located = await self._context.on_any_worker(
                Locate(dispatch_id=earlier.dispatch), "Find the earlier host"
            )
            if located.unswept:
                await sweep(earlier.dispatch, located.unswept, state.address)
            host = located.host
        with self._context.during("awaiting_host" if host else "starting", host_away(host) if host else None):
            state.plan = await execute(call, state.address, "Plan", queue=host, waits=state.waits)
        state.rely_on(state.plan.guards)
        state.ledger.budget = state.plan.budget
        state.warn(*state.plan.warnings)
        if state.plan.previous:
            state.conversation.continue_from(state.plan.previous, fork=state.options.forks)
        if state.early_budget:
            with self._refusing("set_budget"):
                self._replace_budget(state.early_budget)

    async def _open(self) -> None:
        state = self._state
        self._context.check_cancelled()
        state.work.opened = await self._context.placement.open()
        state.brief, state.phase = "", "running"
        state.conversation.prompts.append(state.work.opened.brief)
        state.warn(*state.work.opened.warnings)

    async def _close_despite_a_cancel(self, *, cancelled: bool) -> None:
        """A cancel that arrives while the dispatch closes does not skip that. It begins again, under the cutoff."""
        limited = cancelled
        closing = asyncio.create_task(self._close(cancelled=cancelled, limited=limited))
        while not closing.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(closing)
            if self._context.cancelled and not limited and not closing.done() and cutoff.may_give_up():
                limited = True
                while not closing.done():  # The SDK swallows a cancellation if the activity completes anyway.
                    closing.cancel()
                    await workflow.wait([closing], timeout=1)
                closing = asyncio.create_task(self._close(cancelled=cancelled, limited=True))

    async def _close(self, *, cancelled: bool, limited: bool) -> None:
        """Stop what still runs, save the work and release all claims, however the dispatch ended.

        It is safe to begin again at any point.
        """
        state, context = self._state, self._context
        if context.placement.used:
            if limited:
                context.cutoff.start(cutoff.HOST_STEPS_S)
            try:
                await self._close_workspace()
            except GaveUp as error:
                self._leave_to_sweep(error)
        if limited:
            context.cutoff.start(cutoff.RELEASES_S)
        with self._warning(), self._giving_up():
            state.close_inbox()
            succeeded = not (self._failure or cancelled or self._earlier or self._unswept)
            await release(
                context,
                result=state.result(None, cancelled=False).model_dump(mode="json") if succeeded else None,
            )
            if state.plan and not context.placement.used:
                await context.record_audit(last=True)

    async def _close_workspace(self) -> None:
        state, on_host = self._state, self._context.on_host
        if not state.work.is_saved:
            with self._warning():
                stopped = await on_host(Stop(key=state.counters.key), "Stop the agent")
                if state.counters.key > state.ledger.settled_key:
                    state.record_turn(stopped)
            with self._failing():
                if failure := (await save(self._context, Save())).failure:
                    self._fail(failure)
        with self._warning():
            await self._context.record_audit()
            await on_host(Close(), "Close the workspace")

    def _leave_to_sweep(self, error: GaveUp) -> None:
        """Say where the work is. A later step must not run, since it would take the earlier ones for done."""
        state, plan = self._state, self._context.plan
        host = self._context.placement.opened_on or plan.host
        workflow.upsert_memo({wire.UNSWEPT_MEMO: True})
        self._unswept = not state.work.is_saved
        if not self._unswept:
            state.warn(f"{error} The sweep of host {host} will remove the workspace.")
            return
        if state.counters.key > state.ledger.settled_key:
            state.ledger.settled += Usage(complete=False)
        opened = state.work.opened
        folder = opened.folder if opened and opened.folder else "its state folder"
        state.warn(
            f"{error} The work is not saved yet. It is on host {host}, in {folder}. "
            f"That host's sweep stops the agent, and puts the work on {plan.branch.name}, as soon as it can."
        )
        if opened and state.relocation.needs_host:
            state.warn(f"The last checkpoint is in the store, under {state.address.name}.")

    @workflow.query
    def status(self) -> RawValue:
        return wire.whole(self._state.status(self._result))

    def _fail(self, failure: Failure) -> None:
        """Record a failure. The first one is the dispatch's error, and later ones become warnings."""
        if self._failure:
            self._state.warn(failure.message)
        else:
            self._failure = failure

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OutpostError as error:
            self._fail(Failure.of(error))

    @contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except GaveUp as error:
            self._state.warn(str(error))

    @contextmanager
    def _warning(self) -> Iterator[None]:
        """For a step of closing whose error must not keep the others from running."""
        try:
            yield
        except OutpostError as error:
            self._state.warn(error.message)
