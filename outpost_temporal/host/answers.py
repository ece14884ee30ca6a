"""What a request asks of an answer: a marker, or a typed value."""

import asyncio
import json
import re
from collections.abc import Collection, Iterator

from pydantic import JsonValue
from pydantic_core import from_json, to_json

from outpost_temporal.domain.calls import Assess, Assessed
from outpost_temporal.domain.request import Options, Response
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import digest
from outpost_temporal.host.records import Records
from outpost_temporal.schemas import value_fault

MAX_ANSWER = 64_000
MAX_EMPTY_REPLIES = 3
"""How many replies in a row may hold neither an answer nor a tool call, before the turn fails."""
NO_ANSWER = "Your last reply was empty. Go on with the task or, if it is done, give your final answer."
_MAX_VALUE_BYTES = 256 * 1024
_OPENING_FENCE = re.compile(r"^[ \t]*```[^`\n]*\n", re.MULTILINE)
_CLOSING_FENCE = re.compile(r"```[ \t]*\r?$", re.MULTILINE)


async def keep_answer(records: Records, key: int, text: str) -> str:
    """Mask the answer of effect `key`, and cut it to a size that a workflow can carry. The whole stays in the store."""
    masked = await records.hide(_masks_name(records, records.mask(text)), text)
    return await records.store.excerpt(records.ref(f"{key}.answer"), masked, MAX_ANSWER)


def _masks_name(records: Records, answer: str) -> str:
    """An answer's masks are found by its masked text, since that is all that the workflow hands back."""
    return records.ref(f"answer-{digest(answer)}")


async def for_publishing(records: Records, answer: str | None) -> tuple[str, str | None]:
    """The brief and the answer for a commit message: mere settings read as written, and secrets stay masked."""

    async def restored(name: str, masked: str) -> str:
        return records.masking.restore_settings([masked], await records.masks_of(name, masked))[0]

    brief = (await records.store.read(records.ref("brief")) or b"").decode()
    return (
        await restored(records.ref("brief"), brief),
        answer and await restored(_masks_name(records, answer), answer),
    )


def with_format(brief: str, response: Response | None) -> str:
    return f"{brief}\n\n{_format(response)}" if response else brief


async def assess(records: Records, options: Options, call: Assess) -> Assessed:
    """Look in an answer for a marker and a typed value. If the value does not fit, store a prompt that says why."""
    whole = (
        await records.store.read(records.ref(f"{call.key}.answer")) if len(call.text) > MAX_ANSWER else None
    )
    masked = call.text if whole is None else whole.decode()
    masks = await records.masks_of(_masks_name(records, masked), masked)
    (text,) = records.masking.restore_known([masked], masks)
    marker = next((marker for marker in options.until if marker in text), None)
    if options.response is None:
        return Assessed(marker=marker)
    value, problem = await asyncio.to_thread(_value, text, options.response, records.mask)
    if problem is None:
        return Assessed(marker=marker, value=value)
    repair = records.ref(f"{call.key}.repair")
    words = f"Your answer was rejected: {problem}. Only answer again. {_format(options.response)}"
    await records.keep_prompt(repair, words)
    return Assessed(problem=problem, repair=repair)


def _masked(value: JsonValue, mask: Masker, spelled: Collection[str]) -> JsonValue:
    """Mask a typed value, but for the keys and choices that its schema spells out. History has those already."""
    match value:
        case str() if value not in spelled:
            return mask(value)
        case list():
            return [_masked(item, mask, spelled) for item in value]
        case dict():
            return {
                str(_masked(key, mask, spelled)): _masked(item, mask, spelled) for key, item in value.items()
            }
        case int() if (masked := mask(str(value))) != str(value):
            return masked
    return value


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(item)


def _format(response: Response) -> str:
    return f"Your final answer must be one JSON value that fits this JSON Schema:\n{json.dumps(response.json_schema)}"


def _fenced_blocks(text: str) -> Iterator[str]:
    """One pattern for a whole block would take quadratic time on fences that never close."""
    at = 0
    while (opening := _OPENING_FENCE.search(text, at)) and (
        closing := _CLOSING_FENCE.search(text, opening.end())
    ):
        yield text[opening.end() : closing.start()]
        at = closing.end()


def _value(text: str, response: Response, mask: Masker) -> tuple[JsonValue, str | None]:
    """The whole text if it is JSON, and otherwise the last fenced block that is. It is judged as written."""
    for candidate in (text, *reversed(list(_fenced_blocks(text)))):
        try:
            value: JsonValue = from_json(candidate, allow_inf_nan=False)
        except ValueError:
            continue
        if len(to_json(value)) > _MAX_VALUE_BYTES or _depth(value) > 64:
            return None, "it is over 256 KiB, or nested more than 64 deep"
        schema = response.json_schema
        masked = _masked(value, mask, set(_strings(schema)))
        # A fault quotes the value, cut short, so the quote must come from the masked one.
        fault = value_fault(schema, value)
        if fault and masked != value:
            fault = value_fault(schema, masked) or "it does not fit"
        return masked, fault
    return None, "it is not JSON, and has no fenced block of JSON"


def _depth(value: JsonValue) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, parts), default=0)
