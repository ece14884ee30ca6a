"""The parts of the built-in loop. It exports what a tool, a provider or a strategy of your own needs."""

from typing import TYPE_CHECKING

from outpost_temporal.lazy import import_on_use

if TYPE_CHECKING:
    from outpost_temporal.harness.context import ContextStrategy
    from outpost_temporal.harness.harness import Instruction
    from outpost_temporal.harness.hooks import Maybe
    from outpost_temporal.harness.model import Delta, ModelRequest, Provider, ProviderError, Reply, ToolSpec
    from outpost_temporal.harness.permissions import Effect, Ruling
    from outpost_temporal.harness.routing import RoutingContext
    from outpost_temporal.harness.tool import Tool, Traits

__all__ = [
    "ContextStrategy",
    "Delta",
    "Effect",
    "Instruction",
    "Maybe",
    "ModelRequest",
    "Provider",
    "ProviderError",
    "Reply",
    "RoutingContext",
    "Ruling",
    "Tool",
    "ToolSpec",
    "Traits",
]

if not TYPE_CHECKING:
    __getattr__ = import_on_use(__name__)
