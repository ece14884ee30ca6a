"""What clients may send a dispatch, and what each signal or update does to its state."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.approvals import START, AnswerSignal, DecisionSignal
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.calls import Progress
from outpost_temporal.domain.details import details
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.plan import grant
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.state import State
from outpost_temporal.domain.steering import SteerSignal
from outpost_temporal.domain.timeliness import ENDING, why_start_decision_is_late, why_steer_is_late
from outpost_temporal.domain.waits import Stalled
from outpost_temporal.wire.updates import too_early
from outpost_temporal.workflows.arguments import argument, undecoded
from outpost_temporal.workflows.context import Context
from outpost_temporal.workflows.controls import Control, Controlled, refuse_for


class Signals(Controlled):
    """The handlers of `OutpostDispatch`. They only change state; the main coroutine acts on it."""

    _state: State
    _context: Context
    _failure: Failure | None

    @workflow.signal(name=wire.PROGRESS_SIGNAL)
    @undecoded
    def progress(self, *arguments: RawValue) -> None:
        with self._refusing(wire.PROGRESS_SIGNAL):
            self._state.record_progress(
                parse(Progress, argument(arguments, "progress signal"), "progress signal")
            )

    @workflow.signal(name=wire.STALL_SIGNAL)
    @undecoded
    def stall(self, *arguments: RawValue) -> None:
        with self._refusing(wire.STALL_SIGNAL):
            report = parse(Stalled, argument(arguments, "stall signal"), "stall signal")
            self._state.waits.take(report, workflow.now())

    @workflow.signal(name=wire.WAKE_SIGNAL)
    @undecoded
    def wake(self, *arguments: RawValue) -> None:
        self._state.gates.woken = True

    def _take(self, name: str, control: Control) -> None:
        state = self._state
        match control:
            case SteerSignal():
                state.refuse(name, control.id, state.inbox.receive(control))
            case DecisionSignal():
                problem = state.approvals.decide(control, approved=name == "approve")
                state.refuse(name, control.id or START, problem)
            case AnswerSignal():
                state.refuse(name, control.id, state.approvals.answer(control))
            case Budget():
                self._replace_budget(control)

    def _check(self, name: str, control: Control) -> None:
        state, context, approved = self._state, self._context, name == "approve"
        if isinstance(control, SteerSignal) and state.inbox.has_taken(control):
            return
        if state.stopping or self._failure or context.cancelled or context.rewinding.failure:
            refuse_for(ENDING)
        match control:
            case SteerSignal():
                refuse_for(state.inbox.refusal(control) or why_steer_is_late(state))
            case DecisionSignal():
                if control.id in (None, START):
                    refuse_for(why_start_decision_is_late(state, approved=approved))
                refuse_for(state.approvals.trial().decide(control, approved=approved))
            case AnswerSignal():
                refuse_for(state.approvals.trial().answer(control))
            case Budget() if state.plan is None:
                raise too_early("The agent's ceiling is not known yet. Try again, or send the signal.")
            case Budget():
                self._granted(control)

    def _replace_budget(self, budget: Budget) -> None:
        state = self._state
        if state.plan is None:
            state.early_budget = budget
        else:
            state.ledger.budget = self._granted(budget)
            self._context.audit(
                "budget", "set_budget", "allowed", reason=budget.model_dump_json(exclude_unset=True)
            )

    def _granted(self, budget: Budget) -> Budget:
        """The budget that the dispatch would get for this one, or a `configuration` error."""
        plan, pool = self._context.plan, self._state.ledger.budget.pool
        if pool and budget.pool and budget.pool.name != pool.name:
            raise OutpostError(
                "configuration", f"The budget was refused: the dispatch stays in its pool, {pool.name}."
            )
        granted = grant(budget, plan.ceiling, priced=plan.priced)
        return granted.model_copy(update={"pool": granted.pool or pool})

    @contextmanager
    def _refusing(self, signal: str) -> Iterator[None]:
        try:
            yield
        except OutpostError as error:
            self._state.refuse(signal, None, error.message)
        workflow.set_current_details(details(self._state))
