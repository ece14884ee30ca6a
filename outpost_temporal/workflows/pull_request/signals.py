"""What clients may send `OutpostPullRequest`. A signal that is malformed or refused becomes a warning."""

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
from outpost_temporal.workflows.arguments import argument, undecoded
from outpost_temporal.workflows.pull_request.context import Context


class Signals:
    _context: Context

    @workflow.signal
    @undecoded
    def wake(self, *arguments: RawValue) -> None:
        self._wake()

    @workflow.signal
    @undecoded
    def steer(self, *arguments: RawValue) -> None:
        """It goes to the running dispatch. If there is none, or that ends without it, it starts a round."""
        context, state = self._context, self._context.state
        with self._refusing("steer"):
            data = argument(arguments, "steer signal")
            signal = parse(SteerSignal, {"text": data} if isinstance(data, str) else data, "steer signal")
            number = len(state.inbox.log)
            if problem := state.inbox.receive(signal):
                state.refuse("steer", signal.id, problem)
            elif len(state.inbox.log) > number and self._has_dispatch:
                context.for_dispatch.append(
                    ("steer", SteerSignal(text=signal.text, id=state.steer_id(number)))
                )
            self._wake()

    @workflow.signal
    @undecoded
    def approve(self, *arguments: RawValue) -> None:
        self._decide("approve", arguments)

    @workflow.signal
    @undecoded
    def deny(self, *arguments: RawValue) -> None:
        self._decide("deny", arguments)

    @workflow.signal
    @undecoded
    def answer(self, *arguments: RawValue) -> None:
        with self._refusing("answer"):
            data = argument(arguments, "answer signal")
            data = {"text": data} if isinstance(data, str) else data
            self._pass_on("answer", parse(AnswerSignal, data, "answer signal"))

    @workflow.signal
    @undecoded
    def set_budget(self, *arguments: RawValue) -> None:
        """The budget is for all rounds together. A running dispatch gets what the earlier ones have left of it."""
        context, state = self._context, self._context.state
        with self._refusing("set_budget"):
            budget = parse(Budget, argument(arguments, "set_budget signal"), "set_budget signal")
            if state.prepared is None:
                state.options = state.options.model_copy(update={"budget": budget})
                return
            granted = grant(budget, state.prepared.ceiling, priced=state.prepared.priced)
            state.budget = granted.model_copy(update={"pool": state.budget.pool or granted.pool})
            state.starved, state.budgets_set = False, state.budgets_set + 1
            if context.phase == "working":  # No limit can be zero, and one token is as good as that.
                left = state.budget_left or Budget(total=1, on_exhausted=granted.on_exhausted)
                self._pass_on("set_budget", left)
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

    def _decide(self, name: str, arguments: tuple[RawValue, ...]) -> None:
        with self._refusing(name):
            data = argument(arguments, f"{name} signal")
            self._pass_on(name, parse(DecisionSignal, {} if data is None else data, f"{name} signal"))

    def _pass_on(self, name: str, signal: BaseModel) -> None:
        if not self._has_dispatch:
            raise OutpostError("conflict", f"No dispatch is running, so nothing waits for `{name}`.")
        self._context.for_dispatch.append((name, signal))

    @contextmanager
    def _refusing(self, signal: str) -> Iterator[None]:
        try:
            yield
        except OutpostError as error:
            self._context.state.refuse(signal, None, error.message)
