"""OpenAI's Chat Completions API, and the servers that imitate it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from outpost_temporal.domain.messages import Block
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import Delta, ModelRequest, Reply
from outpost_temporal.harness.providers import blocks, chat_dialects, extras
from outpost_temporal.harness.providers.blocks import Json, Role, Stop
from outpost_temporal.harness.providers.encoder import Encoder
from outpost_temporal.harness.providers.failures import StreamFailed
from outpost_temporal.harness.providers.openai_common import OpenAIProvider, effort, function, tokens
from outpost_temporal.harness.providers.streaming import Reader

# Compatible servers stream thinking under one of these names, and take it back under the same.
_THINKING = ("reasoning_content", "reasoning")
_STOPS: dict[str, Stop] = {"length": "max_tokens", "content_filter": "refusal"}
# With such a finish reason the reply broke off. Each server has its own words, as it has for a normal end.
_BROKE_OFF = re.compile(r"error|abort|cancel|timeout|malformed|recitation|insufficient|model_length", re.I)
_NO_CALL = (
    "The server said that the model had called a tool, but sent only text, which was taken as the answer. "
    "The work may be unfinished. Check the server's parser of tool calls."
)
"""Not a failure, since some servers end every reply that way."""
_KNOWN = ("role", "index", "content", "refusal", "tool_calls", *_THINKING)


class OpenAI(OpenAIProvider):
    """Chat Completions: OpenAI itself, or a compatible server such as Ollama or vLLM at `base_url`.

    `client` is your own async client, such as `openai.AsyncAzureOpenAI`, and brings its own credentials.
    `api_key_env=False` sends none.
    """

    _path = "/chat/completions"

    def _exchange(self, request: ModelRequest, origin: str) -> tuple[Json, Reader]:
        model = request.model
        system = [{"role": "system", "content": request.system}] if request.system.strip() else []
        fields = {
            "model": model.name,
            "stream": True,
            "stream_options": {"include_usage": True},
            "messages": [*system, *_Encoder.of(request, origin).items],
            "tools": [{"type": "function", "function": function(tool)} for tool in request.tools],
            "max_completion_tokens": model.max_output_tokens,
            "reasoning_effort": effort(model),
        }
        body = {name: value for name, value in fields.items() if value}
        chat_dialects.adapt(body, model, self.base_url)
        return body, _Reader(origin)


class _Encoder(Encoder):
    def encode(self, role: Role, content: list[Block]) -> list[Json]:
        messages = [*_encode_user(content, self.model)] if role == "user" else [_encode_assistant(content)]
        chat_dialects.adapt_messages(messages, self.model)
        return messages


def _encode_user(content: list[Block], model: Model) -> Iterator[Json]:
    """A tool's message can hold only text, so its images follow as the user's."""
    parts: list[Json] = []
    for block in content:
        if block.type == "tool_result":
            yield {"role": "tool", "tool_call_id": block.call_id, "content": blocks.output(block)}
            parts += [
                {"type": "image_url", "image_url": {"url": each.url}} for each in blocks.images(block, model)
            ]
        elif block.type == "text":
            parts.append({"type": "text", "text": block.text})
    if parts:
        is_one_text = len(parts) == 1 and "text" in parts[0]
        yield {"role": "user", "content": parts[0]["text"] if is_one_text else parts}


def _encode_assistant(content: list[Block]) -> Json:
    message: Json = {"role": "assistant"}
    texts: list[str] = []
    for block, fields in extras.paired(content):
        if block.type == "tool_call":
            called = {"name": block.name, "arguments": blocks.input_text(block)}
            call = {"id": block.id, "type": "function", "function": called, **fields}
            message.setdefault("tool_calls", []).append(call)
        elif block.type == "text":
            texts.append(block.text)
        elif block.type == "reasoning" and isinstance(block.raw, dict):
            message |= block.raw
    text = "\n\n".join(texts)
    if other_parts := message.get("content"):
        return message | {"content": [*other_parts, {"type": "text", "text": text}] if text else other_parts}
    return message | {"content": text or None}


@dataclass
class _Call:
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    unknown: Json = field(default_factory=dict)

    def gives_way_to(self, call_id: str | None) -> bool:
        """Whether a named piece at its index begins another call. Some servers give all calls one index, or none."""
        if call_id:
            return bool(self.name) and call_id != self.id
        try:
            return bool(self.name) and isinstance(json.loads("".join(self.arguments)), dict)
        except ValueError:
            return False


class _Reader:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._unknown: Json = {}
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._tokens: Tokens | None = None
        self._finish = ""
        self._error: object = None

    def read(self, event: Json) -> Iterator[Delta | Tokens]:
        for choice in event.get("choices") or ():
            yield Delta(self._read_delta(choice.get("delta") or {}))
            self._finish = choice.get("finish_reason") or self._finish
            self._error = choice.get("error") or self._error
        if counts := tokens(event.get("usage"), "prompt_tokens", "completion_tokens"):
            self._tokens = counts
            yield counts

    def _read_delta(self, delta: Json) -> str:
        """Take in a piece of the message, and return its text."""
        unknown, text = extras.unknown_fields(delta, _KNOWN), delta.get("content") or ""
        if isinstance(text, list):  # Mistral sends parts, of which some are thinking.
            if other_parts := [part for part in text if part.get("type") != "text"]:
                unknown["content"] = other_parts
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        self._unknown = extras.joined(self._unknown, unknown)
        self._pieces["content"].append(text)
        for name in ("refusal", *_THINKING):
            if delta.get(name):
                self._pieces[name].append(delta[name])
        for part in delta.get("tool_calls") or ():
            self._read_call(part)
        return text

    def _read_call(self, part: Json) -> None:
        index, call_id, called = part.get("index"), part.get("id"), part.get("function") or {}
        call = self._open.get(index)
        if call is None or (called.get("name") and call.gives_way_to(call_id)):
            call = self._open[index] = _Call(call_id)
            self._calls.append(call)
        call.name = called.get("name") or call.name
        arguments = called.get("arguments") or ""
        call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        call.unknown = extras.joined(
            call.unknown, extras.unknown_fields(part, ("index", "id", "type", "function"))
        )

    def reply(self) -> Reply | None:
        if not self._finish:
            return None
        if _BROKE_OFF.search(self._finish):
            raise StreamFailed(self._error or self._finish)
        whole = {name: "".join(pieces) for name, pieces in self._pieces.items()}
        content = extras.of_message(self._origin, self._unknown)
        if name := next((name for name in _THINKING if name in whole), None):
            content.append(blocks.received_reasoning(whole[name], self._origin, {name: whole[name]}))
        content += blocks.received_text(whole.get("content", "") + whole.get("refusal", ""))
        for call in self._calls:
            content += extras.of_next_block(self._origin, call.unknown)
            content.append(blocks.received_call(call.id, call.name, "".join(call.arguments)))
        stop: Stop = "refusal" if "refusal" in whole else _STOPS.get(self._finish, "end")
        lacks_call = self._finish in ("tool_calls", "function_call") and not self._calls
        return Reply(blocks.received_message(content), stop, self._tokens, _NO_CALL if lacks_call else None)
