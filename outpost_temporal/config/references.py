"""Python objects that the config names as `module:attribute`."""

import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from outpost_temporal.domain.errors import OutpostError

_importing = threading.RLock()
_modules_of: dict[Path, dict[str, ModuleType]] = {}
"""For each config's folder that was not on `sys.path` anyway, the modules that were imported from it."""


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let imports find the modules in `folder`, and none in another config's.

    The embedded worker serves several configs at once, and each may have a `hooks.py`.
    """
    with _importing:
        for other in _modules_of.keys() - {folder}:
            if str(other) in sys.path:
                sys.path.remove(str(other))
            for name in _modules_of[other]:
                sys.modules.pop(name, None)
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
            _modules_of.setdefault(folder, {})
        own = _modules_of.get(folder, {})
        sys.modules.update(own)
        before = set(sys.modules)
        try:
            yield
        finally:
            for name in sys.modules.keys() - before:
                module, place = sys.modules[name], folder / name.partition(".")[0]
                found = [getattr(module, "__file__", None) or "", *getattr(module, "__path__", ())]
                if any(
                    Path(it) == place.with_suffix(".py") or Path(it).is_relative_to(place) for it in found
                ):
                    own[name] = module


def resolve(reference: str, folder: Path) -> Any:
    """Import the object that `reference` names. Its module may be in `folder`, beside the config file."""
    try:
        with _importing_from(folder):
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
