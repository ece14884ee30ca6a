"""The `[agents.NAME]` tables."""

import copy
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Discriminator, StrictBool, Tag

from outpost_temporal.adapters import ClaudeCode, Codex
from outpost_temporal.adapters.contract import Adapter, Auth, Options
from outpost_temporal.adapters.credentials import credentials
from outpost_temporal.config.references import resolve
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Effort, Model
from outpost_temporal.domain.plan import Limits, ToolExecution
from outpost_temporal.domain.values import Count, Input, Name, Positive, Url, Variable, unknown
from outpost_temporal.harness import tools
from outpost_temporal.harness.harness import Harness
from outpost_temporal.harness.model import Provider
from outpost_temporal.harness.providers import Anthropic, OpenAI, OpenAIResponses
from outpost_temporal.host.agent import Agent
from outpost_temporal.host.pricing import Price
from outpost_temporal.sandbox.builtin import BuiltinSandbox
from outpost_temporal.sandbox.protocol import Sandbox

_PROVIDERS: dict[str, Callable[..., Provider]] = {
    "anthropic": Anthropic,
    "openai": OpenAI,
    "openai-responses": OpenAIResponses,
}
_CLIS = {"claude": ClaudeCode, "codex": Codex}


class _Table(Input):
    """The keys of any agent."""

    model: Name | None = None
    max_output_tokens: Positive | None = None
    reasoning: Effort | None = None
    base_url: Url | None = None
    api_key_env: Variable | Literal[False] | None = None
    sandbox: BuiltinSandbox | None = None
    env: tuple[Variable, ...] = ()
    budget: Budget | None = None
    price: Price | None = None
    requires_approval: StrictBool | None = None

    def _agent(self, harness: Harness | Adapter) -> Agent:
        options = self.model_dump(include={"max_output_tokens", "reasoning"}, exclude_none=True)
        if options and self.model is None:
            raise OutpostError("configuration", f"{next(iter(options))} needs a model. Name one.")
        return Agent(
            harness,
            model=self.model and Model(name=self.model, **options),
            sandbox=self.sandbox,
            env=self.env,
            budget=self.budget,
            price=self.price,
            requires_approval=self.requires_approval,
        )


class LoopTable(_Table):
    provider: Literal["anthropic", "openai", "openai-responses"]
    model: Name
    client: str | None = None
    instructions: str = ""
    tools: tuple[str, ...] = ("files", "search", "edit", "git")
    limits: Limits | None = None
    tool_execution: ToolExecution | None = None

    def build(self, folder: Path) -> Agent:
        harness = Harness(
            self._provider(folder),
            instructions=self.instructions,
            tools=[_tools(name, folder) for name in self.tools],
            limits=self.limits,
            tool_execution=self.tool_execution,
        )
        return self._agent(harness)

    @property
    def label(self) -> str:
        return self.model

    def key_variable(self, folder: Path, sandbox: Sandbox) -> str | None:
        if self.client or self.api_key_env is False:
            return None
        return self.api_key_env or usual_variable(self.provider, "API_KEY")

    def payer(self, folder: Path, sandbox: Sandbox) -> str:
        key = self.key_variable(folder, sandbox)
        return f"paid for by {key}" if key else "through its own client" if self.client else "with no key"

    def _provider(self, folder: Path) -> Provider:
        options = self.model_dump(include={"base_url", "api_key_env"}, exclude_none=True)
        if self.client:
            options["client"] = resolve(self.client, folder)()
        return _PROVIDERS[self.provider](**options)


class CliTable(_Table):
    cli: str
    binary: str | None = None
    args: tuple[str, ...] | None = None
    auth: Auth | None = None
    max_output_bytes: Count | None = None

    def build(self, folder: Path) -> Agent:
        return self._agent(self._adapter(folder))

    @property
    def label(self) -> str:
        return f"{self.cli} ({self.model})" if self.model else self.cli

    def key_variable(self, folder: Path, sandbox: Sandbox) -> str | None:
        return credentials(self._adapter(folder), isolated=sandbox.isolated).variable

    def payer(self, folder: Path, sandbox: Sandbox) -> str:
        signed_in = credentials(self._adapter(folder), isolated=sandbox.isolated)
        if signed_in.auth == "login":
            return "paid for by your own login to it"
        return f"paid for by {signed_in.variable}" if signed_in.variable else "with no key"

    def _adapter(self, folder: Path) -> Adapter:
        if ":" not in self.cli and self.cli not in _CLIS:
            raise OutpostError(
                "configuration", f"{unknown('cli', self.cli, _CLIS)} Your own is module:attribute."
            )
        found = _CLIS.get(self.cli) or resolve(self.cli, folder)
        if isinstance(found, type) and issubclass(found, Adapter) and not inspect.isabstract(found):
            found = found()
        if not isinstance(found, Adapter):
            raise OutpostError(
                "configuration", f"{self.cli} must be an Adapter, with `request` and `events`."
            )
        options = self.model_dump(include=set(Options.model_fields), exclude_none=True)
        if self.binary and "/" in self.binary:
            options["binary"] = str(folder / Path(self.binary).expanduser())
        adapter = copy.copy(found)
        adapter.options = found.options.model_copy(update=options)
        return adapter


def _kind(table: object) -> str:
    return (
        "<cli>" if isinstance(table, CliTable) or (isinstance(table, dict) and "cli" in table) else "<loop>"
    )


AgentTable = Annotated[
    Annotated[LoopTable, Tag("<loop>")] | Annotated[CliTable, Tag("<cli>")], Discriminator(_kind)
]


def usual_variable(provider: str, what: str) -> str:
    return f"{provider.partition('-')[0].upper()}_{what}"


def _tools(name: str, folder: Path) -> Any:
    if ":" in name:
        return resolve(name, folder)
    if name not in tools.__all__:
        raise OutpostError("configuration", f"tools has an {unknown('set', name, tools.__all__)}")
    return getattr(tools, name)
