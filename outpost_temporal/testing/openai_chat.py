"""OpenAI's `/v1/chat/completions`, with thinking as compatible servers send it."""

from collections.abc import Iterator

from outpost_temporal.testing.script import Fault, Reply, Seen
from outpost_temporal.testing.wire import Entry, Frame, Json, Wire, openai_fault, pieces, spoken, texts

_STOPS = {"end": "stop", "tool_calls": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


def _entries(body: Json) -> Iterator[Entry]:
    for message in body["messages"]:
        content, calls = message.get("content"), message.get("tool_calls")
        if message["role"] == "tool":
            yield Entry("result", "\n".join(texts(content)), message["tool_call_id"])
        elif content or not calls:
            yield from spoken(message["role"], content)
        for call in calls or ():
            yield Entry("call", call["function"]["name"], call["id"])


def _deltas(reply: Reply) -> Iterator[Json]:
    yield from ({"reasoning_content": piece} for piece in pieces(reply.thinking or ""))
    yield from ({"content": piece} for piece in pieces(reply.text))
    for index, call in enumerate(reply.calls):
        function = {"name": call.name, "arguments": ""}
        yield {"tool_calls": [{"index": index, "id": call.id, "type": "function", "function": function}]}
        for piece in pieces(call.arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _frames(seen: Seen, reply: Reply, name: str) -> Iterator[Frame]:
    head = {"id": f"chatcmpl-{name}", "object": "chat.completion.chunk", "created": 0, "model": seen.model}

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield Frame(chunk({"role": "assistant", "content": ""}))
    yield from (Frame(chunk(delta), delta=True) for delta in _deltas(reply))
    yield Frame(chunk({}, _STOPS[reply.finish]))
    if (usage := reply.usage) and seen.body.get("stream_options", {}).get("include_usage"):
        details = {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_created}
        counts = {
            "prompt_tokens": usage.input,
            "prompt_tokens_details": details,
            "completion_tokens": usage.output,
            "total_tokens": usage.total,
        }
        yield Frame({**head, "choices": [], "usage": counts}, usage=usage)
    yield Frame("[DONE]")


_OVERLOADED = Frame(openai_fault(Fault(503, "Overloaded", "server_is_overloaded")))

WIRE = Wire("openai", _entries, _frames, openai_fault, _OVERLOADED)
