"""One turn's use of the gateway: its placeholder token, its allowance, and the record of what it spent."""

import asyncio
from contextlib import suppress

from outpost_temporal.adapters.contract import ModelApi
from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.metering import own_url
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.usage import Usage
from outpost_temporal.files import write_atomically
from outpost_temporal.gateway.link import Attachment, running
from outpost_temporal.gateway.records import Grant, hash_of, new_token
from outpost_temporal.gateway.spend import SpendRecord
from outpost_temporal.host.dispatch import LocalDispatch

_SETTLING_S = 2
"""How long the gateway gets to notice that a stopped CLI has hung up."""


class Metering:
    def __init__(self, dispatch: LocalDispatch, key: int) -> None:
        self._dispatch = dispatch
        self._networking = dispatch.networking
        self._folder = dispatch.networking.folder
        self._name = f"{dispatch.site.name}.{key}"
        self._spend = dispatch.site.root / f"effects/{key}.spend"
        self._first_gateway = dispatch.site.root / f"effects/{key}.gateway"
        self._attachment = Attachment(self._folder, sibling=dispatch.networking.door is not None)
        self.record = SpendRecord(self._spend)

    @property
    def has_begun(self) -> bool:
        return self._first_gateway.exists()

    async def begin(
        self, agent: Agent, api: ModelApi, key: str | None, allowance: Allowance
    ) -> tuple[str, str]:
        """Have the gateway serve this turn. Returns the CLI's `base_url` and its token."""
        token, earlier = new_token(self._name), self._folder.read(Grant, self._name)
        grant = Grant(
            token_hashes=(*(earlier.token_hashes if earlier else ()), hash_of(token)),
            door=self._networking.door,
            format=api.format,
            upstream=own_url(agent, self._dispatch.config.worker_environment) or api.url,
            allowance=allowance,
            price=agent.price,
            refuses_fetching=self._networking.is_confined,
            spend=self._spend,
        )
        self._folder.write(self._name, grant)
        hello = await self._attachment.hand_over(await self._networking.handover(self._name, key))
        write_atomically(self._first_gateway, hello.instance.encode(), durable=True)
        host, port = self._networking.relay or ("127.0.0.1", hello.port)
        return f"http://{host}:{port}", token

    async def resume(self, key: str | None) -> None:
        """Look after a turn that another worker process began."""
        if self._folder.read(Grant, self._name):
            self._attachment.keep(await self._networking.handover(self._name, key))

    def release(self) -> None:
        """Stop looking after the turn. The gateway goes on serving it."""
        self._attachment.release()

    def allow(self, allowance: Allowance) -> None:
        if (grant := self._folder.read(Grant, self._name)) and grant.allowance != allowance:
            self._folder.write(self._name, grant.model_copy(update={"allowance": allowance}))

    async def end(self) -> None:
        """End the token, once its process is gone."""
        self._folder.delete(Grant, self._name)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLING_S):
                while True:
                    self.record.refresh()
                    if self.record.is_settled:
                        return
                    await asyncio.sleep(0.02)

    async def was_interrupted(self) -> bool:
        """Whether the gateway that the turn began with is gone. A failure may then be no fault of the agent's."""
        hello = await running(self._folder)
        return hello is None or hello.instance != self._first_gateway.read_text()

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
