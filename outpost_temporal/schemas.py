"""JSON Schemas that arrive as JSON. No reference in one is ever fetched."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import JsonValue

from outpost_temporal.domain.text import cut


def schema_fault(schema: Mapping[str, JsonValue]) -> str | None:
    """Why it is no schema that values can be checked against."""
    import jsonschema
    from referencing import Registry, Resource, exceptions
    from referencing.jsonschema import DRAFT202012

    def references(resource: Resource[Any]) -> Iterator[str]:
        if isinstance(resource.contents, dict) and "$ref" in resource.contents:
            yield resource.contents["$ref"]
        for part in resource.subresources():
            yield from references(part)

    try:
        _dialect(schema).check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        for reference in references(root):
            Registry[Any]().resolver_with_root(root).lookup(reference)
    except jsonschema.SchemaError as error:
        return f"at {error.json_path}, {cut(error.message, 300)}"
    except exceptions.Unresolvable as error:
        return f"$ref {cut(error.ref, 200)!r} points to nothing inside the schema"
    except RecursionError:
        return "it is nested too deeply"
    return None


def value_fault(schema: Mapping[str, JsonValue], value: JsonValue) -> str | None:
    """The first few ways in which `value` breaks the schema."""
    from referencing import Registry

    errors = _dialect(schema)(schema, registry=Registry()).iter_errors(value)
    try:
        return (
            "; ".join(
                f"at {error.json_path}, {cut(error.message, 300)}"
                for error, _ in zip(errors, range(5), strict=False)
            )
            or None
        )
    except RecursionError:
        return "it is nested too deeply"


def _dialect(schema: Mapping[str, JsonValue]) -> Any:
    import jsonschema

    named = schema if isinstance(schema.get("$schema"), str) else {}
    return jsonschema.validators.validator_for(named, default=jsonschema.Draft202012Validator)
