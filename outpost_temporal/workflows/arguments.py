"""Taking workflow and signal arguments as raw payloads, and decoding them ourselves.

The SDK drops a signal that it cannot decode, and retries such a start for ever. We want a warning for the first
and a clear failure for the second.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RawValue

from outpost_temporal.domain.errors import OutpostError

Handler = TypeVar("Handler", bound=Callable[..., Any])


def undecoded(handler: Handler) -> Handler:
    """Let a method `(self, *arguments: RawValue)` take any number of arguments, a single one undecoded.

    The SDK applies type hints only to a fixed signature whose length fits the call.
    """
    signature = inspect.signature(handler)
    this, arguments = signature.parameters.values()
    single = arguments.replace(kind=arguments.POSITIONAL_OR_KEYWORD, default=None)
    handler.__signature__ = signature.replace(parameters=[this, single])  # type: ignore[attr-defined]
    return handler


def argument(arguments: Sequence[RawValue], what: str) -> object:
    """The one argument as plain data, or None when there is none."""
    if not arguments:
        return None
    if len(arguments) > 1:
        raise OutpostError("configuration", f"Invalid {what}: send one JSON value, not {len(arguments)}.")
    try:
        return workflow.payload_converter().from_payload(arguments[0].payload)
    except Exception:
        raise OutpostError("configuration", f"Invalid {what}: send it as well-formed JSON.") from None
