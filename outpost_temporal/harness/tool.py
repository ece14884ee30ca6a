"""Tools: what a model may call."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.errors import PydanticUserError
from pydantic_core import to_json

from outpost_temporal.domain.errors import OutpostError, ToolError
from outpost_temporal.domain.messages import Image
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.plan_steps import PlanStep
from outpost_temporal.domain.values import Input, Seconds, explain, unknown
from outpost_temporal.harness.callbacks import invoke
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.sandbox.access import SandboxAccess


@dataclass(frozen=True)
class ToolContext:
    """What a tool gets in a parameter of this type, which the model does not see. Hooks get it too."""

    sandbox: SandboxAccess
    dispatch_id: str
    key: str
    """Unique to this call and the same on each attempt: an idempotency key for other services."""
    metadata: Mapping[str, str]
    model: str
    permits: Callable[[str], bool] = field(default=lambda path: True, repr=False)
    """Whether the permissions would let this tool have a path, for a tool that finds paths by itself."""
    sees_images: bool = False
    """Whether the model takes images."""


class RichResult(str):
    """A result's text, with what else the call has made: images for the model, or a plan or a diff for people."""

    images: tuple[Image, ...] = ()
    plan: tuple[PlanStep, ...] | None = None
    diff: str = ""


class OutOfTime(Exception):
    """A built-in tool's command has used up the call's time. The text is its output so far."""


class Traits(Input):
    read_only: bool = False
    idempotent: bool = False
    timeout_s: Seconds | None = None
    paths: tuple[str, ...] = ()
    command: str | None = None
    attaches: bool = False
    """The tool only runs a command, whose process a retry picks up."""


class Tool(ABC):
    def __init__(self, spec: ToolSpec, traits: Traits) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", spec.name):
            raise OutpostError(
                "configuration", f"Tool name {spec.name!r} must be 1 to 64 letters, digits, _ or -."
            )
        self.name = spec.name
        self.spec = spec
        self.traits = traits

    @abstractmethod
    def bind(self, arguments: str) -> dict[str, Any]:
        """Validate the model's JSON against the schema, or raise `ToolError`."""

    @abstractmethod
    async def run(self, inputs: Mapping[str, Any], context: ToolContext) -> str: ...

    def paths(self, inputs: Mapping[str, Any]) -> list[str]:
        """The paths of a call, for the permissions."""
        values = [inputs[name] for name in self.traits.paths if inputs.get(name) is not None]
        return [
            str(path) for value in values for path in (value if isinstance(value, list | tuple) else [value])
        ]

    def command(self, inputs: Mapping[str, Any]) -> str | None:
        """The shell command of a call, for the permissions."""
        return str(inputs[self.traits.command]) if self.traits.command else None

    def needs_permission(self, inputs: Mapping[str, Any], context: ToolContext) -> bool:
        """False for a call that only follows up on one which the permissions have allowed."""
        return True


class FunctionTool(Tool):
    def __init__(self, function: Callable[..., object], traits: Traits, name: str | None = None) -> None:
        self.name, self._function = name or function.__name__, function
        hints = get_type_hints(function, include_extras=True)
        self._context = [parameter for parameter, hint in hints.items() if hint is ToolContext]
        for parameter in (*traits.paths, *filter(None, [traits.command])):
            if parameter not in hints:
                raise OutpostError(
                    "configuration", f"Tool {self.name} has an {unknown('parameter', parameter, hints)}"
                )
        try:
            self._input = self._input_model(hints)
            schema = self._schema_of(self._input)
        except PydanticUserError as error:
            problem = error.message.splitlines()[0]
            raise OutpostError(
                "configuration", f"Tool {self.name} needs inputs that JSON can hold: {problem}"
            ) from None
        super().__init__(ToolSpec(self.name, inspect.getdoc(function) or "", schema), traits)

    def bind(self, arguments: str) -> dict[str, Any]:
        try:
            valid = self._input.model_validate_json(arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid input for {self.name}: {explain(error)}") from None
        return {name.removeprefix("in_"): value for name, value in valid}

    async def run(self, inputs: Mapping[str, Any], context: ToolContext) -> str:
        output = await invoke(self._function, **inputs, **dict.fromkeys(self._context, context))
        return output if isinstance(output, str) else to_json(output, fallback=str).decode()

    def _schema_of(self, model: type[BaseModel]) -> dict[str, Any]:
        return model.model_json_schema()

    def _input_model(self, hints: Mapping[str, Any]) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            if name not in hints or parameter.kind not in (
                parameter.POSITIONAL_OR_KEYWORD,
                parameter.KEYWORD_ONLY,
            ):
                raise OutpostError(
                    "configuration", f"Tool {self.name}: make {name} a named parameter with a type."
                )
            if name not in self._context:
                # The prefix keeps a parameter such as `schema` or `copy` clear of pydantic's own names.
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"in_{name}"] = (hints[name], default)
        config = ConfigDict(extra="forbid", alias_generator=lambda name: name.removeprefix("in_"))
        return create_model(self.name, __config__=config, **fields)


@overload
def tool(function: Callable[..., object], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    timeout_s: float | None = None,
    paths: Sequence[str] = (),
    command: str | None = None,
) -> Callable[[Callable[..., object]], Tool]: ...
def tool(
    function: Callable[..., object] | None = None, /, *, name: str | None = None, **traits: object
) -> Tool | Callable[[Callable[..., object]], Tool]:
    """Make a tool of a typed function, plain or async. The model reads its docstring, and its result as text or JSON.

    Neighbouring `read_only` calls run in parallel. When a worker dies in a call, a `read_only` or
    `idempotent` one runs again; of any other, the model is told that the outcome is unknown.
    `paths` and `command` name the parameters that permission rules of those kinds apply to.
    """
    valid = parse(Traits, traits, "tool options")
    return (
        FunctionTool(function, valid, name)
        if function
        else lambda function: FunctionTool(function, valid, name)
    )
