"""OpenAI's `/v1/chat/completions`, with thinking as compatible servers send it.

A model named as Gemini's, Mistral's or DeepSeek's are gets that vendor's own rules too.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from outpost_temporal.testing.script import Reply, Seen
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
    version_of,
)

_STOPS = {
    "end": "stop",
    "tool_calls": "tool_calls",
    "max_tokens": "length",
    "refusal": "content_filter",
    "context_window": "model_length",
}
_MISTRAL = re.compile(r"[a-z]+stral-")


def _check_openai(body: Json) -> None:
    effort, version = body.get("reasoning_effort"), version_of(body["model"], "^gpt")
    require_openai_options(body, effort)
    reasons = effort != "none" and (version >= 5.6 or (version >= 5.4 and effort))
    require(
        not (reasons and body.get("tools")),
        f"Function tools with reasoning_effort are not supported for {body['model']} in /v1/chat/completions. "
        "Please use /v1/responses instead.",
    )


def _check_mistral(body: Json) -> None:
    require("max_completion_tokens" not in body, "max_completion_tokens: Extra inputs are not permitted")
    for before, message in pairwise(body["messages"]):
        require(
            (before["role"], message["role"]) != ("tool", "user"), "Unexpected role 'user' after role 'tool'"
        )
        for call in message.get("tool_calls", ()):
            require(
                re.fullmatch("[a-zA-Z0-9]{9}", call["id"]), "Tool call id must be a-z, A-Z, 0-9, of length 9"
            )


def _check_calls(model: str, message: Json) -> None:
    first = message["tool_calls"][0]
    if model.startswith("gemini-3"):
        signature = first.get("extra_content", {}).get("google", {}).get("thought_signature")
        valid = (sign(first["function"]["name"]), "skip_thought_signature_validator")
        require(signature in valid, "Function call is missing a thought_signature")
    if model.startswith("deepseek-"):
        require(
            "reasoning_content" in message, "The reasoning_content in the thinking mode must be passed back"
        )


def _entries(body: Json) -> Iterator[Entry]:
    _check_openai(body)
    if _MISTRAL.match(body["model"]):
        _check_mistral(body)
    for message in body["messages"]:
        content, calls = message.get("content"), message.get("tool_calls")
        if calls:
            _check_calls(body["model"], message)
        if message["role"] == "tool":
            require(
                "image_url" not in str(content) or isinstance(content, str), "Images are only for role 'user'"
            )
            yield Entry("result", "\n".join(texts(content)), message["tool_call_id"])
        elif (message["role"], content) == ("assistant", "") and body["model"].startswith("gpt-"):
            pass  # OpenAI accepts this. Mistral does not.
        elif content or not calls:
            yield from spoken(message["role"], content)
        for call in calls or ():
            yield Entry("call", call["function"]["name"], call["id"])


def _deltas(model: str, reply: Reply) -> Iterator[Json]:
    if _MISTRAL.match(model) and reply.thinking:
        for piece in pieces(reply.thinking):
            yield {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]}
        yield from ({"content": [{"type": "text", "text": piece}]} for piece in pieces(reply.text))
    else:
        yield from ({"reasoning_content": piece} for piece in pieces(reply.thinking or ""))
        yield from ({"content": piece} for piece in pieces(reply.text))
    for index, call in enumerate(reply.calls):
        start: Json = {
            "index": index,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": ""},
        }
        if model.startswith("gemini-") and index == 0:
            start["extra_content"] = {"google": {"thought_signature": sign(call.name)}}
        yield {"tool_calls": [start]}
        for piece in pieces(call.arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _frames(seen: Seen, reply: Reply, name: str) -> Iterator[Frame]:
    head = {"id": f"chatcmpl-{name}", "object": "chat.completion.chunk", "created": 0, "model": seen.model}

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield Frame(chunk({"role": "assistant", "content": ""}))
    yield from (Frame(chunk(delta), delta=True) for delta in _deltas(seen.model, reply))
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


WIRE = Wire(
    "openai", _entries, _frames, openai_fault, OPENAI_OVERLOADED, lambda fault: Frame(openai_fault(fault))
)
