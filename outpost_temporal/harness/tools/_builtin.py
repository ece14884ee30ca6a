"""What the built-in tools have in common."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.harness.tool import FunctionTool, OutOfTime, Traits
from outpost_temporal.harness.tool_schemas import inlined
from outpost_temporal.sandbox.output import Completed

PAGE = 80_000
"""The most characters that a tool with pages returns at once. It is under the limit for any result."""


class BuiltinTool(FunctionTool):
    """Its schema is as plain as can be: each request pays for it, and small models follow it better."""

    def __init__(self, function: Callable[..., object], traits: Traits) -> None:
        super().__init__(function, traits, function.__name__.removeprefix("_"))

    def _schema_of(self, model: type[BaseModel]) -> dict[str, Any]:
        return inlined(model.model_json_schema(schema_generator=_PlainSchema))


class _PlainSchema(GenerateJsonSchema):
    """No titles, and no null beside an optional parameter's type."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return {key: value for key, value in super().model_schema(schema).items() if key != "title"}

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return {key: value for key, value in super().default_schema(schema).items() if value is not None}


def stdout_of(done: Completed) -> str:
    """What a tool's own command printed. Raises `ToolError` if it failed."""
    if done.stopped == "deadline":
        raise OutOfTime(done.output)
    if done.exit_code or done.stopped:
        raise ToolError(f"{done.output}\n{ending(done.exit_code, done.stopped)}".lstrip("\n"))
    return done.stdout


def ending(exit_code: int, stopped: str | None) -> str:
    """How a command ended, in words for the model."""
    if stopped is None:
        return f"Exit status {exit_code}."
    if stopped == "output":
        return "The command was stopped for printing over 256 MiB."
    return "The command was interrupted, and its outcome is unknown. Check before you run it again."
