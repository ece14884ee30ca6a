"""Which model an agent uses, and how."""

from typing import Literal

from pydantic import StrictBool

from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.values import Input, Name, Positive

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Cache = Literal["5m", "1h"]


class Model(Input):
    """A model's name, and the options of each request to it."""

    name: Name
    max_output_tokens: Positive | None = None
    reasoning: Effort | None = None
    cache: Cache | None = None
    """How long the vendor keeps the prompt after a request, where it offers a choice. By default, five minutes."""
    images: StrictBool | None = None
    """Whether the built-in loop shows it images. By default, only if its name is known for that."""

    @classmethod
    def of(cls, model: "Model | str") -> "Model":
        return parse(cls, {"name": model} if isinstance(model, str) else model, "model")
