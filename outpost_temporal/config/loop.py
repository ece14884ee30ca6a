"""The keys that shape a built-in loop, an agent's or a subagent's."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, StrictBool, Tag

from outpost_temporal.config.references import call, create, resolve, resolve_function
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Cache, Effort, Model
from outpost_temporal.domain.plan import Limits, ToolExecution
from outpost_temporal.domain.values import ExtraInstructions, Input, Name, Positive, Url, Variable, unknown
from outpost_temporal.harness import tools
from outpost_temporal.harness.context import ContextStrategy, ShortenResults, Summarize
from outpost_temporal.harness.harness import Harness, Instruction, Subagent
from outpost_temporal.harness.hooks import Hooks
from outpost_temporal.harness.mcp import McpServer
from outpost_temporal.harness.model import Provider
from outpost_temporal.harness.permissions import Permissions
from outpost_temporal.harness.providers import Anthropic, OpenAI, OpenAIResponses
from outpost_temporal.harness.routing import Routing
from outpost_temporal.harness.skills import FromRepository, Skill
from outpost_temporal.harness.tool import Tool

_PROVIDERS: dict[str, Callable[..., Provider]] = {
    "anthropic": Anthropic,
    "openai": OpenAI,
    "openai-responses": OpenAIResponses,
}

ProviderName = Literal["anthropic", "openai", "openai-responses"]


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _named(model: object) -> object:
    return {"name": model} if isinstance(model, str) else model


def _shape(value: object) -> str:
    if isinstance(value, str | bool):
        return "<text>"
    return f"<{value.get('kind', 'table') if isinstance(value, dict) else getattr(value, 'kind', 'table')}>"


class ModelKeys(Input):
    model: Name | None = None
    max_output_tokens: Positive | None = None
    reasoning: Effort | None = None
    cache: Cache | None = None
    images: StrictBool | None = None
    extra_instructions: ExtraInstructions = ""
    base_url: Url | None = None
    api_key_env: Variable | Literal[False] | None = None

    def build_model(self) -> Model | None:
        options = self.model_dump(include=Model.model_fields.keys() - {"name"}, exclude_none=True)
        if options and self.model is None:
            raise OutpostError("configuration", f"{next(iter(options))} needs a model. Name one.")
        return Model(name=self.model, **options) if self.model else None


class _InstructionTable(Input):
    repository: str | None = None
    function: str | None = None

    def build(self, folder: Path) -> Instruction:
        if bool(self.repository) == bool(self.function):
            raise OutpostError(
                "configuration", "An instruction is a text, {repository = PATH} or {function = NAME}."
            )
        return (
            FromRepository(self.repository)
            if self.repository
            else resolve_function(self.function or "", folder)
        )


class _SkillTable(Input):
    repository: str | None = None
    name: Name | None = None
    description: str | None = None
    instructions: str | None = None
    tools: tuple[str, ...] = ()

    def build(self, folder: Path) -> Skill | FromRepository:
        if self.repository and self.model_fields_set == {"repository"}:
            return FromRepository(self.repository)
        if self.repository or not (self.name and self.description and self.instructions):
            raise OutpostError(
                "configuration",
                "A skill is a folder, just {repository = PATH}, or has name, description and instructions.",
            )
        found = [_tools(name, folder) for name in self.tools]
        flat = [tool for entry in found for tool in (entry if isinstance(entry, tuple | list) else [entry])]
        return Skill(self.name, self.description, self.instructions, flat)


class _RoutingTable(Input):
    choose: str
    models: dict[Name, Annotated[Model, BeforeValidator(_named, json_schema_input_type=Model | Name)]]
    fallback: str | None = None


_Instruction = Annotated[
    Annotated[str, Tag("<text>")] | Annotated[_InstructionTable, Tag("<table>")], Discriminator(_shape)
]
_Instructions = Annotated[
    tuple[_Instruction, ...],
    BeforeValidator(_listed, json_schema_input_type=tuple[_Instruction, ...] | _Instruction),
]
_References = Annotated[
    tuple[str, ...], BeforeValidator(_listed, json_schema_input_type=tuple[str, ...] | str)
]
_Skill = Annotated[
    Annotated[str, Tag("<text>")] | Annotated[_SkillTable, Tag("<table>")], Discriminator(_shape)
]
_Context = Annotated[
    Annotated[str | Literal[False], Tag("<text>")]
    | Annotated[Summarize, Tag("<summarize>")]
    | Annotated[ShortenResults, Tag("<shorten>")],
    Discriminator(
        _shape,
        custom_error_type="kind",
        custom_error_message='give kind = "summarize" or "shorten", a module:attribute, or false',
    ),
]


class LoopKeys(ModelKeys):
    provider: ProviderName | None = None
    client: str | None = None
    instructions: _Instructions = ()
    tools: tuple[str, ...] = ("files", "search", "edit", "git")
    limits: Limits | None = None
    tool_execution: ToolExecution | None = None
    permissions: Permissions | None = None
    hooks: dict[str, _References] = Field(default_factory=dict)
    context: _Context = Summarize()
    skills: tuple[_Skill, ...] = ()
    mcp_servers: dict[Name, McpServer] = Field(default_factory=dict)
    routing: _RoutingTable | None = None
    subagents: dict[Name, "SubagentTable"] = Field(default_factory=dict)

    def harness(
        self, folder: Path, inherited: Provider | None = None, more_tools: Sequence[Tool] = ()
    ) -> Harness:
        provider = self._provider(folder, inherited)
        subagents = [
            Subagent(name, table.description, table.harness(folder, provider), model=table.build_model())
            for name, table in self.subagents.items()
        ]
        routing = self.routing
        return Harness(
            provider,
            instructions=[
                part if isinstance(part, str) else part.build(folder) for part in self.instructions
            ],
            extra_instructions=self.extra_instructions,
            tools=[*(_tools(name, folder) for name in self.tools), *subagents, *more_tools],
            limits=self.limits,
            tool_execution=self.tool_execution,
            permissions=self.permissions,
            hooks=self._hooks(folder),
            context=self._context(folder),
            skills=[
                folder / Path(skill).expanduser() if isinstance(skill, str) else skill.build(folder)
                for skill in self.skills
            ],
            mcp_servers=self.mcp_servers,
            routing=Routing(resolve(routing.choose, folder), routing.models, routing.fallback)
            if routing
            else None,
        )

    @property
    def key_variable(self) -> str | None:
        if self.provider is None or self.client or self.api_key_env is False:
            return None
        return self.api_key_env or usual_variable(self.provider, "API_KEY")

    @property
    def loop_variables(self) -> list[str]:
        """What the built harness would need of the environment, found without running the user's code."""
        names = [self.key_variable] if self.key_variable else []
        names += [name for server in self.mcp_servers.values() for name in server.variables]
        return names + [name for table in self.subagents.values() for name in table.loop_variables]

    def _provider(self, folder: Path, inherited: Provider | None) -> Provider:
        options = self.model_dump(include={"base_url", "api_key_env"}, exclude_none=True)
        if self.client:
            options["client"] = create(self.client, folder)
        if self.provider:
            return _PROVIDERS[self.provider](**options)
        if options or inherited is None:
            raise OutpostError("configuration", "base_url, api_key_env and client need a provider. Name one.")
        return inherited

    def _hooks(self, folder: Path) -> Hooks:
        points = [point.name for point in fields(Hooks)]
        for point in self.hooks:
            if point not in points:
                raise OutpostError("configuration", f"hooks has an {unknown('key', point, points)}")
        return Hooks(
            **{point: [resolve(name, folder) for name in names] for point, names in self.hooks.items()}
        )

    def _context(self, folder: Path) -> ContextStrategy | None:
        if not isinstance(self.context, str):
            return self.context or None
        found = {"summarize": Summarize, "shorten": ShortenResults}.get(self.context) or resolve(
            self.context, folder
        )
        if isinstance(found, type):
            found = call(found, self.context)
        strategy: ContextStrategy = found
        return strategy


class SubagentTable(LoopKeys):
    """With no provider or model of its own, it uses its parent's."""

    description: str


LoopKeys.model_rebuild()


def usual_variable(provider: str, what: str) -> str:
    return f"{provider.partition('-')[0].upper()}_{what}"


def _tools(name: str, folder: Path) -> Any:
    if ":" in name:
        return resolve(name, folder)
    if name not in tools.__all__:
        raise OutpostError("configuration", f"tools has an {unknown('set', name, tools.__all__)}")
    return getattr(tools, name)
