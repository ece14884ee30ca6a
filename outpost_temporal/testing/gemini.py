"""Gemini's own API: `generateContent`, its streamed form, and `countTokens`."""

import json
import re
from collections.abc import Iterator, Sequence

from outpost_temporal.domain.usage import Tokens
from outpost_temporal.testing.script import Fault, Reply, Seen
from outpost_temporal.testing.wire import Entry, Frame, Json, Wire, pieces, require, sign, texts

PATH = re.compile(
    r"/v1(?:beta)?/models/(?P<model>[^/:]+):(?P<method>generateContent|streamGenerateContent|countTokens)"
)

_STOPS = {
    "end": "STOP",
    "tool_calls": "STOP",
    "max_tokens": "MAX_TOKENS",
    "refusal": "SAFETY",
    "context_window": "MAX_TOKENS",
}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def _entries(body: Json) -> Iterator[Entry]:
    """A result is paired with its call by the tool's name, since ids are optional."""
    for text in texts(body.get("systemInstruction", {}).get("parts")):
        yield Entry("system", text)
    for content in body["contents"]:
        role = content.get("role", "user")
        require(role in ("user", "model"), "Please use a valid role: user, model.")
        require(content["parts"], "contents.parts must not be empty.")
        for part in content["parts"]:
            if call := part.get("functionCall"):
                yield Entry("call", call["name"], call["name"])
            elif result := part.get("functionResponse"):
                yield Entry("result", "\n".join(map(str, result["response"].values())), result["name"])
            elif part.get("thought"):
                yield Entry("thinking", part.get("text", ""))
            elif part.get("text"):
                yield Entry("user" if role == "user" else "assistant", part["text"])


def _tools(body: Json) -> list[str]:
    """The names of the functions, and of the vendor's own tools such as `googleSearch`."""
    names = []
    for tool in body.get("tools", ()):
        names += [function["name"] for function in tool.get("functionDeclarations", ())]
        names += [key for key in tool if key != "functionDeclarations"]
    return names


def _parts(reply: Reply) -> Iterator[Json]:
    if reply.thinking:
        yield {"text": reply.thinking, "thought": True}
    yield from ({"text": piece} for piece in pieces(reply.text))
    for call in reply.calls:
        arguments = call.input if isinstance(call.input, str) else dict(call.input)
        yield {"functionCall": {"name": call.name, "args": arguments}, "thoughtSignature": sign(call.name)}


def _counts(usage: Tokens, *, thinks: bool) -> Json:
    """Gemini counts thoughts beside the other output. A reply that thinks spends half of its output on that."""
    thoughts = usage.output // 2 if thinks else 0
    counts = {
        "promptTokenCount": usage.input,
        "cachedContentTokenCount": usage.cached,
        "candidatesTokenCount": usage.output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": usage.total,
    }
    return {name: count for name, count in counts.items() if count}


def _frames(seen: Seen, reply: Reply, name: str) -> Iterator[Frame]:
    def chunk(part: Json, **more: str) -> Json:
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **more}
        return {"candidates": [candidate], "modelVersion": seen.model, "responseId": name}

    yield from (Frame(chunk(part), delta=True) for part in [*_parts(reply)] or [{"text": ""}])
    last = chunk({"text": ""}, finishReason=_STOPS[reply.finish])
    if reply.usage:
        last["usageMetadata"] = _counts(reply.usage, thinks=bool(reply.thinking))
    yield Frame(last, usage=reply.usage)


def whole(frames: Sequence[Frame]) -> bytes:
    """The body of a reply that is not streamed: the last chunk, with the parts of all."""
    *earlier, last = (frame.data for frame in frames if isinstance(frame.data, dict))
    content = {"role": "model", "parts": [chunk["candidates"][0]["content"]["parts"][0] for chunk in earlier]}
    return json.dumps(last | {"candidates": [last["candidates"][0] | {"content": content}]}).encode()


def _fault(fault: Fault) -> Json:
    """A fault's `code` is the id of the quota that it ran into, such as `GenerateRequestsPerDayPerProject`."""
    error: Json = {
        "code": fault.status,
        "message": fault.message,
        "status": _STATUSES.get(fault.status, "INTERNAL"),
    }
    if fault.code:
        violations = [{"quotaId": fault.code}]
        error["details"] = [
            {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": violations}
        ]
    return {"error": error}


WIRE = Wire(
    "gemini",
    _entries,
    _frames,
    _fault,
    Fault(503, "The model is overloaded. Please try again later."),
    lambda fault: Frame(_fault(fault)),
    tools=_tools,
)
