"""OpenAI's `/v1/responses`, as it behaves with `store` off."""

from collections.abc import Iterator

from outpost_temporal.testing.script import Call, Fault, Reply, Seen
from outpost_temporal.testing.wire import (
    OPENAI_OVERLOADED,
    Entry,
    Frame,
    Json,
    Wire,
    openai_fault,
    pieces,
    require,
    require_openai_options,
    sign,
    spoken,
    texts,
)

_INCOMPLETE = {
    "max_tokens": "max_output_tokens",
    "refusal": "content_filter",
    "context_window": "max_output_tokens",
}

# An output item as it starts, the events that fill it, and the item when it is done.
_Item = tuple[Json, list[Json], Json]


def _entries(body: Json) -> Iterator[Entry]:
    require_openai_options(body, (body.get("reasoning") or {}).get("effort"))
    if body.get("instructions"):
        yield Entry("system", body["instructions"])
    items = body["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        match item.get("type", "message"):
            case "message":
                yield from spoken(item["role"], item["content"])
            case "reasoning":
                text = "".join(texts(item["summary"]))
                require(item.get("encrypted_content") == sign(text), "The encrypted content is not valid")
                yield Entry("thinking", text)
            case "function_call":
                yield Entry("call", item["name"], item["call_id"])
            case "function_call_output":
                yield Entry("result", "\n".join(texts(item["output"])), item["call_id"])


def _filling(part: Json, holder: str, text: str, **place: int) -> list[Json]:
    """The events that stream one part of an item, named after its `holder` and its `text`."""
    return [
        {"type": f"response.{holder}.added", "part": {**part, "text": ""}, **place},
        *({"type": f"response.{text}.delta", "delta": piece, **place} for piece in pieces(part["text"])),
        {"type": f"response.{text}.done", "text": part["text"], **place},
        {"type": f"response.{holder}.done", "part": part, **place},
    ]


def _reasoning(text: str, name: str) -> _Item:
    item = {"type": "reasoning", "id": f"rs_{name}", "summary": []}
    part = {"type": "summary_text", "text": text}
    events = _filling(part, "reasoning_summary_part", "reasoning_summary_text", summary_index=0)
    return item, events, {**item, "summary": [part], "encrypted_content": sign(text)}


def _message(text: str, name: str) -> _Item:
    item: Json = {"type": "message", "id": f"msg_{name}", "role": "assistant", "status": "in_progress"}
    part = {"type": "output_text", "text": text, "annotations": []}
    events = _filling(part, "content_part", "output_text", content_index=0)
    return {**item, "content": []}, events, {**item, "content": [part], "status": "completed"}


def _call(call: Call) -> _Item:
    item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
    if call.namespace:
        item["namespace"] = call.namespace
    events = [{"type": "response.function_call_arguments.delta", "delta": p} for p in pieces(call.arguments)]
    events.append({"type": "response.function_call_arguments.done", "arguments": call.arguments})
    done = {**item, "arguments": call.arguments, "status": "completed"}
    return {**item, "arguments": "", "status": "in_progress"}, events, done


def _events(seen: Seen, reply: Reply, name: str) -> Iterator[Json]:
    items = [] if reply.thinking is None else [_reasoning(reply.thinking, name)]
    items += [_message(reply.text, name)] if reply.text else []
    items += map(_call, reply.calls)
    response = {"id": f"resp_{name}", "object": "response", "created_at": 0, "model": seen.model}
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}
    for index, (item, events, done) in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield from ({**event, "output_index": index, "item_id": item["id"]} for event in events)
        yield {"type": "response.output_item.done", "output_index": index, "item": done}
    response |= {"status": "completed", "output": [done for _, _, done in items]}
    if reason := _INCOMPLETE.get(reply.finish):
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if usage := reply.usage:
        response["usage"] = {
            "input_tokens": usage.input,
            "input_tokens_details": {
                "cached_tokens": usage.cached,
                "cache_write_tokens": usage.cache_created,
            },
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total,
        }
    yield {"type": f"response.{response['status']}", "response": response}


def _frames(seen: Seen, reply: Reply, name: str) -> Iterator[Frame]:
    for number, event in enumerate(_events(seen, reply, name)):
        usage = reply.usage if "usage" in event.get("response", ()) else None
        yield Frame({**event, "sequence_number": number}, delta="delta" in event, usage=usage)


def _broken(fault: Fault) -> Frame:
    code = fault.code or ("server_error" if fault.status >= 500 else "invalid_prompt")
    failed = {"status": "failed", "error": {"code": code, "message": fault.message}}
    return Frame({"type": "response.failed", "response": failed})


WIRE = Wire("openai-responses", _entries, _frames, openai_fault, OPENAI_OVERLOADED, _broken)
