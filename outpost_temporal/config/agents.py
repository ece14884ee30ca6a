"""The `[agents.NAME]` tables."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from outpost_temporal.config.references import resolve
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import Limits, ToolExecution
from outpost_temporal.domain.values import Input, Name, Positive, unknown
from outpost_temporal.harness import tools
from outpost_temporal.harness.harness import Harness
from outpost_temporal.harness.model import Effort, Model, Provider
from outpost_temporal.harness.providers import Anthropic, OpenAI, OpenAIResponses
from outpost_temporal.host.agent import Agent
from outpost_temporal.host.pricing import Price
from outpost_temporal.sandbox.host import HostSandbox

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]

_PROVIDERS: dict[str, Callable[..., Provider]] = {
    "anthropic": Anthropic,
    "openai": OpenAI,
    "openai-responses": OpenAIResponses,
}


class LoopTable(Input):
    provider: Literal["anthropic", "openai", "openai-responses"]
    model: Name
    max_output_tokens: Positive | None = None
    reasoning: Effort | None = None
    base_url: Url | None = None
    api_key_env: Variable | Literal[False] | None = None
    client: str | None = None
    instructions: str = ""
    tools: tuple[str, ...] = ("files", "search", "edit", "git")
    limits: Limits | None = None
    tool_execution: ToolExecution | None = None

    sandbox: HostSandbox | None = None
    env: tuple[Variable, ...] = ()
    budget: Budget | None = None
    price: Price | None = None
    requires_approval: StrictBool | None = None

    def build(self, folder: Path) -> Agent:
        harness = Harness(
            self._provider(folder),
            instructions=self.instructions,
            tools=[_tools(name, folder) for name in self.tools],
            limits=self.limits,
            tool_execution=self.tool_execution,
        )
        return Agent(
            harness,
            model=Model(name=self.model, max_output_tokens=self.max_output_tokens, reasoning=self.reasoning),
            sandbox=self.sandbox,
            env=self.env,
            budget=self.budget,
            price=self.price,
            requires_approval=self.requires_approval,
        )

    def _provider(self, folder: Path) -> Provider:
        options = self.model_dump(include={"base_url", "api_key_env"}, exclude_none=True)
        if self.client:
            options["client"] = resolve(self.client, folder)()
        return _PROVIDERS[self.provider](**options)


def _tools(name: str, folder: Path) -> Any:
    if ":" in name:
        return resolve(name, folder)
    if name not in tools.__all__:
        raise OutpostError("configuration", f"tools has an {unknown('set', name, tools.__all__)}")
    return getattr(tools, name)
