"""Reading and checking the file."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import Field
from temporalio.converter import DataConverter

from outpost_temporal.agents.agent import Agent
from outpost_temporal.config.agents import AgentTable
from outpost_temporal.config.references import resolve, resolve_function
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.values import Name
from outpost_temporal.host.observers import Observer
from outpost_temporal.host.settings import Settings
from outpost_temporal.sandbox.builtin import BuiltinSandbox
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.workspace.repository import Repository


class ConfigFile(Settings):
    """The keys of `outpost.toml`."""

    data_converter: str | None = None
    observe: tuple[str, ...] = ()
    repositories: dict[Name, Repository] = Field(default_factory=dict)
    sandbox: BuiltinSandbox = HostSandbox()
    agents: dict[Name, AgentTable] = Field(default_factory=dict)


@dataclass(frozen=True)
class Config:
    """A checked config. None of the user's code has run until a `build_` method is called."""

    folder: Path
    settings: Settings
    repositories: dict[str, Repository]
    sandbox: BuiltinSandbox
    agents: dict[str, AgentTable]
    data_converter: str | None
    observe: tuple[str, ...]

    def with_state_dir(self, override: Path | str | None) -> Self:
        folder = Path(override or self.settings.state_dir).expanduser().resolve()
        return replace(self, settings=self.settings.model_copy(update={"state_dir": folder}))

    def build_agents(self) -> dict[str, Agent]:
        built = {}
        for name, table in self.agents.items():
            try:
                built[name] = table.build(self.folder)
            except OutpostError as error:
                raise OutpostError("configuration", f"Invalid agents.{name}: {error}") from None
        return built

    def build_observers(self) -> list[Observer]:
        return [resolve_function(name, self.folder) for name in self.observe]

    def build_converter(self) -> DataConverter | None:
        if self.data_converter is None:
            return None
        converter = resolve(self.data_converter, self.folder)
        if not isinstance(converter, DataConverter):
            raise OutpostError(
                "configuration", f"data_converter must name a DataConverter, not {type(converter).__name__}."
            )
        return converter


def load_config(path: Path) -> Config:
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        problem = (
            f"{path} cannot be read: {error.strerror}. Correct the path, or run `outpost-temporal init`."
        )
    except UnicodeDecodeError:
        problem = f"{path} is not UTF-8 text. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        problem = f"{path} is not valid TOML: {error}."
    else:
        return parse_config(data, path.resolve().parent, str(path))
    raise OutpostError("configuration", problem)


def parse_config(data: object, folder: Path, what: str = "config") -> Config:
    """Check a config's tables. Relative paths are taken from `folder`."""
    file = parse(ConfigFile, data, what)
    settings = {name: getattr(file, name) for name in Settings.model_fields.keys() & file.model_fields_set}
    return Config(
        folder=folder,
        settings=Settings(**settings | {"state_dir": folder / file.state_dir}),
        repositories={name: repository.relative_to(folder) for name, repository in file.repositories.items()},
        sandbox=file.sandbox,
        agents=file.agents,
        data_converter=file.data_converter,
        observe=file.observe,
    )
