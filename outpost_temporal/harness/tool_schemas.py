"""Fitting tools' schemas to what the vendors accept, and models' arguments to those schemas."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

_COMBINATIONS = ("anyOf", "oneOf", "allOf")


def as_one_object(schema: Mapping[str, Any]) -> Json:
    """The schema with any alternatives at its top merged into it. It allows all that the original does."""
    merged: Json = {"type": "object", "properties": {}} | dict(schema)
    for keyword in _COMBINATIONS:
        if keyword not in merged:
            continue
        parts = [_resolved(part, schema) for part in merged.pop(keyword)]
        choices: dict[str, list[Any]] = {name: [each] for name, each in merged["properties"].items()}
        for name, each in (item for part in parts for item in part.get("properties", {}).items()):
            if each not in choices.setdefault(name, []):
                choices[name].append(each)
        merged["properties"] = {
            name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()
        }
        needs = [set(part.get("required", ())) for part in parts] or [set()]
        needed = set.union(*needs) if keyword == "allOf" else set.intersection(*needs)
        merged["required"] = sorted({*merged.get("required", ()), *needed})
        if keyword != "allOf" and any(each != needed for each in needs):
            ways = "; or ".join(", ".join(sorted(each)) or "none" for each in needs)
            merged["description"] = f"{merged.get('description', '')} Required: {ways}.".strip()
    return merged


def without_foreign_patterns(node: Any) -> Any:
    r"""A schema without the regular expressions that only JavaScript reads, such as `\p{L}`.

    Python cannot check them, and OpenAI refuses them. The MCP server that wrote them checks them itself.
    """
    if isinstance(node, list):
        return [without_foreign_patterns(item) for item in node]
    if not isinstance(node, dict):
        return node
    dropped = ["pattern"] if _is_foreign(node.get("pattern")) else []
    if isinstance(by_pattern := node.get("patternProperties"), dict) and any(map(_is_foreign, by_pattern)):
        dropped += ["patternProperties", "additionalProperties"]
    return {key: without_foreign_patterns(value) for key, value in node.items() if key not in dropped}


def inlined(schema: Json) -> Json:
    """A schema that is not recursive, with its references replaced by what they name. Local servers drop them."""

    def expand(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: expand(value) for key, value in _resolved(node, schema).items() if key != "$defs"}
        return [expand(item) for item in node] if isinstance(node, list) else node

    return dict(expand(schema))


def with_nested_json_decoded(arguments: str, schema: Mapping[str, Any]) -> str:
    """A call's arguments, in which a list or an object that the model sent as a string of JSON is that value."""
    inputs = _decoded(arguments)
    if not isinstance(inputs, dict):
        return arguments
    properties, decoded = as_one_object(schema)["properties"], {}
    for name, value in inputs.items():
        kinds = set(_kinds(properties.get(name), schema))
        if isinstance(value, str) and "string" not in kinds and kinds & {"array", "object"}:
            decoded[name] = _decoded(value)
    decoded = {name: value for name, value in decoded.items() if isinstance(value, list | dict)}
    return json.dumps(inputs | decoded, ensure_ascii=False) if decoded else arguments


def _kinds(node: object, schema: Mapping[str, Any]) -> Iterator[str]:
    """The JSON types that a property names."""
    top = _resolved(node, schema)
    for part in (
        top,
        *(_resolved(each, schema) for keyword in _COMBINATIONS for each in top.get(keyword, ())),
    ):
        kind = part.get("type", ())
        yield from [kind] if isinstance(kind, str) else kind


def _resolved(node: object, schema: Mapping[str, Any]) -> Json:
    """A part of a schema, merged with the definition that it refers to."""
    if not isinstance(node, dict):
        return {}
    if found := re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", str(node.get("$ref"))):
        target = schema.get(found[1], {}).get(found[2])
        if isinstance(target, dict):
            return target | {key: value for key, value in node.items() if key != "$ref"}
    return node


def _decoded(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _is_foreign(pattern: object) -> bool:
    try:
        re.compile(pattern if isinstance(pattern, str) else "")
    except re.error:
        return True
    return False
