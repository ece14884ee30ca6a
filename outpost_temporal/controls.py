"""The signals of a dispatch, the same from a client and from a parent workflow."""

from abc import ABC, abstractmethod

from pydantic import BaseModel

from outpost_temporal.domain.approvals import DecisionSignal
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.steering import SteerSignal
from outpost_temporal.domain.values import parse


class Controls(ABC):
    async def steer(self, text: str, *, id: str | None = None) -> None:
        """Send an instruction. One whose `id` was sent before is dropped, so a retry is safe."""
        await self._signal("steer", parse(SteerSignal, {"text": text, "id": id}, "steer"))

    async def approve(
        self, id: str | None = None, *, by: str | None = None, reason: str | None = None
    ) -> None:
        """Approve the pending approval `id`, or with none, the start of the dispatch."""
        await self._decide("approve", id=id, by=by, reason=reason)

    async def deny(self, id: str | None = None, *, by: str | None = None, reason: str | None = None) -> None:
        await self._decide("deny", id=id, by=by, reason=reason)

    async def set_budget(self, budget: Budget) -> None:
        await self._signal("set_budget", budget)

    async def _decide(self, signal: str, **decision: str | None) -> None:
        await self._signal(signal, parse(DecisionSignal, decision, signal))

    @abstractmethod
    async def _signal(self, name: str, value: BaseModel) -> None: ...
