"""The `Engine` of an agent CLI."""

from dataclasses import replace

from outpost_temporal.adapters.contract import Adapter, Turn
from outpost_temporal.adapters.credentials import credentials
from outpost_temporal.domain.calls import TurnEnded
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.usage import Usage
from outpost_temporal.engines.cli_agent.home import Home
from outpost_temporal.engines.cli_agent.turn import spent_on_turn, turn_from_lost_host
from outpost_temporal.host.dispatch import LocalDispatch


class CliEngine:
    async def interrupt(self, dispatch: LocalDispatch) -> None:
        """The CLI goes first. If its tools did, it would see them fail and pay for another request."""
        if turn := dispatch.position.read().turn:
            process = dispatch.processes[f"turn-{turn.key}"]
            if process.started and not process.exit:
                await process.stop()

    async def retire(self, dispatch: LocalDispatch) -> None:
        """Take the credentials and the transcripts of the agent's CLIs out of the private home."""
        for agent in dispatch.config.agent.family:
            if isinstance(adapter := agent.harness, Adapter):
                signing_in = credentials(adapter, isolated=dispatch.processes.sandbox.isolated)
                if signing_in.private_home:
                    turn = replace(Turn.sample(), auth=signing_in.auth, key="any")
                    await Home(dispatch).remove([*adapter.home_files(turn), *adapter.conversation_paths])

    async def spent(self, dispatch: LocalDispatch, key: int | None) -> TurnEnded:
        return await self.turn_spent(dispatch, key) or TurnEnded()

    async def turn_spent(self, dispatch: LocalDispatch, key: int | None) -> TurnEnded | None:
        """Like `spent`, but None if `key` is not a CLI's turn."""
        if key and (begun := await turn_from_lost_host(dispatch, key)):
            return begun
        turn = dispatch.position.read().turn
        if turn is None or key not in (turn.key, None):
            return None
        try:
            return await spent_on_turn(dispatch, turn)
        except Retry as error:  # The adapter is gone from the config. That must not hold up saving the work.
            return TurnEnded(usage=Usage(complete=False), warnings=[str(error)])
