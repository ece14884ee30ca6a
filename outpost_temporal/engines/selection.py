"""Choosing the `Engine` for a dispatch."""

from outpost_temporal.domain.calls import TurnEnded
from outpost_temporal.engines.cli_agent.engine import CliEngine
from outpost_temporal.engines.loop.step import spent_on_step
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.engine import Engine


class LoopEngine(CliEngine):
    """The built-in loop. It builds on `CliEngine` because one of its tool calls may be a CLI's turn."""

    async def spent(self, dispatch: LocalDispatch, key: int | None) -> TurnEnded:
        if turn := await self.turn_spent(dispatch, key):
            return turn
        return await spent_on_step(dispatch, key) if key else TurnEnded()


_ENGINES: dict[str, Engine] = {"loop": LoopEngine(), "cli": CliEngine()}


def engine_of(dispatch: LocalDispatch) -> Engine:
    return _ENGINES[dispatch.manifest.plan.engine.kind]
