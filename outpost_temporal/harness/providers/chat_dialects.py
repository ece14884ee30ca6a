"""Where the servers that imitate Chat Completions differ from it. Each function changes a body or its messages."""

from urllib.parse import urlsplit

from outpost_temporal.domain.model import Model
from outpost_temporal.domain.text import digest
from outpost_temporal.harness.model_names import is_deepseek, is_gemini, is_mistral
from outpost_temporal.harness.providers.blocks import Json, cache_control

_OLLAMA_PORT = 11434


def adapt(body: Json, model: Model, base_url: str | None) -> None:
    server, name = urlsplit(base_url or ""), model.name
    if is_mistral(name) or is_deepseek(name) or server.port == _OLLAMA_PORT:
        _use_max_tokens(body)
    if server.hostname == "api.mistral.ai":
        del body["stream_options"]  # It refuses fields that it does not know, and reports usage unasked.
    if server.hostname == "openrouter.ai" and name.startswith("anthropic/"):
        body["cache_control"] = cache_control(model)  # Otherwise each step pays for the whole conversation.


def adapt_messages(messages: list[Json], model: Model) -> None:
    """`messages` are all that one side says before the other speaks."""
    name = model.name
    if is_mistral(name):
        _for_mistral(messages)
    if is_deepseek(name) and "/" not in name:
        _for_deepseek(messages)
    if is_gemini(name) and not name.startswith("google/"):
        _for_gemini(messages)


def _use_max_tokens(body: Json) -> None:
    """They refuse or ignore the newer name."""
    if "max_completion_tokens" in body:
        body["max_tokens"] = body.pop("max_completion_tokens")


def _for_mistral(messages: list[Json]) -> None:
    """A call's id must be nine letters or digits, and a user may not speak straight after a tool."""
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["id"] = _nine_characters(call["id"])
        if message["role"] == "tool":
            message["tool_call_id"] = _nine_characters(message["tool_call_id"])
    if [message["role"] for message in messages[-2:]] == ["tool", "user"]:
        messages.insert(-1, {"role": "assistant", "content": "I have the results."})


def _nine_characters(id: str) -> str:
    return id if len(id) == 9 and id.isascii() and id.isalnum() else digest(id)[:9]


def _for_deepseek(messages: list[Json]) -> None:
    """When it thinks, it refuses a message with tool calls that lacks the field, such as another model's."""
    for message in messages:
        if "tool_calls" in message and "reasoning" not in message:
            message.setdefault("reasoning_content", "")


def _for_gemini(messages: list[Json]) -> None:
    """It refuses a step whose first call is unsigned. Google documents this value for calls that it did not make."""
    unsigned = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    for message in messages:
        for call in message.get("tool_calls", ())[:1]:
            call.setdefault("extra_content", unsigned)
