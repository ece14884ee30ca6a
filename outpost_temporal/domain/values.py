"""The base classes of all data that is sent or stored, and the types of their common fields."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from outpost_temporal.domain.recorded import RECORDED
from outpost_temporal.domain.text import cut

YEAR_S = 365 * 86_400

Seconds = Annotated[float, Field(gt=0, le=YEAR_S, allow_inf_nan=False, strict=True)]
Positive = Annotated[int, Field(gt=0, strict=True)]
Count = Annotated[int, Field(ge=0, strict=True)]
Name = Annotated[str, Field(min_length=1, max_length=250)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]
ExtraInstructions = Annotated[str, Field(max_length=30_000, pattern=r"^[^\x00]*$")]
"""A CLI may get them as one argument, which Linux limits to 128 KiB."""


class Value(BaseModel):
    """Immutable data that Outpost itself writes. Keys from a later release are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Input(Value):
    """Immutable data that people write. An unknown key is refused with the nearest valid name.

    Once recorded, it is read like any `Value`.
    """

    recorded_defaults: ClassVar[Mapping[str, object]] = {}
    """What a missing key means in recorded data, for good. A field listed here may change its default."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        changed = [name for name, old in cls.recorded_defaults.items() if fields[name].default != old]
        if info.context == RECORDED:
            return {name: cls.recorded_defaults[name] for name in changed} | data
        known = [field.alias or name for name, field in fields.items()]
        for key in data:
            if key not in known:
                raise ValueError(unknown("key", str(key), known))
        # A key that is set gets recorded, so no reader takes the changed default for the old one.
        return {name: fields[name].default for name in changed} | data


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not among `known`, and what the writer probably meant."""
    choices = sorted(known)
    problem = f"unknown {what} {cut(name, 100)!r}"
    if nearest := difflib.get_close_matches(name[:100], choices, n=1):
        return f"{problem}; did you mean {nearest[0]!r}?"
    return f"{problem}; choose from: {', '.join(choices)}" if choices else f"{problem}; none is configured"


def explain(error: ValidationError) -> str:
    """The first few faults on one line, without the input, which may be large or secret."""
    faults = []
    for fault in error.errors()[:5]:  # A union's tag is written <thus>, and is no key of the user's.
        place = ".".join(str(part) for part in fault["loc"] if not str(part).startswith("<"))
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "model_type":
            message = "Input should be an object with named keys"
        faults.append(f"{place}: {message}" if place else message)
    return cut("; ".join(faults), 2000)
