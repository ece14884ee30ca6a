"""Checks for a CLI adapter, without its CLI."""

import dataclasses
import json
from collections.abc import Iterable, Sequence

from outpost_temporal.adapters.contract import Adapter, Turn
from outpost_temporal.domain.events import Event
from outpost_temporal.domain.model import Model
from outpost_temporal.testing.rules import require

_NOISE = (
    "",
    "Welcome to version 2!",
    "null",
    "[]",
    "7",
    '"text"',
    "{}",
    '{"type": "from-the-future"}',
    '{"type": ',
)
_PROMPT = "--help; $(exit 1) 'é' \"quoted\"\nsecond line"
_SECRET = "key-0123456789"


def check_protocol(
    adapter: Adapter, lines: Iterable[str], expected: Sequence[Event] | None = None
) -> list[Event]:
    """Replay recorded lines of stdout, and return their events.

    Raises `AssertionError` unless they are the `expected` ones, and each line's are the same out of order.
    """
    lines = [line.rstrip("\r\n") for line in lines]
    forwards = [list(adapter.events(line)) for line in lines]
    backwards = [list(adapter.events(line)) for line in reversed(lines)]
    require(forwards == backwards[::-1], "events() must depend on its line alone")
    decoded = [event for events in forwards for event in events]
    require(expected is None or decoded == list(expected), f"expected {expected}, but got {decoded}")
    return decoded


def check_adapter(adapter: Adapter) -> None:
    """The conformance suite: what every adapter must do, whatever its CLI. Raises `AssertionError`."""
    adapter = adapter.bind(Model(name="some-model"))
    check_protocol(adapter, _NOISE, [])
    for notice in ("Reconnecting... 2/5", "Retrying in 3 s", ""):
        require(not adapter.quota(notice), f"quota() must not match {notice!r}")

    live = adapter.has("live_input")
    turn = dataclasses.replace(Turn.sample(), text=_PROMPT, live=live, auth="api_key", key=_SECRET)
    command = adapter.request(turn)
    require(command == adapter.request(turn), "request() must give the same command for the same turn")
    require(not any(_SECRET in argument for argument in command.arguments), "a key must not be an argument")
    if _PROMPT in command.arguments:
        before = command.arguments[: command.arguments.index(_PROMPT)]
        require("--" in before, 'a prompt that is an argument must follow "--"')
    elif not live:
        given = " ".join([command.stdin, *command.arguments])
        require(_PROMPT in given or json.dumps(_PROMPT) in given, "the prompt must reach the CLI unchanged")

    require(adapter.resumable or not adapter.forkable, "a forkable adapter must be resumable")
    if adapter.resumable and not live:
        resume = dataclasses.replace(turn, resume="earlier")
        require(adapter.request(resume) != command, "request() must use `resume`")
        forks = adapter.request(dataclasses.replace(resume, fork=True)) != adapter.request(resume)
        require(forks or not adapter.forkable, "request() must use `fork`")
    if live:
        first, second = adapter.live_input(turn), adapter.live_input(turn)
        require(not any(first.read(line).consumed for line in _NOISE), "noise must confirm no message")
        require(
            first.encode(_PROMPT) == second.encode(_PROMPT), "encode() must be repeatable after a restart"
        )
