"""Choosing a model for each step."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Message
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.values import unknown
from outpost_temporal.harness.tool import ToolContext


class Routing:
    """`choose(context, messages)` returns a key of `models`, which are all of the harness's provider.

    If it raises or returns anything else, the step uses `fallback`, by default the agent's own model.
    """

    def __init__(
        self,
        choose: Callable[[ToolContext, Sequence[Message]], str | Awaitable[str | None] | None],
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
