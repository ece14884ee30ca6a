"""What a command asks the embedded worker to serve. It holds no secret, so it may be kept on disk."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, JsonValue

from outpost_temporal.cli.choice import Choice, variables
from outpost_temporal.config import Config, parse_config
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.values import Value
from outpost_temporal.sandbox.host import basics


class Registration(Value):
    """A config with at most one agent and one repository, and the names that a request gives for them."""

    folder: Path
    tables: dict[str, JsonValue]
    agent: str | None
    repository: str | None
    overrides: dict[str, JsonValue]
    variables: list[str]
    fingerprint: str
    """Recognises the variables' values, so that one terminal's key never pays for another's dispatch."""

    @classmethod
    def of(cls, config: Config, choice: Choice, environ: Mapping[str, str]) -> Self:
        """Names get a suffix from all that they stand for, so that different entries never share one."""
        names = variables(config, choice)
        fingerprint = _fingerprint(names, environ, config.folder)
        tables: dict[str, JsonValue] = config.settings.model_dump(mode="json")
        tables |= {"data_converter": config.data_converter, "sandbox": config.sandbox.model_dump(mode="json")}
        tables["observe"] = list(config.observe)
        agent, repository = choice.agent, choice.repository
        if choice.agent_table:
            table = _table(choice.agent_table)
            agent = _unique(agent, table, tables["sandbox"], config.folder, fingerprint, basics(environ))
            tables["agents"] = {agent: table}
        if choice.repository_table:
            table = _table(choice.repository_table)
            repository = _unique(repository, table)
            tables["repositories"] = {repository: table}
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
        config, agent, repository = self.config(), self.agent or "", self.repository or ""
        return Choice(
            plain_name(agent),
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

    def is_met_by(self, environ: Mapping[str, str]) -> bool:
        return _fingerprint(self.variables, environ, self.folder) == self.fingerprint


def _table(model: BaseModel) -> JsonValue:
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
