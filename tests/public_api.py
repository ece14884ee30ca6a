"""The public API, and the check that it still has all that each release had. See docs/api.md.

python -m tests.public_api                          compare the checkout with tests/releases/*/api.json
python -m tests.public_api FOLDER --record FILE     write the API of the package in FOLDER to FILE
"""

import argparse
import json
import sys
from pathlib import Path

import griffe
from griffe import ParameterKind

ROOT = Path(__file__).parents[1]
PACKAGE = "outpost_temporal"

PUBLIC_MODULES = [
    "outpost_temporal",
    "outpost_temporal.adapters",
    "outpost_temporal.client",
    "outpost_temporal.events",
    "outpost_temporal.forge",
    "outpost_temporal.harness",
    "outpost_temporal.jsonl",
    "outpost_temporal.messages",
    "outpost_temporal.nexus",
    "outpost_temporal.plugin",
    "outpost_temporal.sandbox",
    "outpost_temporal.serve",
    "outpost_temporal.testing",
    "outpost_temporal.tools",
    "outpost_temporal.types",
    "outpost_temporal.workflow",
]

# Release 0.1.0 declared no API, so its programs may use these too. They stay, though the types in them may move.
UNDECLARED = [
    "arguments.make_request",
    "client.UNANSWERED",
    "config.Config",
    "config.load_config",
    "config.parse_config",
    "controls.Controls",
    "harness.model.ProviderError",
    "harness.providers.Anthropic",
    "harness.providers.OpenAI",
    "harness.providers.OpenAIResponses",
    "host.cli_tool.CliToolOptions",
    "host.settings.Settings",
    "serve.serve",
]

# Members of public classes that only the package itself can call, since they take or return its internals.
INTERNAL = {
    "ChildRun": {"__init__"},
    "Harness": {"plan"},
    "McpServer": {"transport"},
    "SandboxAccess": {
        "__init__",
        "streams",
        "stop",
        "discard",
        "run_in_shell",
        "start_job",
        "job",
        "keep_result",
        "is_kept_result",
    },
    "Settings": {"open_store", "mirrors"},
}


def load(folder):
    """The package in this folder, read without being imported."""
    return griffe.load(PACKAGE, search_paths=[folder], try_relative_path=False, allow_inspection=False)


def find(scope, name):
    """The definition that a dotted name leads to. None if there is none, or it is another package's."""
    try:
        found = scope[name]
        if found.is_alias:
            return found.final_target
    except (KeyError, griffe.AliasResolutionError):
        return None
    return found


def exports(package):
    """Each import path that a public module declares, with its definition."""
    found = {}
    for path in PUBLIC_MODULES:
        if module := find(package.modules_collection, path):
            for name in module.exports or ():
                found[f"{path}.{name}"] = find(module, name)
    return found


def members(cls):
    """A class's public members, with those that it inherits from this package."""
    return {
        name: find(cls, name)
        for name in sorted(cls.all_members)
        if (not name.startswith("_") or name.endswith("__"))
        and name not in {"model_config", "__post_init__", *INTERNAL.get(cls.name, ())}
    }


def named_in(expression, module):
    """The package's definitions that an annotation names."""
    match expression:
        case griffe.ExprName() | griffe.ExprAttribute():
            if found := find(module, str(expression)):
                yield found
        case griffe.ExprSubscript() if str(expression.left) == "Annotated":
            yield from named_in(expression.slice.elements[0], module)
        case griffe.Expr():
            for part in expression.iterate(flat=False):
                yield from named_in(part, module)


def types_in(definition):
    """The package's classes and type aliases in a definition's signature."""
    module = definition.module
    if definition.is_class:
        for member in members(definition).values():
            yield from types_in(member)
    elif definition.is_function:
        for function in [definition, *(definition.overloads or ())]:
            for annotation in [function.returns, *(each.annotation for each in function.parameters)]:
                yield from filter(_is_type, named_in(annotation, module))
    elif definition.is_attribute and definition.annotation:
        yield from filter(_is_type, named_in(definition.annotation, module))
    elif definition.is_attribute and definition.parent.is_class:
        # With no annotation, the classes that the value names stand for its type.
        yield from (found for found in named_in(definition.value, module) if found.is_class)
    elif definition.is_attribute and definition.name[0].isupper():
        yield from filter(_is_type, named_in(definition.value, module))


def _is_type(definition):
    """False for a type variable, and for an alias that only puts limits on a built-in type."""
    if not definition.is_attribute:
        return definition.is_class
    value = str(definition.value)
    if value.startswith("Annotated["):
        return any(named_in(definition.value, definition.module))
    return not value.startswith("TypeVar(")


def reachable(package):
    """The exported definitions and, transitively, the types in their signatures, by defining path."""
    found = {}
    waiting = [definition for definition in exports(package).values() if not definition.is_module]
    while waiting:
        definition = waiting.pop()
        if definition.path not in found:
            found[definition.path] = definition
            waiting += types_in(definition)
    return found


def unexported(package):
    """The types in public signatures that no public module exports."""
    return sorted(set(reachable(package)) - {definition.path for definition in exports(package).values()})


def stub(definition, name):
    """A definition as lines of Python, with only what a caller depends on: names, order and defaults."""
    if definition.is_function:
        return [f"def {name}({_parameters(definition)}): ..."]
    if not definition.is_class:
        return [f"{name} = ..."]
    body = [line for name, member in members(definition).items() for line in stub(member, name)]
    return [f"class {name}:", *(f"    {line}" for line in body + _constructor(definition) or ["..."])]


