"""The embedded worker of one task queue."""

import asyncio
from collections.abc import Collection, Mapping

from temporalio.worker import Worker

from outpost_temporal.activities.handlers import Handlers
from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.cli.embedded.registration import plain_name
from outpost_temporal.client import Outpost
from outpost_temporal.config import Config
from outpost_temporal.domain.receiver import Receiver
from outpost_temporal.plugin import OutpostPlugin
from outpost_temporal.serve import connect, work_until
from outpost_temporal.workspace.repository import Repository


class _Catalog(Catalog):
    """To a request that names none, `dev`'s only entry stays the only one, whatever commands register."""

    own: Config | None = None

    def agent(self, name: str | None) -> tuple[str, Agent]:
        return super().agent(name or _only(self.own.agents if self.own else ()))

    def repository(self, name: str | None) -> tuple[str, Repository]:
        return super().repository(name or _only(self.own.repositories if self.own else ()))

    def receiver(self, agent: str | None = None) -> Receiver | None:
        """A terminal's notices wait for its registration to come back, and never go to `dev`'s webhook."""
        if agent and agent != plain_name(agent) and agent not in self.agents:
            return None
        return super().receiver(agent)

    def known_as(self, entry: str) -> str:
        return plain_name(super().known_as(entry))


class Queue(OutpostPlugin):
    """A plugin whose entries may be added while it runs. It keeps the settings that it began with."""

    def __init__(self, config: Config) -> None:
        # The port belongs to the deployed worker, which may run on this machine from the same config.
        settings = config.settings.model_copy(update={"health_port": None}).given
        super().__init__(
            observe=config.build_observers(), data_converter=config.build_converter(), **settings
        )
        self.converter = config.data_converter
        self.catalog = self._catalog = _Catalog()
        self._handlers = Handlers(self._catalog)
        self._outpost: Outpost | None = None
        self.working: asyncio.Task[None] | None = None

    async def add(self, config: Config, environ: Mapping[str, str]) -> None:
        agents = await asyncio.to_thread(config.build_agents)
        for agent in agents.values():
            await asyncio.to_thread(agent.prepare)
        self.catalog.add(agents, config.repositories, config.sandbox, environ, config.settings.notify)

    async def start(self, address: str, stopping: asyncio.Event) -> None:
        if self.working:
            return
        client = await connect({"target_host": address}, plugins=[self])
        self._outpost = Outpost(client)
        # A build id spares the SDK hashing every loaded module.
        worker = Worker(client, task_queue=self.task_queue, build_id="embedded")
        self.working = asyncio.create_task(work_until(stopping, worker))
        while not (hasattr(self._handlers, "host") or self.working.done()):
            await asyncio.sleep(0.01)
        if self.working.done():
            self.working.result()

    async def is_busy_with(self, pull_request: str) -> bool:
        """Whether that workflow does more than follow. It is asked here, since its data may be encoded."""
        if self._outpost is None:
            return False
        status = await self._outpost.attach_pull_request(pull_request).status()
        return status.phase not in ("following", "done")

    @property
    def has_clones(self) -> bool:
        return hasattr(self._handlers, "host") and bool(self._handlers.host.names())


def _only(names: Collection[str]) -> str | None:
    return next(iter(names)) if len(names) == 1 else None
