"""Signalling a dispatch and reading its end, the same from a client and from a parent workflow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json
from temporalio import exceptions
from temporalio.common import RawValue

from outpost_temporal.domain.approvals import AnswerSignal, DecisionSignal
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.result import Result, Status
from outpost_temporal.domain.steering import SteerSignal
from outpost_temporal.domain.values import explain
from outpost_temporal.wire import payloads


def already_running(id: str) -> OutpostError:
    return OutpostError("conflict", f"Dispatch {id} is running. Steer it, or choose another id.")


class Signalling(ABC):
    """The controls that a dispatch and a pull request both take.

    Each is sent as a signal, which needs no worker and whose refusal is only a warning in the status. With
    `confirm=True` it is sent as an update: the call waits for a worker, and a refusal raises `OutpostError`.
    """

    async def steer(self, text: str, *, id: str | None = None, confirm: bool = False) -> None:
        """Send an instruction. One whose `id` was sent before is dropped, so a retry is safe."""
        await self._send("steer", parse(SteerSignal, {"text": text, "id": id}, "steer"), confirm=confirm)

    async def approve(
        self,
        id: str | None = None,
        *,
        by: str | None = None,
        reason: str | None = None,
        confirm: bool = False,
    ) -> None:
        """Approve the pending approval `id`, or with none, the start of the dispatch."""
        await self._decide("approve", confirm=confirm, id=id, by=by, reason=reason)

    async def deny(
        self,
        id: str | None = None,
        *,
        by: str | None = None,
        reason: str | None = None,
        confirm: bool = False,
    ) -> None:
        await self._decide("deny", confirm=confirm, id=id, by=by, reason=reason)

    async def answer(
        self, text: str, *, id: str | None = None, by: str | None = None, confirm: bool = False
    ) -> None:
        """Answer the pending question `id`, or with none, the only one that is pending."""
        answer = parse(AnswerSignal, {"id": id, "text": text, "by": by}, "answer")
        await self._send("answer", answer, confirm=confirm)

    async def set_budget(self, budget: Budget, *, confirm: bool = False) -> None:
        await self._send("set_budget", budget, confirm=confirm)

    async def _decide(self, name: str, *, confirm: bool, **decision: str | None) -> None:
        await self._send(name, parse(DecisionSignal, decision, name), confirm=confirm)

    async def _send(self, name: str, value: BaseModel, *, confirm: bool) -> None:
        if confirm:
            await self._update(name, value)
        else:
            await self._signal(name, value)

    @abstractmethod
    async def _signal(self, name: str, value: BaseModel) -> None: ...

    @abstractmethod
    async def _update(self, name: str, value: BaseModel) -> None: ...


class Controls(Signalling):
    def __init__(self, id: str, response: object) -> None:
        self.id = id
        self._response = response

    def _completed(self, result: RawValue) -> Result[Any]:
        return typed(payloads.decode(Result[Any], result), self._response)

    async def _failed(self, cause: BaseException | None) -> Result[Any]:
        """The result of a cancelled dispatch. Any other failure of its workflow is raised."""
        if isinstance(cause, exceptions.CancelledError) and (result := (await self._status()).result):
            # Temporal records no details of a cancellation, so only the query has this result.
            return payloads.decode(Result[Any], payloads.whole(result))
        raise payloads.from_failure(cause) or OutpostError(
            "timeout" if isinstance(cause, exceptions.TimeoutError) else "process",
            f"Temporal ended dispatch {self.id} ({cause}). Its host's sweep puts any work on its branch.",
        )

    @abstractmethod
    async def _status(self) -> Status: ...


def typed(result: Result[Any], response: Any) -> Result[Any]:
    """With `value` as the caller's type, whose own validators may ask more than its schema did."""
    if response is None or isinstance(response, Mapping) or result.outcome != "succeeded":
        return result
    try:
        return result.model_copy(update={"value": TypeAdapter(response).validate_json(to_json(result.value))})
    except ValidationError as error:
        raise OutpostError(
            "response", f"The answer fits the schema, but not the type: {explain(error)}", result
        ) from None
