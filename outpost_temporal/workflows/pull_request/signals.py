"""What clients may send `OutpostPullRequest`, and what each signal or update does."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel
from temporalio import workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.approvals import AnswerSignal, DecisionSignal
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.calls.forge import Names
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.plan import grant
from outpost_temporal.domain.steering import SteerSignal
from outpost_temporal.domain.waits import Stalled
from outpost_temporal.wire.updates import too_early
from outpost_temporal.workflows.arguments import argument, undecoded
from outpost_temporal.workflows.controls import Control, Controlled, refuse_for
from outpost_temporal.workflows.pull_request.context import Context
from outpost_temporal.workflows.relaying import relay


class Signals(Controlled):
    _context: Context
    _error: OutpostError | None

    @workflow.signal
    @undecoded
    def wake(self, *arguments: RawValue) -> None:
        self._wake()

    @workflow.signal(name=wire.NAMES_SIGNAL)
    @undecoded
    def rename(self, *arguments: RawValue) -> None:
        """The embedded worker knows an agent and a repository under new names each time that they are registered."""
        with self._refusing(wire.NAMES_SIGNAL):
            self._context.state.names = parse(Names, argument(arguments, "names signal"), "names signal")
            self._context.fault = None
            self._wake()

    @workflow.signal(name=wire.STALL_SIGNAL)
    @undecoded
    def stall(self, *arguments: RawValue) -> None:
        with self._refusing(wire.STALL_SIGNAL):
            report = parse(Stalled, argument(arguments, "stall signal"), "stall signal")
            self._context.waits.take(report, workflow.now())

    @property
    def _has_dispatch(self) -> bool:
        """Whether one runs, or the first is about to."""
        return self._context.phase in ("starting", "working")

    def _wake(self) -> None:
        self._context.woken, self._context.state.pause_s = True, 0

    def _take(self, name: str, control: Control) -> None:
        match control:
            case SteerSignal():
                self._steer(control)
            case Budget():
                self._replace_budget(control)
            case _:
                self._pass_on(name, control)

    def _check(self, name: str, control: Control) -> None:
        context, state = self._context, self._context.state
        if isinstance(control, SteerSignal) and state.inbox.has_taken(control):
            return
        if context.ending or self._error or workflow.cancellation_reason() is not None:
            refuse_for("The workflow is ending, and takes nothing more. Read its result.")
        match control:
            case SteerSignal():
                refuse_for(state.inbox.refusal(control))
                if not self._has_dispatch and state.rounds >= state.pull_request.max_rounds:
                    refuse_for("The agent has used all its rounds. Send the steer to a continuation.")
            case Budget() if state.prepared is None:
                raise too_early("The agent's ceiling is not known yet. Try again, or send the signal.")
            case Budget():
                self._granted(control)
            case _:
                self._require_dispatch(name)
                if not context.child_runs:
                    raise too_early("The dispatch has not started yet. Try again, or send the signal.")

    async def _take_confirmed(self, name: str, control: Control) -> None:
        """Only the dispatch knows what it has asked, so a decision or an answer is its to confirm."""
        if isinstance(control, DecisionSignal | AnswerSignal):
            await relay(self._context.state.dispatch_id, name, control)
        else:
            await super()._take_confirmed(name, control)

    def _steer(self, signal: SteerSignal) -> None:
        """It goes to the running dispatch. If there is none, or that ends without it, it starts a round."""
        state = self._context.state
        number = len(state.inbox.log)
        if problem := state.inbox.receive(signal):
            state.refuse("steer", signal.id, problem)
        elif len(state.inbox.log) > number and self._has_dispatch:
            self._pass_on("steer", SteerSignal(text=signal.text, id=state.steer_id(number)))
        self._wake()

    def _replace_budget(self, budget: Budget) -> None:
        """The budget is for all rounds together. A running dispatch gets what the earlier ones have left of it."""
        state = self._context.state
        if state.prepared is None:
            state.options = state.options.model_copy(update={"budget": budget})
            return
        state.budget = self._granted(budget)
        state.starved, state.budgets_set = False, state.budgets_set + 1
        if self._context.phase == "working":  # No limit can be zero, and one token is as good as that.
            left = state.budget_left or Budget(total=1, on_exhausted=state.budget.on_exhausted)
            self._pass_on("set_budget", left)
        self._wake()

    def _granted(self, budget: Budget) -> Budget:
        state = self._context.state
        assert state.prepared is not None
        granted = grant(budget, state.prepared.ceiling, priced=state.prepared.priced)
        return granted.model_copy(update={"pool": state.budget.pool or granted.pool})

    def _pass_on(self, name: str, signal: BaseModel) -> None:
        self._require_dispatch(name)
        self._context.for_dispatch.append((name, signal))

    def _require_dispatch(self, name: str) -> None:
        if not self._has_dispatch:
            raise OutpostError("conflict", f"No dispatch is running, so nothing waits for `{name}`.")

    @contextmanager
    def _refusing(self, signal: str) -> Iterator[None]:
        try:
            yield
        except OutpostError as error:
            self._context.state.refuse(signal, None, error.message)
