"""JSON Schemas that arrive as JSON. No reference in one is ever fetched."""

import json
import re
import resource
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import JsonValue

from outpost_temporal.domain.text import cut

MAX_CPU_S = 3
_COSTLY = re.compile(r'"(pattern|patternProperties|uniqueItems|unevaluated\w+|\$\w*[rR]ef)":')
"""With these keywords, the time that a check takes can explode."""


def schema_fault(schema: Mapping[str, JsonValue]) -> str | None:
    """Why it is no schema that values can be checked against."""
    import jsonschema
    from referencing import Registry, Resource, exceptions
    from referencing.jsonschema import DRAFT202012

    def references(node: Resource[Any]) -> Iterator[str]:
        if isinstance(node.contents, dict) and "$ref" in node.contents:
            yield node.contents["$ref"]
        for part in node.subresources():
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
    """The first few ways in which `value` breaks the schema. It blocks, so call it in a thread.

    Python's regular expressions hold up every thread, and cannot be interrupted. So a costly check gets a process.
    """
    if not _COSTLY.search(json.dumps(schema)):
        return _value_fault(schema, value)
    start = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as it; it._check_input()"
    done = subprocess.run(
        [sys.executable, "-I", "-c", start, *sys.path],
        input=json.dumps([schema, value]).encode(),
        capture_output=True,
        check=False,
    )
    if done.returncode < 0:
        return f"checking it took over {MAX_CPU_S} s, as it can with a `pattern` that nests repeats"
    if done.returncode:
        raise RuntimeError(f"A value could not be checked: {done.stderr[-500:].decode(errors='replace')}")
    fault: str | None = json.loads(done.stdout)
    return fault


def _check_input() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_S, MAX_CPU_S))
    sys.stdout.write(json.dumps(_value_fault(*json.load(sys.stdin))))


def _value_fault(schema: Mapping[str, JsonValue], value: JsonValue) -> str | None:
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
