"""One dispatch, as its host holds it. All of this can be rebuilt from the dispatch's folder."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain.calls import GO_ON, MOVED, Address, Progress, RunTurn, Standing
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.steering import Steer
from outpost_temporal.files import write_atomically
from outpost_temporal.harness.harness import Harness
from outpost_temporal.harness.mcp import Connection
from outpost_temporal.host.effects import Effects
from outpost_temporal.host.fence import Fence
from outpost_temporal.host.mailbox import Mailbox
from outpost_temporal.host.settings import Settings
from outpost_temporal.sandbox.builtin import BuiltinSandbox
from outpost_temporal.sandbox.host import basics
from outpost_temporal.sandbox.process import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.store.shared_journal import journal_of
from outpost_temporal.store.store import Record, Store, read_jotted
from outpost_temporal.store.transcript import Transcripts
from outpost_temporal.workspace.clone import Workspace
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Base, Source

MANIFEST = "manifest.json"
_WORDS = {
    GO_ON: "You were interrupted. Check what became of your last action, then go on with the task.",
    MOVED: "The machine that you worked on was lost. The repository was restored on another from its last checkpoint, "
    "and set up again. Your very latest changes may be missing; ignored files and background processes are gone.",
}


class Manifest(Record):
    """Enough to save a dispatch's work and clean up, whatever has since become of the config."""

    address: Address
    dispatch_id: str
    first_run_id: str
    plan: Plan
    options: Options
    repository: Repository
    base: Base
    borrowed: tuple[Path, ...]
    sandbox: BuiltinSandbox | None
    """None for a sandbox of the user's own, which is code."""


class Position(Record, Standing):
    """A workflow knows where its conversation stands too, but a terminated one cannot tell."""

    turn: RunTurn | None = None


class Hosted:
    def __init__(self, root: Path, catalog: Catalog, settings: Settings, store: Store) -> None:
        self.manifest = manifest = Manifest.model_validate_json((root / MANIFEST).read_bytes())
        self.name, self.epoch = manifest.address.name, manifest.address.epoch
        self.fence = Fence(store, manifest.address)
        self.store = store = store.guarded(self.fence.check) if store.shared else store
        self.mask = catalog.masker()
        self.site = Site(root.name, root, manifest.borrowed)
        self.effects = Effects(root / "effects")
        self.journal = journal_of(store, self.name, self.epoch)
        self.transcripts = Transcripts(store)
        sandbox = manifest.sandbox or catalog.sandbox(manifest.plan.entries.agent)
        self.processes = Processes(sandbox, self.site, settings.orphan_s)
        self.mailbox = Mailbox(root / "effects")
        self.progress: Progress | None = None
        self.connections: dict[str, Connection] = {}
        self.sweeping = asyncio.Lock()
        self._catalog = catalog
        self.settings = settings

    @property
    def source(self) -> Source:
        return self._catalog.source(self.manifest.repository, self.settings.mirrors)

    @property
    def workspace(self) -> Workspace:
        return Workspace(
            self.processes, self.source, self.manifest.base, self.manifest.repository.copies, self.mask
        )

    def ref(self, record: str | int) -> str:
        """The name in the store of one of this dispatch's records."""
        return f"{self.name}/{record}"

    @property
    def agent(self) -> Agent:
        """The plan found it complete, so a worker that lacks it was deployed amiss: wait for the next."""
        name = self.manifest.plan.entries.agent
        if name not in self._catalog.agents:
            raise Retry(
                f"Agent {name} is gone from the worker's config. Put it back, or cancel the dispatch."
            )
        if problem := self._catalog.missing_variable(name):
            raise Retry(problem)
        return self._catalog.agents[name]

    @property
    def harness(self) -> Harness:
        if not isinstance(harness := self.agent.harness, Harness):
            raise self.changed_kind()
        return harness

    def changed_kind(self) -> Retry:
        return Retry(
            f"Agent {self.manifest.plan.agent} has changed its kind. Change it back, or cancel the dispatch."
        )

    @property
    def position(self) -> Position:
        return read_jotted(Position, self.site.root / "position.json") or Position()

    def note(self, **changes: object) -> None:
        """Update the position."""
        position = self.position.model_copy(update=changes)
        with suppress(OSError):  # On a full disk, an older position must do.
            write_atomically(self.site.root / "position.json", position.model_dump_json().encode())

    async def texts(self, prompts: Sequence[str], steers: Sequence[Steer]) -> list[str]:
        """What to tell the agent, in order."""
        stored = [_WORDS.get(name) or await self.store.text(name) for name in prompts]
        return [*stored, *(self.mask(steer.text) for steer in steers)]

    async def disconnect(self) -> None:
        while self.connections:
            await self.connections.popitem()[1].close()

    def variable(self, name: str) -> str:
        return self._catalog.environ(self.manifest.plan.entries.agent)[name]

    @property
    def environment(self) -> dict[str, str]:
        """What commands get: the agent's named variables and, on the host, the basics."""
        named = {name: self.variable(name) for name in self.agent.env}
        if self.processes.sandbox.isolated:
            return named
        return basics(self._catalog.environ(self.manifest.plan.entries.agent)) | named
