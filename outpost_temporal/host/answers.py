"""What a request asks of an answer: a marker, or a typed value."""

import asyncio
import json
import re

from pydantic import JsonValue
from pydantic_core import from_json, to_json

from outpost_temporal.domain.calls import Assess, Assessed
from outpost_temporal.domain.request import Options, Response
from outpost_temporal.host.records import Records
from outpost_temporal.schemas import value_fault

MAX_ANSWER = 64_000
_MAX_VALUE_BYTES = 256 * 1024
_FENCED = re.compile(r"^[ \t]*```[^`\n]*\n(.*?)```[ \t]*\r?$", re.DOTALL | re.MULTILINE)


async def keep_answer(records: Records, key: int, text: str) -> str:
    """Cut the answer of effect `key` to a size that a workflow can carry. The whole stays in the store."""
    return await records.store.excerpt(records.ref(f"{key}.answer"), text, MAX_ANSWER)


def with_format(brief: str, response: Response | None) -> str:
    return f"{brief}\n\n{_format(response)}" if response else brief


async def assess(records: Records, options: Options, call: Assess) -> Assessed:
    """Look in an answer for a marker and a typed value. If the value does not fit, store a prompt that says why."""
    whole = (
        await records.store.read(records.ref(f"{call.key}.answer")) if len(call.text) > MAX_ANSWER else None
    )
    text = call.text if whole is None else whole.decode()
    marker = next((marker for marker in options.until if marker in text), None)
    if options.response is None:
        return Assessed(marker=marker)
    value, problem = await asyncio.to_thread(_value, text, options.response)
    if problem is None:
        return Assessed(marker=marker, value=value)
    repair = records.ref(f"{call.key}.repair")
    words = f"Your answer was rejected: {problem}. Only answer again. {_format(options.response)}"
    await records.store.write(repair, words.encode())
    return Assessed(problem=problem, repair=repair)


def _format(response: Response) -> str:
    return f"Your final answer must be one JSON value that fits this JSON Schema:\n{json.dumps(response.json_schema)}"


def _value(text: str, response: Response) -> tuple[JsonValue, str | None]:
    """The whole text if it is JSON, and otherwise the last fenced block that is."""
    for candidate in (text, *reversed(_FENCED.findall(text))):
        try:
            value: JsonValue = from_json(candidate, allow_inf_nan=False)
        except ValueError:
            continue
        if len(to_json(value)) > _MAX_VALUE_BYTES or _depth(value) > 64:
            return None, "it is over 256 KiB, or nested more than 64 deep"
        return value, value_fault(response.json_schema, value)
    return None, "it is not JSON, and has no fenced block of JSON"


def _depth(value: JsonValue) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, parts), default=0)
