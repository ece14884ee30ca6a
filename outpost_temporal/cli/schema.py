"""`schema`: JSON Schemas of the wire contract and of `outpost.toml`, made from the classes that read them."""

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from outpost_temporal.config.file import ConfigFile
from outpost_temporal.domain.events import KINDS, Event
from outpost_temporal.domain.recorded import OR_LATER
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.result import Result, Status
from outpost_temporal.domain.values import Input
from outpost_temporal.workspace.repository import Repository


class _Plain(GenerateJsonSchema):
    """Keeps to the keywords and formats that every validator knows."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name.removesuffix("[object]"))

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        table = super().model_schema(schema)
        table["title"] = schema["cls"].__name__.removesuffix("[object]")
        for field in table["properties"].values():
            if field.get("format") == "path":
                del field["format"]
        return table

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        """Pydantic's `oneOf` would refuse a value that fits two choices, such as an empty table."""
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}


class _Written(_Plain):
    """For what people write, in which an unknown key is a mistake."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        table = super().model_schema(schema)
        if issubclass(schema["cls"], Input):
            table["additionalProperties"] = False
        if "const" in table["properties"].get("kind", {}):  # Its default is only for Python's constructor.
            table["required"] = ["kind", *table.get("required", ())]
        if schema["cls"] is Repository:
            table["oneOf"] = [{"required": ["path"]}, {"required": ["url"]}]
            return {"anyOf": [{"type": "string", "description": "Its path or its URL."}, table]}
        return table

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        table = super().dict_schema(schema)
        if "patternProperties" in table:
            table["additionalProperties"] = False
        return table


class _Toml(_Written):
    """TOML has no null."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        field = super().default_schema(schema)
        if field.get("default") is None or isinstance(
            field["default"], dict
        ):  # A table's keys have their own.
            field.pop("default", None)
        return field


class _Read(_Plain):
    """For what Outpost writes, to which a later release may add keys and words."""

    def function_wrap_schema(self, schema: core_schema.WrapValidatorFunctionSchema) -> JsonSchemaValue:
        known = super().function_wrap_schema(schema)
        if schema["function"]["function"] is OR_LATER.func:
            return {"anyOf": [known, {"type": "string", "description": "A later release's."}]}
        return known


class _Whole(_Read):
    """For a status or a result, which has every key but those that were `added` and have their defaults."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return field.get("serialization_exclude_if") is None


class _Terse(_Read):
    """For events, which may leave out any key that has its default, except for `kind` and `cursor`."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        table = super().model_schema(schema)
        if "cursor" in table["properties"]:
            table["required"] = list(dict.fromkeys(["kind", "cursor", *table.get("required", ())]))
        return table


_SCHEMAS: dict[str, tuple[Any, type[GenerateJsonSchema]]] = {
    "request": (Request, _Written),
    "status": (Status, _Whole),
    "result": (Result[object], _Whole),
    "event": (Event, _Terse),
    "config": (ConfigFile, _Toml),
}
_LATER_EVENT = {
    "title": "LaterEvent",
    "description": "A kind from a later release. Pass over it.",
    "type": "object",
    "properties": {"kind": {"type": "string", "not": {"enum": sorted(KINDS)}}, "cursor": {"type": "integer"}},
    "required": ["kind", "cursor"],
}


def json_schema(name: str) -> JsonSchemaValue:
    shape, generator = _SCHEMAS[name]
    schema = TypeAdapter(shape).json_schema(schema_generator=generator)
    if name == "event":
        schema["anyOf"].append(_LATER_EVENT)
    return {"$schema": generator.schema_dialect, **schema, "title": name.capitalize()}


def print_schema(name: str) -> None:
    print(json.dumps(json_schema(name), indent=2))
