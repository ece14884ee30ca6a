"""GitHub's published schemas, and the checks of requests and replies against them.

The checks are stricter than the schemas in one way: a key or a parameter that a schema does not list is an error,
so that a misspelt name cannot pass.
"""

import json
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

from jsonschema import Draft4Validator
from jsonschema.exceptions import best_match

from tests.rig.needs import TOOLS, require

FOLDER = TOOLS / "github-schemas"

# GitHub sends null here though its schemas do not allow it: for a deleted fork, and for a deleted user.
_ALSO_NULL = [
    ("pull-request-simple", "head", "repo"),
    ("labeled-issue-event", "actor"),
]

_EXECUTE = """
const { buildClientSchema, graphql } = require("graphql");
const { readFileSync } = require("fs");
const schema = buildClientSchema(JSON.parse(readFileSync("node_modules/@octokit/graphql-schema/schema.json")));
const { query, variables, issues } = JSON.parse(readFileSync(0));
const repository = ({ owner, name }) => {
  const found = issues[`${owner}/${name}`];
  return found && { issue: ({ number }) => found[number] };
};
graphql({ schema, source: query, variableValues: variables, rootValue: { repository } })
  .then((answer) => console.log(JSON.stringify(answer)));
"""


class Mismatch(AssertionError):
    """A request or a reply is not what GitHub's schema describes."""


def execute_graphql(request, issues):
    """Run a query on GitHub's schema, which checks both it and the data. `issues` is by repository and number."""
    given = json.dumps({**request, "issues": issues})
    done = subprocess.run(
        ["node", "-e", _EXECUTE], cwd=FOLDER, input=given, capture_output=True, text=True, check=True
    )
    answer = json.loads(done.stdout)
    if "errors" in answer:
        raise Mismatch(f"GraphQL: {answer['errors']}")
    return answer


def rest_schema(*, enterprise):
    require("github-schemas")
    return _load("ghes-3.17.json" if enterprise else "api.github.com.json")


@cache
def _load(name):
    return RestSchema(json.loads((FOLDER / name).read_text()))


@dataclass(frozen=True)
class Operation:
    """One method on one path. `arguments` are the values in the path, in order."""

    id: str
    spec: dict
    arguments: list


class RestSchema:
    def __init__(self, document):
        self._document = document
        self._converted = {}
        for name, *keys in _ALSO_NULL:
            holder = document["components"]["schemas"][name]
            for key in keys[:-1]:
                holder = holder["properties"][key]
            holder["properties"][keys[-1]] = {
                **self._follow(holder["properties"][keys[-1]]),
                "nullable": True,
            }

    def operation(self, method, path):
        templates = sorted(self._document["paths"], key=lambda template: template.count("{"))
        for template in (each for each in templates if each.count("/") == path.count("/")):
            found = re.fullmatch(re.sub(r"\{.*?\}", "([^/]+)", template), path)
            if found and (spec := self._document["paths"][template].get(method.lower())):
                listed = [self._follow(each) for each in spec.get("parameters", [])]
                in_path = {each["name"]: each for each in listed if each["in"] == "path"}
                names = re.findall(r"\{(.*?)\}", template)
                values = [
                    self._parameter(in_path[name], unquote(text))
                    for name, text in zip(names, found.groups(), strict=True)
                ]
                return Operation(spec["operationId"], spec, values)
        raise Mismatch(f"GitHub has no {method} {path}")

    def check_request(self, operation, query, body):
        listed = [self._follow(each) for each in operation.spec.get("parameters", [])]
        parameters = {each["name"]: each for each in listed if each["in"] == "query"}
        for name, text in query.items():
            if name not in parameters:
                raise Mismatch(f"{operation.id} has no parameter {name}")
            self._parameter(parameters[name], text)
        if "requestBody" in operation.spec:
            self._check(f"The request of {operation.id}", body, self._body(operation.spec["requestBody"]))
        elif body is not None:
            raise Mismatch(f"{operation.id} takes no body")

    def complete(self, operation, status, data):
        """`data` with a placeholder for each other key that the reply must have."""
        return self._fill(self._reply(operation, status), data)

    def check_reply(self, operation, status, data):
        self._check(f"The reply {status} of {operation.id}", data, self._reply(operation, status))

    def _reply(self, operation, status):
        """Operations list few of their errors, and redirects and rate limits are documented for all at once."""
        if operation and (listed := operation.spec["responses"].get(str(status))):
            return self._body(self._follow(listed))
        if status < 300:
            raise Mismatch(f"{operation.id} never answers {status}")
        name = "validation-error" if status == 422 else "basic-error"
        return self._convert({"$ref": f"#/components/schemas/{name}"})

    def _body(self, spec):
        return self._convert(spec.get("content", {}).get("application/json", {}).get("schema", {}))

    def _parameter(self, parameter, text):
        schema = self._convert(parameter["schema"])
        value = int(text) if schema.get("type") == "integer" and text.isdecimal() else text
        self._check(f"The parameter {parameter['name']}", value, schema)
        return value

    def _check(self, what, data, schema):
        if error := best_match(Draft4Validator(schema).iter_errors(data)):
            raise Mismatch(f"{what}, at {error.json_path}: {error.message[-300:]}")

    def _follow(self, spec):
        while "$ref" in spec:
            _, _, kind, name = spec["$ref"].split("/")
            spec = self._document["components"][kind][name]
        return spec

    def _convert(self, schema):
        """From OpenAPI 3.0's dialect to plain JSON Schema, with no references, and closed to unlisted keys."""
        if reference := schema.get("$ref"):
            if reference not in self._converted:
                self._converted[reference] = {}
                self._converted[reference].update(self._convert(self._follow(schema)))
            return self._converted[reference]
        plain = dict(schema)
        if schema.get("properties"):
            plain["properties"] = {key: self._convert(each) for key, each in schema["properties"].items()}
            plain.setdefault("additionalProperties", False)
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                plain[key] = self._convert(schema[key])
        for key in {"anyOf", "oneOf", "allOf"} & schema.keys():
            plain[key] = [self._convert(each) for each in schema[key]]
        return {"anyOf": [plain, {"type": "null"}], "nullable": True} if schema.get("nullable") else plain

    def _fill(self, schema, data):
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            filled = (self._fill(choice, data) for choice in choices)
            fitting = (it for choice, it in zip(choices, filled, strict=True) if _fits(choice, it))
            return next(fitting, data)
        if isinstance(data, list):
            return [self._fill(schema.get("items", {}), item) for item in data]
        if isinstance(data, dict):
            known = schema.get("properties", {})
            absent = {key: self._blank(known[key]) for key in schema.get("required", []) if key not in data}
            return absent | {key: self._fill(known.get(key, {}), value) for key, value in data.items()}
        return data

    def _blank(self, schema):
        if schema.get("nullable"):
            return None
        if "enum" in schema:
            return schema["enum"][0]
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self._blank(choices[0])
        blanks = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}
        return self._fill(schema, blanks[schema.get("type", "object")])


def _fits(schema, data):
    return Draft4Validator(schema).is_valid(data)
