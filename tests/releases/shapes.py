"""The shape of all data that a release records: each key's path, its default, and the words it may hold.

`python -m tests.releases.shapes` writes that of the installed release. It runs on 0.1.0 too.
"""

import gzip
import json
import pkgutil
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import outpost_temporal
from outpost_temporal.domain import leases
from outpost_temporal.domain.calls import Address, Call, Progress
from outpost_temporal.domain.result import Status
from outpost_temporal.domain.state import State
from outpost_temporal.domain.values import Input

FILE = "shapes.json.gz"
# A record's class name is not stored, so it may change. These are known by the names that they had first.
_FIRST_NAMES = {"Owner": "Tenure", "StoredSession": "Settled"}


def shapes():
    """For each key, by a path such as `OutpostMakePlan result.engine.limits.max_steps`, what is known of it."""
    found = {}
    for name, model in _roots().items():
        _describe(model, name, found)
    return found


def _roots():
    for module in pkgutil.walk_packages(outpost_temporal.__path__, "outpost_temporal."):
        if module.name.split(".")[1] in ("activities", "engines", "host", "store"):
            import_module(module.name)
    coordinator_input = getattr(leases, "CoordinatorInput", None) or leases.Opening
    roots = {"state": State, "status": Status, "address": Address, "progress": Progress}
    roots["coordinator"] = coordinator_input
    for model in _subclasses(BaseModel):
        if not model.__module__.startswith("outpost_temporal.") or "[" in model.__name__:
            continue
        if issubclass(model, Call) and model is not Call:
            roots |= {model.activity(): model, f"{model.activity()} result": model.returns()}
        elif "version" in model.model_fields and model.__module__.split(".")[1] != "domain":
            roots[_FIRST_NAMES.get(model.__name__, model.__name__)] = model
    return roots


def _subclasses(base):
    return {each for child in base.__subclasses__() for each in (child, *_subclasses(child))}


def _describe(model, path, found):
    model.model_rebuild()
    for name, field in model.model_fields.items():
        if model is State and name in getattr(State, "_part_names", list)():
            _describe(field.annotation, path, found)  # A part's keys are recorded among the state's own.
            continue
        key = f"{path}.{field.alias or name}"
        types = list(_types_in(field.annotation))
        shape = found.setdefault(key, {"words": [], "strict": issubclass(model, Input)})
        shape["words"] = sorted(
            {*shape["words"], *(str(word) for t in types if get_origin(t) is Literal for word in get_args(t))}
        )
        if not field.is_required():
            shape.setdefault("absent", _absent(model, name, field))
            shape["omitted"] = bool(field.exclude_if and field.exclude_if(field.get_default()))
        for inner in types:
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                _describe(inner, key, found)


def _absent(model, name, field):
    """What a record means by leaving the key out. An object's keys each have their own entry."""
    value = getattr(model, "recorded_defaults", {}).get(name, field.get_default(call_default_factory=True))
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    return to_jsonable_python(value)


def _types_in(annotation):
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _types_in(argument)


if __name__ == "__main__":
    target = Path(__file__).with_name(version("outpost-temporal")) / FILE
    target.write_bytes(gzip.compress(json.dumps(shapes(), sort_keys=True).encode(), mtime=0))
