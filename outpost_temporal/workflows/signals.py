"""What clients may send a dispatch. A signal that is malformed or refused becomes a warning."""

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
from outpost_temporal.domain.state import State
from outpost_temporal.domain.steering import SteerSignal
from outpost_temporal.domain.waits import Stalled
from outpost_temporal.workflows.arguments import argument, undecoded
from outpost_temporal.workflows.context import Context


class Signals:
    """The signal handlers of `OutpostDispatch`. They only change state; the main coroutine acts on it."""

    _state: State
    _context: Context

    @workflow.signal
    @undecoded
    def steer(self, *arguments: RawValue) -> None:
        with self._refusing("steer"):
            data = argument(arguments, "steer signal")
            signal = parse(SteerSignal, {"text": data} if isinstance(data, str) else data, "steer signal")
            self._state.refuse("steer", signal.id, self._state.inbox.receive(signal))

    @workflow.signal
    @undecoded
    def approve(self, *arguments: RawValue) -> None:
        self._decide(arguments, "approve")

    @workflow.signal
    @undecoded
    def deny(self, *arguments: RawValue) -> None:
        self._decide(arguments, "deny")

    @workflow.signal
    @undecoded
    def answer(self, *arguments: RawValue) -> None:
        with self._refusing("answer"):
            data = argument(arguments, "answer signal")
            signal = parse(AnswerSignal, {"text": data} if isinstance(data, str) else data, "answer signal")
            self._state.refuse("answer", signal.id, self._state.approvals.answer(signal))

    @workflow.signal
    @undecoded
    def set_budget(self, *arguments: RawValue) -> None:
        with self._refusing("set_budget"):
            self._replace_budget(parse(Budget, argument(arguments, "set_budget signal"), "set_budget signal"))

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

    def _decide(self, arguments: tuple[RawValue, ...], name: str) -> None:
        with self._refusing(name):
            data = argument(arguments, f"{name} signal")
            signal = parse(DecisionSignal, {} if data is None else data, f"{name} signal")
            problem = self._state.approvals.decide(signal, approved=name == "approve")
            self._state.refuse(name, signal.id or START, problem)

    def _replace_budget(self, budget: Budget) -> None:
        state = self._state
        if state.plan is None:
            state.early_budget = budget
        else:
            pool = state.ledger.budget.pool
            if pool and budget.pool and budget.pool.name != pool.name:
                raise OutpostError(
                    "configuration", f"The budget was refused: the dispatch stays in its pool, {pool.name}."
                )
            granted = grant(budget, state.plan.ceiling, priced=state.plan.priced)
            state.ledger.budget = granted.model_copy(update={"pool": granted.pool or pool})
            self._context.audit(
                "budget", "set_budget", "allowed", reason=budget.model_dump_json(exclude_unset=True)
            )

    @contextmanager
    def _refusing(self, signal: str) -> Iterator[None]:
        """Record an error as the signal's refusal. To raise it would fail the dispatch."""
        try:
            yield
        except OutpostError as error:
            self._state.refuse(signal, None, error.message)
        workflow.set_current_details(details(self._state))
