"""The base classes of all data that is sent or stored, and the types of their common fields."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from outpost_temporal.domain.text import cut

YEAR_S = 365 * 86_400

Seconds = Annotated[float, Field(gt=0, le=YEAR_S, allow_inf_nan=False, strict=True)]
Positive = Annotated[int, Field(gt=0, strict=True)]
Count = Annotated[int, Field(ge=0, strict=True)]
Name = Annotated[str, Field(min_length=1, max_length=250)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]

Model = TypeVar("Model", bound=BaseModel)


class Value(BaseModel):
    """Immutable data that Outpost itself writes. Keys from a later release are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Input(Value):
    """Immutable data that people write. An unknown key is refused with the nearest valid name."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise ValueError(unknown("key", str(key), known))
        return data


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
