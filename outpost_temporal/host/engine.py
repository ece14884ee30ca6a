"""What a host needs from an engine, which is the code that runs an agent's turns."""

from typing import Protocol

from outpost_temporal.domain.calls import TurnEnded
from outpost_temporal.host.dispatch import LocalDispatch


class Engine(Protocol):
    """The built-in loop, or an agent CLI. The host stops a dispatch through this, and so knows neither."""

    async def interrupt(self, dispatch: LocalDispatch) -> None:
        """Stop the agent's own process, if it has one. This is called before all other processes are stopped."""

    async def retire(self, dispatch: LocalDispatch) -> None:
        """Remove what the agent has in the sandbox that the next must not find, such as its credentials."""

    async def spent(self, dispatch: LocalDispatch, key: int | None) -> TurnEnded:
        """What the effect `key` had done and cost when it was stopped. With no key, the latest CLI turn."""
