"""Starting quickly. Names are exported without being imported, so `--help` and clients never load a worker's code."""

import ast
import gc
import inspect
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module


def collect_garbage_rarely() -> None:
    """At Python's default, the collector takes a third of the time of a start's imports, and frees nothing.

    It is only for this package's own programs, since the collector belongs to the whole process.
    """
    gc.set_threshold(100_000)


def import_on_use(module: str) -> Callable[[str], object]:
    """A module's `__getattr__`, which runs one of its `if TYPE_CHECKING:` imports when that name is asked for.

    It reads those imports from the module's source, so type checkers and Python follow the same list.
    """

    def get(name: str) -> object:
        if name not in vars(sys.modules[module])["__all__"]:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        origin, original = _imports(module)[name]
        if origin == module:
            return import_module(f"{module}.{original}")
        return getattr(import_module(origin), original)

    return get


@cache
def _imports(module: str) -> dict[str, tuple[str, str]]:
    """For each `from origin import original as name` in a module, its origin and original by name."""
    return {
        alias.asname or alias.name: (node.module, alias.name)
        for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module])))
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }
