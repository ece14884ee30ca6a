"""One dispatch, as its host holds it. All of this can be rebuilt from the dispatch's folder."""

from pathlib import Path

from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.request import Options
from outpost_temporal.host.agent import Agent
from outpost_temporal.host.catalog import Catalog
from outpost_temporal.host.effects import Effects, Retry
from outpost_temporal.host.settings import Settings
from outpost_temporal.sandbox.host import HostSandbox, basics
from outpost_temporal.sandbox.process import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.repository import Repository
from outpost_temporal.sandbox.source import Base, Source
from outpost_temporal.sandbox.workspace import Workspace
from outpost_temporal.store.journal import Journal
from outpost_temporal.store.store import Record, Store
from outpost_temporal.store.transcript import Transcripts

MANIFEST = "manifest.json"


class Manifest(Record):
    """Enough to save a dispatch's work and clean up, whatever has since become of the config."""

    dispatch_id: str
    first_run_id: str
    plan: Plan
    options: Options
    repository: Repository
    base: Base
    borrowed: tuple[Path, ...]
    sandbox: HostSandbox | None
    """None for a sandbox of the user's own, which is code."""


class Hosted:
    def __init__(self, root: Path, catalog: Catalog, settings: Settings, store: Store) -> None:
        self.name = root.name
        self.manifest = manifest = Manifest.model_validate_json((root / MANIFEST).read_bytes())
        self.store = store
        self.mask = catalog.masker()
        self.site = Site(self.name, root, manifest.borrowed)
        self.source = Source(manifest.repository.path)
        self.effects = Effects(root / "effects")
        self.journal = Journal(store, self.name)
        self.transcripts = Transcripts(store)
        sandbox = manifest.sandbox or catalog.sandbox(manifest.plan.agent)
        self.processes = Processes(sandbox, self.site, settings.orphan_s)
        self.workspace = Workspace(
            self.processes, self.source, manifest.base, manifest.repository.copies, self.mask
        )
        self._catalog = catalog

    def ref(self, record: str | int) -> str:
        """The name in the store of one of this dispatch's records."""
        return f"{self.name}/{record}"

    @property
    def agent(self) -> Agent:
        """The plan found it complete, so a worker that lacks it was deployed amiss: wait for the next."""
        name = self.manifest.plan.agent
        if name not in self._catalog.agents:
            raise Retry(
                f"Agent {name} is gone from the worker's config. Put it back, or cancel the dispatch."
            )
        if problem := self._catalog.missing_variable(name):
            raise Retry(problem)
        return self._catalog.agents[name]

    def variable(self, name: str) -> str:
        return self._catalog.environ(self.manifest.plan.agent)[name]

    @property
    def environment(self) -> dict[str, str]:
        """What commands get: the agent's named variables and, on the host, the basics."""
        named = {name: self.variable(name) for name in self.agent.env}
        if self.processes.sandbox.isolated:
            return named
        return basics(self._catalog.environ(self.manifest.plan.agent)) | named
