"""Which model an agent uses, and how."""

from typing import Literal

from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.values import Input, Name, Positive

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Model(Input):
    """A model's name, and the options of each request to it."""

    name: Name
    max_output_tokens: Positive | None = None
    reasoning: Effort | None = None

    @classmethod
    def of(cls, model: "Model | str") -> "Model":
        return parse(cls, {"name": model} if isinstance(model, str) else model, "model")
