"""Anthropic's `/v1/messages`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from outpost_temporal.testing.script import Fault, Reply, Seen
from outpost_temporal.testing.wire import (
    Entry,
    Frame,
    Json,
    Wire,
    pieces,
    require,
    require_plain_schema,
    sign,
    spoken,
    texts,
    version_of,
)

_STOPS = {
    "end": "end_turn",
    "tool_calls": "tool_use",
    "max_tokens": "max_tokens",
    "refusal": "refusal",
    "context_window": "model_context_window_exceeded",
}
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _entries(body: Json) -> list[Entry]:
    _check_options(body)
    entries = [*spoken("system", body["system"])] if "system" in body else []
    binding = body.get("thinking", {}).get("block_binding") or {}
    used: set[str] = set()
    for message in body["messages"]:
        role, content, earlier = message["role"], message["content"], len(entries)
        require(content, f"{role} messages must have non-empty content")
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            bound_to = block.get("signature", "").partition(".")[2]
            if bound_to and binding.get("prefix_mismatch_behavior") != "drop_block":
                problem = (
                    "Invalid `signature` in `thinking` block. The block is bound to a different conversation"
                )
                require(bound_to == _prefix(body, entries[:earlier]), problem)
            entries += _read_block(role, block, used)
    return entries


def _prefix(body: Mapping[str, Any], entries: Sequence[Entry]) -> str:
    """What a thinking block of a current model is bound to."""
    tools = [{key: tool[key] for key in tool.keys() - {"cache_control"}} for tool in body.get("tools", ())]
    said = [entry for entry in entries if not entry.text.startswith("x-anthropic-billing-header")]
    return sign([json.dumps(tools, sort_keys=True), said])


def _check_options(body: Json) -> None:
    require(body.get("max_tokens"), "max_tokens: Field required")
    version, thinking = version_of(body["model"], "claude"), body.get("thinking", {})
    refused = {"disabled": version >= 5.5, "adaptive": 0 < version < 4.6, "enabled": version >= 5}
    require(not refused.get(thinking.get("type")), f"thinking.type.{thinking.get('type')} is not supported")
    if "budget_tokens" in thinking:
        require(1024 <= thinking["budget_tokens"] < body["max_tokens"], "budget_tokens is out of range")
    for tool in body.get("tools", ()):
        if "input_schema" in tool:
            require_plain_schema(tool["name"], tool["input_schema"])


def _check_images(content: str | list[Json] | None) -> None:
    for part in content if isinstance(content, list) else ():
        if source := part.get("type") == "image" and part["source"]:
            kinds = ("image/png", "image/jpeg", "image/gif", "image/webp")
            require(source["media_type"] in kinds, f"media_type: Input should be one of {kinds}")
            require(len(source["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")


def _read_block(role: str, block: Json, used: set[str]) -> Iterator[Entry]:
    match block["type"]:
        case "text":
            require(block["text"].strip(), "text content blocks must be non-empty")
            yield from spoken(role, block["text"])
        case "thinking":
            signed = block["signature"].partition(".")[0]
            require(signed == sign(block["thinking"]), "Invalid `signature` in `thinking` block")
            yield Entry("thinking", block["thinking"])
        case "redacted_thinking":
            require(block["data"], "Invalid `data` in `redacted_thinking` block")
            yield Entry("thinking", "")
        case "tool_use":
            require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), f"invalid `tool_use` id {block['id']!r}")
            require(block["id"] not in used, f"`tool_use` ids must be unique: {block['id']}")
            require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
            used.add(block["id"])
            yield Entry("call", block["name"], block["id"])
        case "tool_result":
            _check_images(block.get("content"))
            text = "\n".join(texts(block.get("content")))
            require(text or not block.get("is_error"), "content cannot be empty if `is_error` is true")
            yield Entry("result", text, block["tool_use_id"])


def _blocks(seen: Seen, reply: Reply) -> Iterator[tuple[Json, list[Json]]]:
    """Each content block as it starts, with its deltas."""
    if reply.thinking is not None:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(reply.thinking)]
        signature = {"type": "signature_delta", "signature": sign(reply.thinking)}
        if version_of(seen.model, "claude") > 5:
            signature["signature"] += f".{_prefix(seen.body, _entries(dict(seen.body)))}"
        yield {"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature]
    if reply.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(reply.text)]
    for call in reply.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(call.arguments)]
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas


def _frames(seen: Seen, reply: Reply, name: str) -> Iterator[Frame]:
    message: Json = {"id": f"msg_{name}", "type": "message", "role": "assistant", "model": seen.model}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None}
    end: Json = {"delta": {"stop_reason": _STOPS[reply.finish], "stop_sequence": None}}
    if usage := reply.usage:
        message["usage"] = {
            "input_tokens": usage.input - usage.cached - usage.cache_created,
            "cache_read_input_tokens": usage.cached,
            "cache_creation_input_tokens": usage.cache_created,
            "output_tokens": 0,
        }
        if usage.cache_created_1h:
            message["usage"]["cache_creation"] = {
                "ephemeral_1h_input_tokens": usage.cache_created_1h,
                "ephemeral_5m_input_tokens": usage.cache_created - usage.cache_created_1h,
            }
        end["usage"] = {"output_tokens": usage.output}
    so_far = usage.model_copy(update={"output": 0}) if usage else None
    yield Frame({"type": "message_start", "message": message}, usage=so_far)
    yield Frame({"type": "ping"})
    for index, (block, deltas) in enumerate(_blocks(seen, reply)):
        yield Frame({"type": "content_block_start", "index": index, "content_block": block})
        for delta in deltas:
            yield Frame({"type": "content_block_delta", "index": index, "delta": delta}, delta=True)
        yield Frame({"type": "content_block_stop", "index": index})
    yield Frame({"type": "message_delta", **end}, usage=usage)
    yield Frame({"type": "message_stop"})


def _fault(fault: Fault) -> Json:
    kind = fault.code or _ERRORS.get(fault.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": fault.message}}


WIRE = Wire(
    "anthropic", _entries, _frames, _fault, Fault(529, "Overloaded"), lambda fault: Frame(_fault(fault))
)
