"""Making a command of an async function."""

import dataclasses
import inspect
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import typer

from outpost_temporal.lazy import collect_garbage_rarely

Action = Callable[..., Coroutine[Any, Any, None]]

INTERRUPTED = 130

app = typer.Typer(
    help="Run coding agents durably on Temporal. Try `demo`, then `run BRIEF` in a git repository.",
    no_args_is_help=True,
    rich_markup_mode=None,  # Help drawn by rich takes longer to load than all the rest.
    pretty_exceptions_enable=False,  # These print variables, and some of those are keys.
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"outpost-temporal {version('outpost-temporal')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


def command(action: Action) -> Action:
    """Register `action`. A parameter whose type is a dataclass stands for one flag per field."""
    parameters = inspect.signature(action).parameters
    groups = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
    }

    def invoke(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        _run(action(**given))

    flat = [
        flag.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for flag in (inspect.signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]
    invoke.__dict__["__signature__"] = inspect.Signature(flat)
    invoke.__annotations__ = {flag.name: flag.annotation for flag in flat}
    app.command(action.__name__, help=inspect.getdoc(action))(invoke)
    return action


def _run(action: Coroutine[Any, Any, None]) -> None:
    collect_garbage_rarely()
    import asyncio

    from outpost_temporal.cli.terminal import labelled, say
    from outpost_temporal.domain.errors import OutpostError

    try:
        asyncio.run(action)
    except OutpostError as error:
        say(labelled("error: ", error.message), "red")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
