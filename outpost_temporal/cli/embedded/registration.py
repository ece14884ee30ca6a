"""What a command asks the embedded worker to serve. It holds no secret, so it may be kept on disk."""

import functools
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel, JsonValue

from outpost_temporal.agents.succession import successors
from outpost_temporal.cli.choice import Choice, variables
from outpost_temporal.config import Config, parse_config
from outpost_temporal.config.agents import AgentTable
from outpost_temporal.domain.receiver import Receiver
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.values import Value
from outpost_temporal.sandbox.host import basics


class Registration(Value):
    """A config with at most one repository, and one agent with its fallbacks. A request names them as it does."""

    folder: Path
    tables: dict[str, JsonValue]
    agent: str | None
    repository: str | None
    overrides: dict[str, JsonValue]
    variables: list[str]
    fingerprint: str
    """Recognises the variables' values, so that one terminal's key never pays for another's dispatch."""
    budget: dict[str, JsonValue] | None = added(None)
    """In the copy that is kept for a dispatch: what its request asked for, which a continuation takes over."""

    @classmethod
    def of(cls, config: Config, choice: Choice, environ: Mapping[str, str]) -> Self:
        """Names get a suffix from all that they stand for, so that different entries never share one."""
        names, agents = variables(config, choice), _with_fallbacks(config, choice)
        for table in list(agents.values())[
            1:
        ]:  # A fallback that lacks one is left out of the plan, with a warning.
            needed = table.variables(config.folder, table.sandbox or config.sandbox)
            names += [name for name in dict.fromkeys(needed) if environ.get(name) and name not in names]
        if (notify := config.settings.notify) and agents:
            Receiver(notify, environ).check()
            names += notify.variables
        fingerprint = _fingerprint(names, environ, config.folder)
        tables: dict[str, JsonValue] = config.settings.model_dump(mode="json", exclude_unset=True)
        tables |= {"data_converter": config.data_converter, "sandbox": config.sandbox.model_dump(mode="json")}
        tables["observe"] = list(config.observe)
        agent, repository = choice.agent, choice.repository
        entries: dict[str, JsonValue] = {}

        @functools.cache
        def register(name: str) -> str:
            """Add an agent to `entries` after its fallbacks, whose entries it has to name."""
            keys = _table(agents[name])
            if agents[name].fallback:
                keys["fallback"] = [register(each) for each in agents[name].fallback]
            meaning = (keys, tables["sandbox"], config.folder, fingerprint, basics(environ))
            entries[entry := _unique(name, *meaning, *filter(None, [notify]))] = keys
            return entry

        if agents:
            agent, tables["agents"] = register(agent or ""), entries
        if choice.repository_table:
            keys = _table(choice.repository_table)
            keys.pop("issues", None)  # Only `dev` and `worker` take issues.
            repository = _unique(repository, keys)
            tables["repositories"] = {repository: keys}
        return cls(
            folder=config.folder,
            tables=tables,
            agent=agent,
            repository=repository,
            overrides=dict(choice.overrides),
            variables=names,
            fingerprint=fingerprint,
        )

    def choice(self) -> Choice:
        """What it was made of."""
        config, agent, repository = self.plain_config(), plain_name(self.agent or ""), self.repository or ""
        return Choice(
            agent,
            plain_name(repository),
            config.agents.get(agent),
            config.repositories.get(repository),
            self.overrides,
        )

    @property
    def name(self) -> str:
        return digest(self.model_dump_json())

    def config(self) -> Config:
        return parse_config(self.tables, self.folder)

    def plain_config(self) -> Config:
        """Its config, with the agents under the names that users know."""
        config, agents = self.config(), {}
        for entry, table in config.agents.items():
            fallback = {"fallback": tuple(map(plain_name, table.fallback))} if table.fallback else {}
            agents[plain_name(entry)] = table.model_copy(update=fallback)
        return replace(config, agents=agents)

    def is_met_by(self, environ: Mapping[str, str]) -> bool:
        return _fingerprint(self.variables, environ, self.folder) == self.fingerprint


def _with_fallbacks(config: Config, choice: Choice) -> dict[str, AgentTable]:
    """The chosen agent's table, and then those of all who may take over from it."""
    if choice.agent_table is None:
        return {}
    first = choice.agent or ""
    known = {**config.agents, first: choice.agent_table}
    others = successors(first, {name: table.fallback for name, table in known.items()})
    return {name: known[name] for name in (first, *others)}


def _table(model: BaseModel) -> dict[str, JsonValue]:
    return model.model_dump(mode="json", exclude_unset=True, by_alias=True)


def _unique(name: str | None, *meaning: object) -> str:
    return f"{name}~{digest(repr(meaning))[:8]}"


def plain_name(entry: str) -> str:
    return re.sub("~[0-9a-f]{8}$", "", entry)


def _fingerprint(names: Sequence[str], environ: Mapping[str, str], folder: Path) -> str:
    if not names:
        return ""
    # A slow hash, since a variable may hold a password that could be guessed.
    values = repr([environ.get(name) for name in names]).encode()
    return hashlib.pbkdf2_hmac("sha256", values, bytes(folder), 50_000, dklen=8).hex()
