"""Noticing an agent that is stuck: it makes the same call, which fails in the same way, step after step."""

import json
import re

from outpost_temporal.domain.messages import ToolCall
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import digest, line
from outpost_temporal.engines.loop.session import Session
from outpost_temporal.store.transcript import Segment, ToolOutcome

_TOLD_AT = 3
_NOISE = re.compile(
    r"\b\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds)\b|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?|\b0x[0-9a-f]{6,}|/control/[\w.-]+"
    r"|/tmp/[\w.-]+"
)
"""What differs between two runs that fail alike: durations, times, addresses, and the names of temporary files."""
_COMPARED = 20_000


def fault_of(call: ToolCall, error: str) -> str:
    """A digest that two failures share if they are the same."""
    ends = error[:_COMPARED] + error[_COMPARED:][-_COMPARED:]
    return digest(*_gist(call), _NOISE.sub("", ends))


def _gist(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(call.input, sort_keys=True)


async def with_verdict(session: Session, step: str, index: int, outcome: ToolOutcome) -> ToolOutcome:
    """The outcome of a failed call, with a word to the model if it is a repeat, and in the end the turn's failure."""
    segment = await session.scope.dispatch.records.transcripts.segment(step)
    limits = session.scope.harness.limits
    if segment.builtins is None and "max_repeats" not in limits.model_fields_set:
        return outcome  # A conversation begun on 0.1.0 keeps its defaults.
    count = await _count(session, step, index, outcome.fault)
    if count >= limits.max_repeats and not outcome.failure:
        message = (
            f"The turn hit limits.max_repeats: {line(segment.reply.calls[index].name)} was called {count} times in a "
            f"row with the same input, and failed the same way: {line(outcome.content[-300:], 300)} "
            "Mend the cause, and continue the dispatch."
        )
        return outcome.model_copy(update={"failure": Failure(code="limit", message=message)})
    if count < _TOLD_AT:
        return outcome
    advice = (
        f"\n[This call has now failed {count} times in a row, the same way. Do not repeat it: find the cause, try "
        f"another approach, or answer with what blocks you. At {limits.max_repeats} you will be stopped.]"
    )
    return outcome.model_copy(update={"content": outcome.content + advice})


async def _count(session: Session, step: str, index: int, fault: str | None) -> int:
    """How often in a row this fault has occurred, counting call `index` of `step`.

    The row is broken by a step without it, by a call that may have changed something, and by words from the user.
    A call that fails may have changed something too, unless it is being repeated along with this one.
    """
    transcripts = session.scope.dispatch.records.transcripts
    latest = set(map(_gist, (await transcripts.segment(step)).reply.calls))
    count, name = 1, step
    while True:
        segment, before = await transcripts.segment(name), count
        for earlier in reversed(range(index if name == step else len(segment.reply.calls))):
            outcome = await transcripts.outcome(name, earlier)
            if outcome and outcome.fault == fault:
                count += 1
            elif outcome and _may_change_things(session, segment, earlier):
                is_repeated_too = outcome.is_error and _gist(segment.reply.calls[earlier]) in latest
                if not is_repeated_too:
                    return count
        is_without = name != step and count == before and segment.history is None
        if is_without or segment.said.blocks or segment.parent is None:
            return count
        name = segment.parent


def _may_change_things(session: Session, segment: Segment, index: int) -> bool:
    tool = session.tools.get(segment.reply.calls[index].name)
    return tool is not None and not tool.traits.read_only
