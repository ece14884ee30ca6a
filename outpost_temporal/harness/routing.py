"""Choosing a model for each step."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Message
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.domain.values import unknown
from outpost_temporal.harness.tool import ToolContext


@dataclass(frozen=True)
class RoutingContext(ToolContext):
    """What a routing function gets: all that a hook does, and a way to report what choosing has cost."""

    _on_charge: Callable[[str, Tokens], None] = field(default=lambda model, tokens: None, repr=False)

    def charge(self, model: str, tokens: Tokens) -> None:
        """Add one request that the function has made to the dispatch's usage, and so to its budget.

        Call it as soon as the reply is in, from a plain function or an async one. The charge stands even if the
        function then raises. It is priced by the agent's `price`, else by `tokens.usd`, else by the price list.
        """
        if not (model and isinstance(model, str) and isinstance(tokens, Tokens)):
            raise TypeError("charge() takes a model's name and its Tokens")
        if not all(0 <= (amount or 0) < math.inf for _, amount in tokens):
            raise ValueError(f"charge() takes only finite amounts of 0 or more, not {tokens!r}")
        self._on_charge(model, tokens)


class Routing:
    """`choose(context, messages)` returns a key of `models`, which are all of the harness's provider.

    If it raises or returns anything else, the step uses `fallback`, by default the agent's own model.
    """

    def __init__(
        self,
        choose: Callable[[RoutingContext, Sequence[Message]], str | Awaitable[str | None] | None],
        models: Mapping[str, Model | str],
        fallback: str | None = None,
    ) -> None:
        if not callable(choose) or not models:
            raise OutpostError(
                "configuration", "Routing needs a function to choose with, and models to choose among."
            )
        if fallback is not None and fallback not in models:
            raise OutpostError(
                "configuration", f"routing.fallback names an {unknown('model', fallback, models)}"
            )
        self.choose = choose
        self.models = {key: Model.of(model) for key, model in models.items()}
        self.fallback = fallback


def usable_models(own: Model, routing: Routing | None) -> list[Model]:
    """All that an agent's steps may use."""
    return [own, *(routing.models.values() if routing else ())]