def _parameters(function):
    """`**options: Unpack[Options]` is written out as its keys, so that one cannot vanish into it."""
    parts, keyword_only = [], False
    for parameter in function.parameters:
        written = [parameter.name + (f"={parameter.default}" if parameter.default else "")]
        if str(parameter.annotation).startswith("Unpack["):
            keys = members(find(function.module, str(parameter.annotation.slice)))
            written = [f"{key}=..." for key in keys]
        elif parameter.kind is ParameterKind.var_keyword:
            return ", ".join([*parts, f"**{parameter.name}"])
        if parameter.kind is ParameterKind.var_positional:
            written, keyword_only = [f"*{parameter.name}"], True
        elif parameter.kind in (ParameterKind.keyword_only, ParameterKind.var_keyword) and not keyword_only:
            written, keyword_only = ["*", *written], True
        elif parameter.kind is ParameterKind.positional_only:
            parts = [part for part in parts if part != "/"]
            written.append("/")
        parts += written
    return ", ".join(parts)


def _constructor(cls):
    """The `__init__` that pydantic or `NamedTuple` makes from the fields. Griffe supplies that of a dataclass."""
    bases = {str(base) for ancestor in [cls, *cls.mro()] for base in ancestor.bases}
    if not bases & {"BaseModel", "NamedTuple"} or "__init__" in cls.all_members:
        return []
    fields, public = {}, members(cls)
    for ancestor in reversed([cls, *cls.mro()]):
        for name, member in ancestor.members.items():
            if name in public and "instance-attribute" in member.labels:
                fields[name] = f"{name}=..." if _has_default(member) else name
    first = ["self", "*"] if "BaseModel" in bases and fields else ["self"]
    return [f"def __init__({', '.join([*first, *fields.values()])}): ..."]


def _has_default(field):
    if not str(field.value).startswith("Field("):
        return field.value is not None
    return any(getattr(each, "name", "default").startswith("default") for each in field.value.arguments)


def record(package):
    """What a release promises: for each definition, its stub and every path by which it can be imported."""
    paths = exports(package) | reachable(package)
    for name in UNDECLARED:
        definition = find(package, name)
        paths |= {f"{PACKAGE}.{name}": definition, definition.path: definition}
    promised = {}
    for path, definition in sorted(paths.items()):
        if "._" not in path:
            entry = {"paths": [], "stub": stub(definition, definition.name)}
            promised.setdefault(definition.path, entry)["paths"].append(path)
    return promised


def breaks(promised, package):
    """A sentence for each way in which the package falls short of a release's record."""
    for defined_at, entry in promised.items():
        name = defined_at.rpartition(".")[2]
        for path in entry["paths"]:
            if (definition := find(package.modules_collection, path)) is None:
                yield f"{path}: It can no longer be imported"
            elif _is_withdrawn(path, defined_at, package):
                yield f"{path}: It is no longer in __all__"
            elif (current := stub(definition, name)) != entry["stub"]:
                yield from _differences(path, entry["stub"], current)


def _is_withdrawn(path, defined_at, package):
    """Whether a module still imports a name but has stopped exporting it. A lazy module then lacks it."""
    module, _, name = path.rpartition(".")
    return (
        path != defined_at
        and path.removeprefix(f"{PACKAGE}.") not in UNDECLARED
        and module in PUBLIC_MODULES
        and name not in package.modules_collection[module].exports
    )


def _differences(path, released, current):
    module = path.rpartition(".")[0]
    old, new = (griffe.visit(module, Path("stub.py"), "\n".join(lines)) for lines in (released, current))
    for breakage in griffe.find_breaking_changes(old, new):
        place = breakage.obj.path
        for value in (breakage.old_value, breakage.new_value):
            if isinstance(value, griffe.Parameter):
                place = f"{breakage.obj.path}({value.name})"
        if not _gained_types(breakage):
            yield f"{place}: {breakage.kind.value}"


def _gained_types(breakage):
    """Whether an untyped `**options` has given way to typed keys, which is no break."""
    if getattr(breakage.old_value, "kind", None) is not ParameterKind.var_keyword:
        return False
    return any(parameter.default == "..." for parameter in breakage.obj.parameters)


def check(folder):
    package = load(folder)
    problems = [
        f"{problem} (release {file.parent.name})"
        for file in sorted(ROOT.glob("tests/releases/*/api.json"))
        for problem in breaks(json.loads(file.read_text()), package)
    ]
    if problems:
        remedy = (
            "Programs written for a release must keep working. Keep the old form beside the new: docs/api.md."
        )
        sys.exit("\n".join(["The public API is broken:", *problems, remedy]))
    print("The public API has all that its releases had.")


def main():
    parser = argparse.ArgumentParser(description="Compare the public API with that of each release.")
    parser.add_argument(
        "folder", nargs="?", type=Path, default=ROOT, help="the folder that holds the package"
    )
    parser.add_argument("--record", type=Path, metavar="FILE", help="write the API to this file instead")
    arguments = parser.parse_args()
    if arguments.record:
        arguments.record.write_text(json.dumps(record(load(arguments.folder)), indent=1) + "\n")
    else:
        check(arguments.folder)


if __name__ == "__main__":
    main()
