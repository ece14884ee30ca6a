"""The `[agents.NAME]` tables."""

import copy
import inspect
from pathlib import Path
from typing import Annotated

from pydantic import Discriminator, Field, StrictBool, Tag

from outpost_temporal.adapters.builtin import BUILTIN
from outpost_temporal.adapters.contract import Adapter, Auth, Options, Wait
from outpost_temporal.adapters.credentials import credentials
from outpost_temporal.agents.agent import Agent, Fallbacks
from outpost_temporal.agents.cli_tool import CliTool, CliToolOptions
from outpost_temporal.agents.pricing import Price
from outpost_temporal.config.loop import LoopKeys, ModelKeys, ProviderName
from outpost_temporal.config.references import call, resolve
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.policy import Policy
from outpost_temporal.domain.values import Count, Name, Variable, unknown
from outpost_temporal.harness.harness import Harness
from outpost_temporal.harness.permissions import Permissions
from outpost_temporal.sandbox.builtin import BuiltinSandbox
from outpost_temporal.sandbox.protocol import Sandbox


def _price_shape(price: object) -> str:
    by_model = isinstance(price, dict) and all(isinstance(value, dict | Price) for value in price.values())
    return "<by model>" if by_model else "<one>"


_Prices = Annotated[
    Annotated[Price, Tag("<one>")] | Annotated[dict[str, Price], Tag("<by model>")],
    Discriminator(_price_shape),
]


class _Table(ModelKeys, Policy, Fallbacks):
    """The keys of any agent."""

    sandbox: BuiltinSandbox | None = None
    env: tuple[Variable, ...] = ()
    plain_variables: dict[Variable, str] = Field(default_factory=dict, alias="variables")
    budget: Budget | None = None
    price: _Prices | None = None
    evaluators: tuple[str, ...] = ()

    def _agent(self, harness: Harness | Adapter, folder: Path) -> Agent:
        return Agent(
            harness,
            model=self.build_model(),
            sandbox=self.sandbox,
            env=self.env,
            variables=self.plain_variables,
            budget=self.budget,
            price=self.price,
            evaluators=[resolve(name, folder) for name in self.evaluators],
            fallback=self.fallback,
            fallback_on=self.fallback_on,
            **self.model_dump(include=set(Policy.model_fields)),
        )


class CliTable(_Table):
    cli: str
    binary: str | None = None
    args: tuple[str, ...] | None = None
    auth: Auth | None = None
    max_output_bytes: Count | None = None
    background_wait_s: Wait | None = None
    gateway: StrictBool | None = None
    permissions: Permissions | None = None
    questions: StrictBool | None = None
    ask_wait_s: Wait | None = None
    bootstrap: StrictBool | None = None

    def build(self, folder: Path) -> Agent:
        return self._agent(self._adapter(folder), folder)

    @property
    def label(self) -> str:
        return f"{self.cli} ({self.model})" if self.model else self.cli

    def variables(self, folder: Path, sandbox: Sandbox) -> list[str]:
        key = credentials(self._adapter(folder), isolated=sandbox.isolated).variable
        return [*([key] if key else []), *self.env]

    def payer(self, folder: Path, sandbox: Sandbox) -> str:
        signed_in = credentials(self._adapter(folder), isolated=sandbox.isolated)
        if signed_in.auth == "login":
            return "paid for by your own login to it"
        return f"paid for by {signed_in.variable}" if signed_in.variable else "with no key"

    def _adapter(self, folder: Path) -> Adapter:
        if ":" not in self.cli and self.cli not in BUILTIN:
            raise OutpostError(
                "configuration", f"{unknown('cli', self.cli, BUILTIN)} Your own is module:attribute."
            )
        found = BUILTIN.get(self.cli) or resolve(self.cli, folder)
        if isinstance(found, type) and issubclass(found, Adapter) and not inspect.isabstract(found):
            found = call(found, self.cli)
        if not isinstance(found, Adapter):
            raise OutpostError(
                "configuration", f"{self.cli} must be an Adapter, with `request` and `events`."
            )
        given = self.model_fields_set & Options.model_fields.keys()
        options = {name: value for name in given if (value := getattr(self, name)) is not None}
        if self.binary and "/" in self.binary:
            options["binary"] = str(folder / Path(self.binary).expanduser())
        adapter = copy.copy(found)
        adapter.options = found.options.model_copy(update=options)
        return adapter


class CliToolTable(CliTable, CliToolOptions):
    def tool(self, name: str, folder: Path) -> CliTool:
        return CliTool(name, self.build(folder), **self.model_dump(include=set(CliToolOptions.model_fields)))


class LoopTable(_Table, LoopKeys):
    provider: ProviderName
    model: Name
    cli_tools: dict[Name, CliToolTable] = Field(default_factory=dict)

    def build(self, folder: Path) -> Agent:
        cli_tools = [table.tool(name, folder) for name, table in self.cli_tools.items()]
        return self._agent(self.harness(folder, more_tools=cli_tools), folder)

    @property
    def label(self) -> str:
        return self.model

    def variables(self, folder: Path, sandbox: Sandbox) -> list[str]:
        of_tools = [name for table in self.cli_tools.values() for name in table.variables(folder, sandbox)]
        return [*self.loop_variables, *of_tools, *self.env]

    def payer(self, folder: Path, sandbox: Sandbox) -> str:
        key = self.key_variable
        return f"paid for by {key}" if key else "through its own client" if self.client else "with no key"


def _kind(table: object) -> str:
    return (
        "<cli>" if isinstance(table, CliTable) or (isinstance(table, dict) and "cli" in table) else "<loop>"
    )


AgentTable = Annotated[
    Annotated[LoopTable, Tag("<loop>")] | Annotated[CliTable, Tag("<cli>")], Discriminator(_kind)
]
