"""The five controls that a dispatch and a pull request both take, each as a signal and as an update.

Both forms are parsed and applied by the same code. They differ in a refusal: that of a signal becomes a warning,
and that of an update goes to its caller from the validator, so that it leaves nothing in the state or in history.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from temporalio import workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.approvals import AnswerSignal, DecisionSignal
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.steering import SteerSignal
from outpost_temporal.workflows.arguments import argument, undecoded

Control = SteerSignal | DecisionSignal | AnswerSignal | Budget


class Controlled(ABC):
    """The handlers of the controls. A workflow supplies `_take`, `_check` and `_refusing`."""

    @abstractmethod
    def _take(self, name: str, control: Control) -> None:
        """Apply a control to the state."""

    @abstractmethod
    def _check(self, name: str, control: Control) -> None:
        """Raise unless the control would take effect now. This changes nothing."""

    @abstractmethod
    def _refusing(self, signal: str) -> AbstractContextManager[None]:
        """Record an `OutpostError` as the signal's refusal. To raise it would fail the workflow."""

    async def _take_confirmed(self, name: str, control: Control) -> None:
        """Apply a control that has passed `_check`. Nothing may wait before that, or the check is stale."""
        with self._refusing(name):
            self._take(name, control)

    @workflow.signal
    @undecoded
    def steer(self, *arguments: RawValue) -> None:
        self._signal("steer", arguments)

    @workflow.update(name="steer")
    @undecoded
    async def steer_update(self, *arguments: RawValue) -> None:
        await self._update("steer", arguments)

    @steer_update.validator
    @undecoded
    def _validate_steer(self, *arguments: RawValue) -> None:
        self._validate("steer", arguments)

    @workflow.signal
    @undecoded
    def approve(self, *arguments: RawValue) -> None:
        self._signal("approve", arguments)

    @workflow.update(name="approve")
    @undecoded
    async def approve_update(self, *arguments: RawValue) -> None:
        await self._update("approve", arguments)

    @approve_update.validator
    @undecoded
    def _validate_approve(self, *arguments: RawValue) -> None:
        self._validate("approve", arguments)

    @workflow.signal
    @undecoded
    def deny(self, *arguments: RawValue) -> None:
        self._signal("deny", arguments)

    @workflow.update(name="deny")
    @undecoded
    async def deny_update(self, *arguments: RawValue) -> None:
        await self._update("deny", arguments)

    @deny_update.validator
    @undecoded
    def _validate_deny(self, *arguments: RawValue) -> None:
        self._validate("deny", arguments)

    @workflow.signal
    @undecoded
    def answer(self, *arguments: RawValue) -> None:
        self._signal("answer", arguments)

    @workflow.update(name="answer")
    @undecoded
    async def answer_update(self, *arguments: RawValue) -> None:
        await self._update("answer", arguments)

    @answer_update.validator
    @undecoded
    def _validate_answer(self, *arguments: RawValue) -> None:
        self._validate("answer", arguments)

    @workflow.signal
    @undecoded
    def set_budget(self, *arguments: RawValue) -> None:
        self._signal("set_budget", arguments)

    @workflow.update(name="set_budget")
    @undecoded
    async def set_budget_update(self, *arguments: RawValue) -> None:
        await self._update("set_budget", arguments)

    @set_budget_update.validator
    @undecoded
    def _validate_set_budget(self, *arguments: RawValue) -> None:
        self._validate("set_budget", arguments)

    def _signal(self, name: str, arguments: tuple[RawValue, ...]) -> None:
        with self._refusing(name):
            self._take(name, _read(name, arguments, f"{name} signal"))

    def _validate(self, name: str, arguments: tuple[RawValue, ...]) -> None:
        with _failing_the_update():
            self._check(name, _read(name, arguments, f"{name} update"))

    async def _update(self, name: str, arguments: tuple[RawValue, ...]) -> None:
        with _failing_the_update():
            await self._take_confirmed(name, _read(name, arguments, f"{name} update"))


def refuse_for(problem: str | None) -> None:
    """Refuse an update, if there is a `problem` with it."""
    if problem:
        raise OutpostError("conflict", problem)


def _read(name: str, arguments: tuple[RawValue, ...], what: str) -> Control:
    data = argument(arguments, what)
    if name == "set_budget":
        return parse(Budget, data, what)
    if name in ("approve", "deny"):
        return parse(DecisionSignal, {} if data is None else data, what)
    if isinstance(data, str):
        data = {"text": data}
    if name == "steer":
        return parse(SteerSignal, data, what)
    return parse(AnswerSignal, data, what)


@contextmanager
def _failing_the_update() -> Iterator[None]:
    try:
        yield
    except OutpostError as error:
        raise wire.to_failure(error) from None
