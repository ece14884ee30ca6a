"""Tools: typed functions that a model may call."""

import asyncio
import inspect
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.errors import PydanticUserError
from pydantic_core import to_json

from outpost_temporal.domain.errors import OutpostError, ToolError
from outpost_temporal.domain.values import Input, Seconds, explain, parse
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.sandbox.access import SandboxAccess

# Apart from the loop's few default threads, which slow tools would take from the store.
_THREADS = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="outpost-tool")


@dataclass(frozen=True)
class ToolContext:
    """What a tool gets in a parameter of this type, which the model does not see."""

    sandbox: SandboxAccess
    dispatch_id: str
    key: str
    """Unique to this call and the same on each attempt: an idempotency key for other services."""
    metadata: Mapping[str, str]
    model: str


class Traits(Input):
    read_only: bool = False
    idempotent: bool = False
    timeout_s: Seconds | None = None
    attaches: bool = False
    """The tool only runs a command, whose process a retry picks up."""


class Tool:
    """A function under `@tool`."""

    def __init__(self, function: Callable[..., object], traits: Traits, name: str | None = None) -> None:
        self.name = name or function.__name__
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise OutpostError(
                "configuration", f"Tool name {self.name!r} must be 1 to 64 letters, digits, _ or -."
            )
        self.traits = traits
        self._function = function
        hints = get_type_hints(function, include_extras=True)
        self._context = [parameter for parameter, hint in hints.items() if hint is ToolContext]
        try:
            self._input = self._input_model(hints)
            schema = self._input.model_json_schema()
        except PydanticUserError as error:
            problem = error.message.splitlines()[0]
            raise OutpostError(
                "configuration", f"Tool {self.name} needs inputs that JSON can hold: {problem}"
            ) from None
        self.spec = ToolSpec(self.name, inspect.getdoc(function) or "", schema)

    def bind(self, arguments: str) -> dict[str, object]:
        """Validate the model's JSON against the schema."""
        try:
            valid = self._input.model_validate_json(arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid input for {self.name}: {explain(error)}") from None
        return {field.removeprefix("in_"): value for field, value in valid}

    async def run(self, inputs: Mapping[str, object], context: ToolContext) -> str:
        """Call it, in a thread unless it is async. What it returns becomes JSON, unless it is text."""
        inputs = {**inputs, **dict.fromkeys(self._context, context)}
        if inspect.iscoroutinefunction(self._function):
            output = await self._function(**inputs)
        else:
            call = partial(self._function, **inputs)
            output = await asyncio.get_running_loop().run_in_executor(_THREADS, copy_context().run, call)
        return output if isinstance(output, str) else to_json(output, fallback=str).decode()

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
                fields[f"in_{name}"] = (
                    hints[name],
                    ... if parameter.default is parameter.empty else parameter.default,
                )
        config = ConfigDict(extra="forbid", alias_generator=lambda field: field.removeprefix("in_"))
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
) -> Callable[[Callable[..., object]], Tool]: ...
def tool(
    function: Callable[..., object] | None = None, /, *, name: str | None = None, **traits: object
) -> Tool | Callable[[Callable[..., object]], Tool]:
    """Make a tool of a typed function, plain or async. Its docstring is what the model reads.

    Neighbouring `read_only` calls run in parallel. When a worker dies in a call, a `read_only` or
    `idempotent` one runs again; of any other, the model is told that the outcome is unknown.
    """
    valid = parse(Traits, traits, "tool options")
    return Tool(function, valid, name) if function else lambda function: Tool(function, valid, name)
