"""One turn's use of the gateway: its placeholder token, its allowance, and the record of what it spent."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from outpost_temporal.adapters.contract import ModelApi
from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.metering import own_url
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.usage import Usage
from outpost_temporal.files import write_atomically
from outpost_temporal.gateway.records import Grant, hash_of, new_token
from outpost_temporal.gateway.spend import SpendRecord
from outpost_temporal.host.dispatch import LocalDispatch

_SETTLING_S = 2
"""How long the gateway gets to notice that a stopped CLI has hung up."""


class Metering(ABC):
    """A subclass knows where the gateway is, and where it keeps its grants."""

    def __init__(self, dispatch: LocalDispatch, key: int, record: SpendRecord, first_gateway: Path) -> None:
        """`first_gateway` is a file for the id of the gateway's process that the turn begins with."""
        self._dispatch = dispatch
        self._name = f"{dispatch.site.name}.{key}"
        self._first_gateway = first_gateway
        self.record = record

    @abstractmethod
    async def _grant(self) -> Grant | None: ...

    @abstractmethod
    async def _put_grant(self, grant: Grant | None) -> None:
        """None deletes it."""

    @abstractmethod
    async def _start(self, grant: Grant, agent: Agent, key: str | None) -> tuple[str, str]:
        """Have the gateway serve a new grant. Returns its URL, and the id of its process."""

    @abstractmethod
    async def _running_gateway(self) -> str | None:
        """The id of the gateway's process now, if there is one."""

    @abstractmethod
    async def resume(self, key: str | None) -> None:
        """Look after a turn that another worker process began."""

    @abstractmethod
    def release(self) -> None:
        """Stop looking after the turn. The gateway goes on serving it."""

    @abstractmethod
    async def poll(self, *, has_printed: bool) -> None:
        """Keep `record` up to date, from a loop. It is exact once the CLI `has_printed` what a reply said."""

    @property
    def has_begun(self) -> bool:
        return self._first_gateway.exists()

    async def begin(
        self, agent: Agent, api: ModelApi, key: str | None, allowance: Allowance
    ) -> tuple[str, str]:
        """Have the gateway serve this turn. Returns the CLI's `base_url` and its token."""
        token, earlier = new_token(self._name), await self._grant()
        grant = Grant(
            token_hashes=(*(earlier.token_hashes if earlier else ()), hash_of(token)),
            format=api.format,
            upstream=own_url(agent, self._dispatch.config.worker_environment) or api.url,
            allowance=allowance,
            price=agent.price,
            refuses_fetching=self._dispatch.networking.is_confined,
        )
        url, instance = await self._start(grant, agent, key)
        write_atomically(self._first_gateway, instance.encode(), durable=True)
        return url, token

    async def allow(self, allowance: Allowance) -> None:
        if (grant := await self._grant()) and grant.allowance != allowance:
            await self._put_grant(grant.model_copy(update={"allowance": allowance}))

    async def end(self) -> None:
        """End the token, once its process is gone."""
        await self._put_grant(None)
        await self.record.catch_up()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLING_S):
                while not self.record.is_settled:
                    await asyncio.sleep(0.02)
                    await self.record.catch_up()

    async def was_interrupted(self) -> bool:
        """Whether the gateway that the turn began with is gone. A failure may then be no fault of the agent's."""
        return await self._running_gateway() != self._first_gateway.read_text()

    def usage(self, reported: Usage, *, is_resumed: bool) -> tuple[Usage, list[str]]:
        """What the turn spent, and warnings. The CLI's own count is a cross-check.

        In a resumed conversation, that count may take in the end of a turn that was stopped. So it then stands only
        if the gateway saw no request at all.
        """
        counted = self.record.total()
        if counted.usd is None and counted.complete and reported.total == counted.total and reported.usd:
            return reported, []  # Only the CLI knows the model's price.
        if reported.total <= counted.towards("total") or (is_resumed and counted.towards("total")):
            return counted, []
        warning = (
            f"The CLI reports {reported.total:,} tokens, but only {counted.total:,} passed the gateway. "
            "Its own count stands. Check whether its `args` or `env` lead it to another address."
        )
        return reported + Usage(complete=False), [warning]
