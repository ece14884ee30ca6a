"""The `Metering` of a turn in a remote sandbox, through the fleet's gateway, which has the keys itself."""

import time
from contextlib import suppress

from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.metering import key_variable
from outpost_temporal.domain.counters import GATEWAY_UNREACHABLE, count
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.usage import Usage
from outpost_temporal.engines.cli_agent.metering import Metering
from outpost_temporal.gateway.records import Grant
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.remote_networking import RemoteNetworking

_BUSY_POLL_S, _QUIET_POLL_S = 0.5, 5
"""Each poll is a request to the store."""


class RemoteMetering(Metering):
    def __init__(self, dispatch: LocalDispatch, networking: RemoteNetworking, key: int) -> None:
        super().__init__(
            dispatch, key, networking.shared.spend(key), dispatch.site.root / f"gateway-of-{key}"
        )
        self._networking = networking
        self._key = key
        self._polled_at = 0.0
        self._is_behind = False

    async def _grant(self) -> Grant | None:
        return await self._networking.shared.grant(self._key)

    async def _put_grant(self, grant: Grant | None) -> None:
        shared = self._networking.shared
        await (shared.put_grant(self._key, grant) if grant else shared.delete_grant(self._key))

    async def _start(self, grant: Grant, agent: Agent, key: str | None) -> tuple[str, str]:
        probe = self._networking.probe
        if (instance := await probe.instance()) is None:
            count(GATEWAY_UNREACHABLE)
            raise Retry(probe.why_not())
        variable = key_variable(agent, self._dispatch.processes.sandbox)
        await self._put_grant(grant.model_copy(update={"key_variable": variable}))
        return f"http://{probe.address.netloc}", instance

    async def _running_gateway(self) -> str | None:
        return await self._networking.probe.instance()

    async def resume(self, key: str | None) -> None:
        pass

    def release(self) -> None:
        pass

    async def poll(self, *, has_printed: bool) -> None:
        self._is_behind |= has_printed
        if time.monotonic() - self._polled_at > (_BUSY_POLL_S if self._is_behind else _QUIET_POLL_S):
            self._polled_at, self._is_behind = time.monotonic(), False
            with suppress(Retry):  # The gateway holds the turn to its allowance meanwhile.
                await self.record.catch_up()


async def final_spend(dispatch: LocalDispatch, key: int) -> Usage | None:
    """What a turn spent, by the gateway's record, now that its sandbox is lost. None if that has no request of it."""
    if not (isinstance(networking := dispatch.networking, RemoteNetworking) and networking.gateway):
        return None
    await (metering := RemoteMetering(dispatch, networking, key)).end()
    return metering.record.total() if metering.record.requests else None
