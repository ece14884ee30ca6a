"""Python objects that the config names as `module:attribute`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from outpost_temporal.domain.errors import OutpostError


def resolve(reference: str, folder: Path) -> Any:
    """Import it, looking beside the config file too."""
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
    """What the function or class gives, called with no arguments."""
    factory = resolve_function(reference, folder)
    try:
        return factory()
    except Exception as error:
        raise OutpostError(
            "configuration", f"{reference!r} raised {type(error).__name__}: {error}. Mend it."
        ) from None
