"""One dispatch on this host."""

import asyncio
from pathlib import Path

from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain.guards import require_guards
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.harness.mcp import Connection
from outpost_temporal.host.agent_config import AgentConfig, configured_sandbox
from outpost_temporal.host.effects import Effects
from outpost_temporal.host.mailbox import Mailbox
from outpost_temporal.host.manifest import MANIFEST, Manifest
from outpost_temporal.host.networking import Networking
from outpost_temporal.host.position import PositionFile
from outpost_temporal.host.records import Records
from outpost_temporal.host.settings import Settings
from outpost_temporal.sandbox.process import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.store.store import Store
from outpost_temporal.workspace.clone import Workspace
from outpost_temporal.workspace.source import Source


class LocalDispatch:
    """The parts of a dispatch that live on its host, put together from its folder.

    Nothing here is only in memory, apart from open connections. So any worker process can take the dispatch up.
    """

    def __init__(self, root: Path, catalog: Catalog, settings: Settings, store: Store) -> None:
        self.manifest = manifest = read_recorded(Manifest, (root / MANIFEST).read_bytes())
        require_guards(manifest.plan.guards)
        sandbox = manifest.sandbox or configured_sandbox(catalog, manifest.plan)
        self.name, self.epoch = manifest.address.name, manifest.address.epoch
        self.settings = settings
        self.mask = catalog.masker()
        self.site = Site(root.name, root, manifest.borrowed)
        self.records = Records(store, manifest.address, self.mask)
        self.position = PositionFile(root)
        self.processes = Processes(sandbox, self.site, settings.orphan_s)
        self.networking: Networking = Networking(
            manifest, self.processes, self.records, settings, lambda: self.config.worker_environment
        )
        self.config: AgentConfig = AgentConfig(
            catalog, manifest.plan, manifest.repository, self.networking.variables, isolated=sandbox.isolated
        )
        self.effects = Effects(root / "effects")
        self.mailbox = Mailbox(root / "effects")
        self.mcp_connections: dict[str, Connection] = {}
        self.sweeping = asyncio.Lock()
        self._catalog = catalog

    @property
    def source(self) -> Source:
        manifest = self.manifest
        return self._catalog.source(manifest.repository, self.settings.mirrors, manifest.plan.entries.agent)

    @property
    def workspace(self) -> Workspace:
        manifest = self.manifest
        return Workspace(
            self.processes, self.source, manifest.base, manifest.repository, self.mask, manifest.plan.guards
        )

    async def disconnect(self) -> None:
        self.networking.release()
        while self.mcp_connections:
            await self.mcp_connections.popitem()[1].close()
