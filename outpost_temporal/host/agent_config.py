"""A running dispatch's agent, as this worker's config has it now."""

from collections.abc import Callable, Mapping

from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.plan import Plan
from outpost_temporal.harness.harness import Harness
from outpost_temporal.sandbox.host import basics
from outpost_temporal.sandbox.protocol import Sandbox
from outpost_temporal.workspace.repository import Repository


class AgentConfig:
    """Looks the agent and its secrets up on each use, since a worker's config can change under a dispatch.

    Planning found the agent complete. So if this worker lacks part of it, that is a mistake of deployment,
    and the activity is retried until a worker has it again.
    """

    def __init__(
        self,
        catalog: Catalog,
        plan: Plan,
        repository: Repository,
        network_variables: Callable[[], dict[str, str]],
        *,
        isolated: bool,
    ) -> None:
        self._network_variables = network_variables
        self._repository = repository
        self._catalog = catalog
        self._entry = plan.entries.agent
        self._name = plan.agent
        self._unscreened = plan.unscreened
        self._isolated = isolated

    @property
    def agent(self) -> Agent:
        return self.complete(self._entry)

    @property
    def authors(self) -> list[Agent]:
        """The agent, and the others whose work it has taken over before that was pushed."""
        return [self.complete(entry) for entry in (self._entry, *self._unscreened)]

    def complete(self, entry: str) -> Agent:
        """The agent of this entry, provided that the worker has all its variables."""
        _require_entry(self._catalog, entry)
        if problem := self._catalog.missing_variable(entry):
            raise Retry(problem)
        return self._catalog.agents[entry]

    @property
    def harness(self) -> Harness:
        if not isinstance(harness := self.agent.harness, Harness):
            raise self.changed_kind()
        return harness

    def changed_kind(self) -> Retry:
        """The error for an agent that was the built-in loop and is now a CLI, or the other way round."""
        return Retry(f"Agent {self._name} has changed its kind. Change it back, or cancel the dispatch.")

    @property
    def worker_environment(self) -> Mapping[str, str]:
        """The variables that came with the agent. With none, a worker that lacks it can still save the work."""
        return self._catalog.environ(self._entry) if self._entry in self._catalog.agents else {}

    def variable(self, name: str) -> str:
        """The value of one of the worker's variables that the agent names."""
        return self._catalog.environ(self._entry)[name]

    def own_environment(self, agent: Agent) -> dict[str, str]:
        """The `variables` and `env` of the dispatch's agent, or of one that it has as a tool."""
        return {**agent.plain_variables, **{name: self.variable(name) for name in agent.env}}

    @property
    def setup_environment(self) -> dict[str, str]:
        """What `setup` gets: the same as other commands, and the repository's `setup_env`."""
        environment = self.environment
        if problem := self._catalog.missing_setup_variable(self._repository, self._entry):
            raise Retry(problem)
        return environment | self._catalog.setup_variables(self._repository, self._entry)

    @property
    def environment(self) -> dict[str, str]:
        """What commands get: the network's variables, the repository's, the agent's and, on the host, PATH and such."""
        named = {
            **self._network_variables(),
            **self._repository.variables,
            **self.own_environment(self.agent),
        }
        return named if self._isolated else basics(self.worker_environment) | named


def configured_sandbox(catalog: Catalog, plan: Plan) -> Sandbox:
    """The agent's sandbox, for a dispatch whose manifest cannot describe it because it is the user's own class."""
    _require_entry(catalog, plan.entries.agent)
    return catalog.sandbox(plan.entries.agent)


def _require_entry(catalog: Catalog, entry: str) -> None:
    if entry not in catalog.agents:
        raise Retry(f"Agent {entry} is gone from the worker's config. Put it back, or cancel the dispatch.")
