"""OpenAI's Chat Completions API, and the servers that imitate it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from outpost_temporal.domain.messages import Block, ToolCall
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import Delta, ModelRequest, Reply
from outpost_temporal.harness.providers import blocks
from outpost_temporal.harness.providers.blocks import Json, Role, Stop
from outpost_temporal.harness.providers.failures import StreamFailed
from outpost_temporal.harness.providers.openai_sdk import OpenAIProvider, function, tokens
from outpost_temporal.harness.providers.sdk import Reader

# Compatible servers stream thinking under one of these names, and take it back under the same.
_THINKING = ("reasoning_content", "reasoning")
_STOPS: dict[str, Stop] = {"length": "max_tokens", "content_filter": "refusal"}


class OpenAI(OpenAIProvider):
    """Chat Completions: OpenAI itself, or a compatible server such as Ollama or vLLM at `base_url`.

    `client` is your own async client, such as `openai.AsyncAzureOpenAI`, and brings its own credentials.
    `api_key_env=False` sends none.
    """

    _path = "/chat/completions"

    def _body(self, request: ModelRequest, origin: str) -> Json:
        model = request.model
        messages = [{"role": "system", "content": request.system}] if request.system.strip() else []
        for role, content in blocks.sendable(request.messages, origin):
            messages += _encode(role, content)
        body = {
            "model": model.name,
            "stream": True,
            "stream_options": {"include_usage": True},
            "messages": messages,
            "tools": [{"type": "function", "function": function(tool)} for tool in request.tools],
            "max_completion_tokens": model.max_output_tokens,
            "reasoning_effort": model.reasoning,
        }
        return {name: value for name, value in body.items() if value}

    def _reader(self, origin: str) -> Reader:
        return _Reader(origin)


def _encode(role: Role, content: list[Block]) -> Iterator[Json]:
    message: Json = {}
    texts: list[str] = []
    for block in content:
        if block.type == "tool_result":
            yield {"role": "tool", "tool_call_id": block.call_id, "content": blocks.output(block)}
        elif block.type == "tool_call":
            message.setdefault("tool_calls", []).append(_encode_call(block))
        elif block.type == "text":
            texts.append(block.text)
        elif isinstance(block.raw, dict):
            message |= block.raw
    if role == "user" and len(texts) > 1:
        yield {"role": role, "content": [{"type": "text", "text": text} for text in texts]}
    elif texts or message:
        yield {"role": role, "content": "\n\n".join(texts) or None, **message}


def _encode_call(call: ToolCall) -> Json:
    called = {"name": call.name, "arguments": blocks.input_text(call)}
    return {"id": call.id, "type": "function", "function": called}


@dataclass
class _Call:
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class _Reader:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._tokens: Tokens | None = None
        self._finish = ""

    def read(self, event: Json) -> Iterator[Delta | Tokens]:
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            for name in ("content", "refusal", *_THINKING):
                if delta.get(name):
                    self._pieces[name].append(delta[name])
            for part in delta.get("tool_calls") or ():
                self._read_call(part)
            self._finish = choice.get("finish_reason") or self._finish
            if self._finish == "error":
                raise StreamFailed(choice.get("error"))
            yield Delta(delta.get("content") or "")
        if counts := tokens(event.get("usage"), "prompt_tokens", "completion_tokens"):
            self._tokens = counts
            yield counts

    def _read_call(self, part: Json) -> None:
        index, call_id, called = part.get("index"), part.get("id"), part.get("function") or {}
        call = self._open.get(index)
        # Some servers give every call the same index, or none, so a name with a new id starts one too.
        if call is None or (called.get("name") and call.name and call_id and call_id != call.id):
            call = self._open[index] = _Call(call_id)
            self._calls.append(call)
        call.name = called.get("name") or call.name
        call.arguments.append(called.get("arguments") or "")

    def reply(self) -> Reply | None:
        if not self._finish:
            return None
        whole = {name: "".join(pieces) for name, pieces in self._pieces.items()}
        content: list[Block] = []
        if name := next((name for name in _THINKING if name in whole), None):
            content.append(blocks.received_reasoning(whole[name], self._origin, {name: whole[name]}))
        content += blocks.received_text(whole.get("content", "") + whole.get("refusal", ""))
        content += [blocks.received_call(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        stop: Stop = "refusal" if "refusal" in whole else _STOPS.get(self._finish, "end")
        return Reply(blocks.received_message(content), stop, self._tokens)
