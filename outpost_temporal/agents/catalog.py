"""The agents and repositories that requests may name."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.succession import check_fallbacks, successors
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.receiver import Notify, Receiver
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.values import unknown
from outpost_temporal.network import Proxies
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.sandbox.protocol import Sandbox
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Source

_AT_ORIGIN = "@origin"


class UnknownEntry(OutpostError):
    """This worker has no agent or repository of that name. Another worker may."""


class Catalog:
    """A worker's agents and repositories by name, with the secrets that they need."""

    def __init__(self) -> None:
        self.agents: dict[str, Agent] = {}
        self.repositories: dict[str, Repository] = {}
        self._origins: dict[str, Repository] = {}
        """The remotes of those with a `path` and a token. Pull requests work on these, under names of their own."""
        self._sandboxes: dict[str, Sandbox] = {}
        self._variables: dict[str, list[str]] = {}
        self._credentials: dict[str, list[str]] = {}
        self._own_secrets: dict[str, str] = {}
        """The repositories' tokens and `setup_env`, as far as they come from this process's own variables."""
        self._environs: dict[str, Mapping[str, str]] = {}
        self._receivers: dict[str, Receiver | None] = {}
        self._own_receiver: Receiver | None = None
        self._masker = Masker()

    def add(
        self,
        agents: Mapping[str, Agent],
        repositories: Mapping[str, Repository],
        sandbox: Sandbox | None = None,
        environ: Mapping[str, str] = os.environ,
        notify: Notify | None = None,
    ) -> None:
        """Register or replace entries. These agents, and their webhook, take their variables from `environ`."""
        sandboxes = {name: agent.sandbox or sandbox or HostSandbox() for name, agent in agents.items()}
        check_fallbacks({name: agent.fallback for name, agent in agents.items()}, sandboxes)
        receiver = Receiver(notify, environ) if notify else None
        self._receivers |= dict.fromkeys(agents, receiver)
        if environ is os.environ:
            self._own_receiver = receiver
        for name, agent in agents.items():
            chosen = sandboxes[name]
            self._variables[name] = agent.variables(chosen)
            self._credentials[name] = agent.credentials(chosen)
            self._sandboxes[name] = chosen
            self._environs[name] = environ
            self.agents[name] = agent
        for name, repository in repositories.items():
            if ("*" in name) != ("{name}" in (repository.url or "")) or name.count("*") > 1:
                raise OutpostError(
                    "configuration", f"Repository {name}: a pattern has one *, and {{name}} in its url."
                )
            names = filter(None, (repository.token_env, *repository.setup_env))
            secrets = {each: environ[each] for each in names if environ.get(each)}
            self._masker.learn(secrets.items())
            if environ is os.environ:
                self._own_secrets |= secrets
            if repository.path and repository.token_env and (origin := repository.at_origin()):
                self._origins[name + _AT_ORIGIN] = origin
        self.repositories.update(repositories)
        for name, repository in repositories.items():
            if repository.issues:
                self._check_intake(name, repository.issues.agent)
        self.masker()  # Running dispatches hold it, and a key may reach the worker after they do.

    def _check_intake(self, repository: str, agent: str | None) -> None:
        try:
            problem = self.missing_token(self.on_forge(repository)[1], self.agent(agent)[0])
        except OutpostError as error:
            problem = error.message
        if problem:
            raise OutpostError("configuration", f"Repository {repository} cannot take issues. {problem}")

    def agent(self, name: str | None) -> tuple[str, Agent]:
        name = _choose("agent", name, self.agents)
        return name, self.agents[name]

    def successors(self, agent: str) -> list[str]:
        """The entries that may take over from this one, in order."""
        return successors(agent, {name: each.fallback for name, each in self.agents.items()})

    def repository(self, name: str | None) -> tuple[str, Repository]:
        if name and name not in self.repositories:
            if name in self._origins:
                return name, self._origins[name]
            for pattern, repository in self.repositories.items():
                if matched := repository.named(pattern, name):
                    return name, matched
        name = _choose("repository", name, self.repositories)
        if "*" in name:
            raise OutpostError("configuration", f"{name} is a pattern. Name one of its repositories.")
        return name, self.repositories[name]

    def on_forge(self, name: str | None) -> tuple[str, Repository]:
        """Like `repository`, but one with a `path` is taken at its origin. Raises unless it has a URL and a token."""
        name, repository = self.repository(name)
        if not repository.token_env:
            problem = "has no token for its forge. Name the variable that holds one in its token_env."
        elif repository.url:
            return name, repository
        elif name + _AT_ORIGIN in self._origins:
            return self.repository(name + _AT_ORIGIN)
        else:
            problem = "has no remote `origin` with a URL. Add one, and restart the worker."
        raise OutpostError("configuration", f"Repository {self.known_as(name)} {problem}")

    def known_as(self, entry: str) -> str:
        """The name that users and policies have for an entry."""
        return entry if entry in self.repositories else entry.removesuffix(_AT_ORIGIN)

    def source(self, repository: Repository, mirrors: Path, agent: str | None = None) -> Source:
        if repository.url is None:
            return Source(repository.path or Path())
        token = self._secret(repository.token_env or "", agent).strip()
        return Mirror(mirrors / f"{digest(repository.url)}.git", repository.url, token or None)

    def missing_token(self, repository: Repository, agent: str | None = None) -> str | None:
        """A message about the first secret that the repository needs and the worker lacks."""
        if repository.token_env and not self._secret(repository.token_env, agent).strip():
            return f"The worker lacks {repository.token_env}, the repository's token. Set it, and restart."
        return self.missing_setup_variable(repository, agent)

    def missing_setup_variable(self, repository: Repository, agent: str | None = None) -> str | None:
        for name in repository.setup_env:
            if not self._secret(name, agent):
                return (
                    f"The worker lacks {name}, which the repository's setup_env names. Set it, and restart."
                )
        return None

    def setup_variables(self, repository: Repository, agent: str) -> dict[str, str]:
        return {name: self._secret(name, agent) for name in repository.setup_env}

    def _secret(self, name: str, agent: str | None) -> str:
        """One of a repository's. It comes with the dispatch's agent, so each terminal's dispatch gets its own."""
        value = self._environs.get(agent or "", {}).get(name) or self._own_secrets.get(name, "")
        self._masker.learn([(name, value)])
        return value

    def sandbox(self, agent: str) -> Sandbox:
        return self._sandboxes[self.agent(agent)[0]]

    def environ(self, agent: str) -> Mapping[str, str]:
        return self._environs[self.agent(agent)[0]]

    def receiver(self, agent: str | None = None) -> Receiver | None:
        """The webhook for an agent's dispatches. For no agent, or an unknown one, it is the worker's own."""
        return self._receivers.get(agent or "", self._own_receiver)

    def requires_approval(self, name: str) -> bool:
        chosen = self.agents[name].policy.requires_approval
        return self.commands_host(name) if chosen is None else chosen

    def commands_host(self, name: str) -> bool:
        """Whether the agent can run what it likes on the worker's machine."""
        return self.agents[name].runs_commands and not self.sandbox(name).isolated

    def host_access(self, name: str) -> str | None:
        """How the agent can run commands on the worker's machine, if it can."""
        if self.commands_host(name):
            return "can run commands on this machine"
        checked = [entry for entry, repository in self.repositories.items() if repository.check]
        if checked and self.agents[name].edits_files and not self.sandbox(name).isolated:
            return f"can run commands on this machine, by editing what the check of {checked[0]} runs"
        return None

    def variables(self, agent: str) -> list[str]:
        return self._variables[self.agent(agent)[0]]

    def missing_variable(self, agent: str) -> str | None:
        """A message about the first variable that the agent needs and the worker lacks."""
        for name in self.variables(agent):
            if not self.environ(agent).get(name):
                who = self.known_as(agent)
                return f"Agent {who} needs {name}, which the worker lacks. Set it, and restart the worker."
        return None

    def masker(self) -> Masker:
        """For every agent's secrets: on the host, one agent can come upon another's."""
        for name, agent in self.agents.items():
            for variable in self.variables(name):
                value = self._environs[name].get(variable, "")
                self._masker.learn([(variable, value)], credentials=variable in self._credentials[name])
            self._masker.learn(("proxy_password", it) for it in Proxies.of(self._environs[name]).passwords)
            self._masker.exempt(value for each in agent.family for value in each.plain_variables.values())
        for receiver in filter(None, {self._own_receiver, *self._receivers.values()}):
            self._masker.learn(receiver.secrets)
        self._masker.exempt(value for each in self.repositories.values() for value in each.variables.values())
        return self._masker


def _choose(what: str, name: str | None, known: Collection[str]) -> str:
    if name is None and len(known) == 1:
        return next(iter(known))
    if name is None:
        choices = ", ".join(sorted(known)) or "none is configured"
        raise OutpostError(
            "configuration", f"The request names no {what}. Give one of the worker's: {choices}."
        )
    if name not in known:
        raise UnknownEntry("configuration", f"The request names an {unknown(what, name, known)}")
    return name
