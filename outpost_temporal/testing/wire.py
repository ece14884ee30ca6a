"""What the wire formats share: the rules of a valid conversation, and the frames of a stream."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from outpost_temporal.domain.usage import Tokens
from outpost_temporal.testing.script import Fault, Format, Reply, Seen

Json = dict[str, Any]


class Refused(Exception):
    """A request that the vendor would answer with a 400."""


class Entry(NamedTuple):
    """One block of a request. `id` pairs a call with its result."""

    kind: Literal["system", "user", "thinking", "assistant", "call", "result"]
    text: str
    id: str = ""


@dataclass(frozen=True)
class Frame:
    """A server-sent event. `delta` marks content; `usage` is the running total that it reports."""

    data: Json | str
    delta: bool = False
    usage: Tokens | None = None

    def __bytes__(self) -> bytes:
        if isinstance(self.data, str):
            return f"data: {self.data}\n\n".encode()
        name = f"event: {self.data['type']}\n" if "type" in self.data else ""
        return f"{name}data: {json.dumps(self.data)}\n\n".encode()


def _tool_names(body: Json) -> list[str]:
    return [tool.get("function", tool).get("name") or tool["type"] for tool in body.get("tools", ())]


@dataclass(frozen=True)
class Wire:
    """One vendor API. `frames` gets the request, the reply and an id for the response."""

    format: Format
    entries: Callable[[Json], Iterable[Entry]]
    frames: Callable[[Seen, Reply, str], Iterable[Frame]]
    fault: Callable[[Fault], Json]
    overloaded: Fault
    broken: Callable[[Fault], Frame]
    """The event with which a stream ends in an error."""
    tools: Callable[[Json], list[str]] = _tool_names


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Refused(problem)


def version_of(model: str, family: str) -> float:
    """5.5 for `claude-opus-5-5` or `gpt-5.5`, and 0 for a model of another family."""
    found = re.search(rf"{family}(?:-[a-z]+)?-(\d)(?:[.-](\d)\b)?", model)
    return float(f"{found[1]}.{found[2] or 0}") if found else 0


def require_plain_schema(tool: str, schema: Json) -> None:
    require(schema.get("type") == "object", f"{tool}: the schema's type must be 'object'")
    combinations = schema.keys() & {"anyOf", "oneOf", "allOf"}
    require(not combinations, f"{tool}: the schema does not support oneOf, allOf, or anyOf at the top level")


def require_openai_options(body: Json, effort: str | None) -> None:
    """The rules that OpenAI's two APIs share."""
    model, version = body["model"], version_of(body["model"], "^gpt")
    require(not (effort and 0 < version < 5), f"Unsupported parameter: {model} takes no reasoning effort")
    always_reasons = version == 5 or re.match(r"o\d", model)
    require(
        not (effort == "none" and always_reasons), f"Unsupported value: 'none' is not supported with {model}"
    )
    for function in (
        tool.get("function", tool) for tool in body.get("tools", ()) if tool["type"] == "function"
    ):
        schema = function.get("parameters", {"type": "object"})
        require_plain_schema(function["name"], schema)
        foreign = re.search(r'"pattern": "[^"]*\\\\p\{', json.dumps(schema))
        require(not foreign, f"Invalid schema for function {function['name']!r}: a pattern is not a 'regex'")


def sign(content: object) -> str:
    """A signature that can be checked later without any state."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]


def pieces(text: str) -> list[str]:
    """The text as up to three deltas."""
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def texts(content: str | list[Json] | None) -> list[str]:
    """The texts of a `content` field, which every API allows to be a string or a list of parts."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or () if "text" in part]


def spoken(role: str, content: str | list[Json] | None) -> Iterator[Entry]:
    """The entries of a message's content, none of which may be empty."""
    require(role in ("system", "developer", "user", "assistant"), f"unknown role {role!r}")
    require(content, f"{role} messages must have non-empty content")
    for text in texts(content):
        require(text, "text content blocks must be non-empty")
        yield Entry("user" if role == "user" else "assistant" if role == "assistant" else "system", text)


def count_steps(entries: Sequence[Entry]) -> int:
    """Count the assistant's turns, and refuse unless each call's result comes straight after its turn."""
    steps, in_turn = 0, False
    waiting: list[str] = []
    for kind, _, call_id in entries:
        if kind == "system":
            continue
        assistant = kind not in ("user", "result")
        if kind == "result":
            require(call_id in waiting, f"the tool result {call_id} has no call in the previous turn")
            waiting.remove(call_id)
        elif not (assistant and in_turn):
            require(not waiting, f"tool calls have no result straight after them: {waiting}")
            steps += assistant
        if kind == "call":
            waiting.append(call_id)
        in_turn = assistant
    require(not waiting, f"tool calls have no result straight after them: {waiting}")
    return steps


OPENAI_OVERLOADED = Fault(503, "Overloaded", "server_is_overloaded")


def openai_fault(fault: Fault) -> Json:
    kind = "server_error" if fault.status >= 500 else "invalid_request_error"
    return {
        "error": {"message": fault.message, "type": fault.code or kind, "param": None, "code": fault.code}
    }
