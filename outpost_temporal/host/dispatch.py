"""One dispatch on this host."""

import asyncio
from pathlib import Path

from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain.guards import require_guards
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.files import write_atomically
from outpost_temporal.harness.mcp import Connection
from outpost_temporal.host.agent_config import AgentConfig, configured_sandbox
from outpost_temporal.host.effects import Effects
from outpost_temporal.host.inventory import Inventory
from outpost_temporal.host.local_networking import LocalNetworking
from outpost_temporal.host.mailbox import Mailbox
from outpost_temporal.host.manifest import MANIFEST, Manifest
from outpost_temporal.host.networking import Networking
from outpost_temporal.host.position import PositionFile
from outpost_temporal.host.records import Records
from outpost_temporal.host.remote_networking import RemoteNetworking
from outpost_temporal.host.settings import Settings
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.store.store import Store
from outpost_temporal.workspace.clone import Workspace
from outpost_temporal.workspace.source import Source

SANDBOX_EPOCH = "sandbox-epoch"


class LocalDispatch:
    """The parts of a dispatch that live on its host, put together from its folder.

    Nothing here is only in memory, apart from open connections. So any worker process can take the dispatch up.
    """

    def __init__(self, root: Path, catalog: Catalog, settings: Settings, store: Store) -> None:
        self._recorded = (root / MANIFEST).read_bytes()
        self.manifest = manifest = read_recorded(Manifest, self._recorded)
        require_guards(manifest.plan.guards)
        sandbox = manifest.sandbox or configured_sandbox(catalog, manifest.plan)
        self.name, self.epoch = manifest.address.name, manifest.address.epoch
        self.settings = settings
        self.mask = catalog.masker()
        # A remote sandbox outlasts a move, and so has one name for all epochs.
        self.site = Site(self.name if manifest.plan.is_remote else root.name, root, manifest.borrowed)
        self.records = Records(store, manifest.address, self.mask)
        self.position = PositionFile(root)
        self.processes = Processes(sandbox, self.site, settings.orphan_s)
        self.inventory = Inventory(self.records.store, root.parent.name)
        networking = RemoteNetworking if manifest.plan.is_remote else LocalNetworking
        self.networking: Networking = networking(
            manifest, self.processes, self.records, settings, lambda: self.config.worker_environment
        )
        self.effects = Effects(root / "effects")
        self.mailbox = Mailbox(root / "effects")
        self.mcp_connections: dict[str, Connection] = {}
        self._former_connections: list[Connection] = []
        self.sweeping = asyncio.Lock()
        self._catalog = catalog

    @property
    def can_be_lost(self) -> bool:
        """Whether the dispatch could go on without this workspace, and so keeps checkpoints."""
        return self.records.store.shared or self.manifest.plan.is_remote

    @property
    def sandbox_epoch(self) -> int:
        """The epoch in which the sandbox was made. It is earlier than `epoch` if this host took it over alive."""
        note = self.site.root / SANDBOX_EPOCH
        return int(note.read_text()) if self.processes.remote and note.exists() else self.epoch

    @property
    def config(self) -> AgentConfig:
        manifest, isolated = self.manifest, self.processes.sandbox.isolated
        return AgentConfig(
            self._catalog, manifest.plan, manifest.repository, self.networking.variables, isolated=isolated
        )

    async def replace_plan(self, plan: Plan) -> None:
        """Record that another agent has taken over. Other worker processes learn of it by `refresh`."""
        manifest = self.manifest.model_copy(update={"plan": plan})
        if plan.is_remote:
            await self.inventory.put(manifest)
        data = manifest.model_dump_json(by_alias=True).encode()
        await asyncio.to_thread(write_atomically, self.site.root / MANIFEST, data, durable=True)
        self.refresh()

    def refresh(self) -> None:
        """Read the manifest again if it may have changed, which it does only when a fallback takes over."""
        if not self.manifest.plan.fallbacks:
            return
        if (recorded := (self.site.root / MANIFEST).read_bytes()) != self._recorded:
            self._recorded, self.manifest = recorded, read_recorded(Manifest, recorded)
            # The next agent may have an MCP server of the same name.
            self._former_connections += self.mcp_connections.values()
            self.mcp_connections.clear()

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
        await self.disconnect_servers()

    async def disconnect_servers(self) -> None:
        while self._former_connections:
            await self._former_connections.pop().close()
        while self.mcp_connections:
            await self.mcp_connections.popitem()[1].close()
