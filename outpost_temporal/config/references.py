"""Python objects that the config names as `module:attribute`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from outpost_temporal.domain.errors import OutpostError


def resolve(reference: str, folder: Path) -> Any:
    """Import the object that `reference` names. Its module may be in `folder`, beside the config file."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise OutpostError(
            "configuration",
            f"{reference!r} could not be loaded ({type(error).__name__}: {error}). "
            f"Write it as module:attribute, with the module installed or in {folder}.",
        ) from None


def resolve_function(reference: str, folder: Path) -> Callable[..., Any]:
    if not callable(found := resolve(reference, folder)):
        raise OutpostError("configuration", f"{reference!r} is a {type(found).__name__}. Name a function.")
    function: Callable[..., Any] = found
    return function


def create(reference: str, folder: Path) -> Any:
    """Import a function or a class, and call it with no arguments."""
    return call(resolve_function(reference, folder), reference)


def call(factory: Callable[[], Any], reference: str) -> Any:
    """Call the user's function or class. Whatever it raises becomes a `configuration` error."""
    try:
        return factory()
    except Exception as error:
        raise OutpostError(
            "configuration",
            f"{reference!r} raised {type(error).__name__}: {error}. It must work when called with no arguments.",
        ) from None
