"""Anthropic's Messages API."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Block
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import Delta, ModelRequest, Reply
from outpost_temporal.harness.providers import blocks
from outpost_temporal.harness.providers.blocks import Json, Stop
from outpost_temporal.harness.providers.sdk import Reader, SdkProvider

# The API has no default. This is the most that every model since Claude 4 accepts.
_MAX_TOKENS = 32_000
_CACHE = {"cache_control": {"type": "ephemeral"}}
_NOT_IN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


class Anthropic(SdkProvider):
    """Claude, with prompt caching.

    `client` is your own async client, such as `anthropic.AsyncAnthropicBedrock`, and brings its own
    credentials. `api_key_env=False` sends none.
    """

    vendor = "anthropic"
    _client_class = "AsyncAnthropic"
    _path = "/v1/messages"

    def __init__(
        self,
        *,
        base_url: str | None = None,
        api_key_env: str | Literal[False] = "ANTHROPIC_API_KEY",
        client: object = None,
    ) -> None:
        super().__init__(base_url, api_key_env, client)

    def prepare(self, model: Model) -> None:
        if model.reasoning == "minimal":
            raise OutpostError("configuration", "Anthropic has no reasoning level 'minimal': use 'low'.")
        super().prepare(model)

    def _body(self, request: ModelRequest, origin: str) -> Json:
        model, ids = request.model, _CallIds()
        messages: list[Json] = [
            {"role": role, "content": [_encode(block, ids) for block in content]}
            for role, content in blocks.sendable(request.messages, origin)
        ]
        # The last mark writes the cache. The one before reads what the previous step wrote, which the
        # API would not find by itself more than 20 blocks back.
        for message in messages[-3:]:
            if message["role"] == "user":
                message["content"][-1] |= _CACHE
        body: Json = {"model": model.name, "stream": True, "messages": messages}
        body["max_tokens"] = model.max_output_tokens or _MAX_TOKENS
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **_CACHE}]
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": dict(tool.schema)}
                for tool in request.tools
            ]
        if model.reasoning == "none":
            body["thinking"] = {"type": "disabled"}
        elif model.reasoning:
            body |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": model.reasoning}}
        return body

    def _reader(self, origin: str) -> Reader:
        return _Reader(origin)


class _CallIds:
    """Ids that Anthropic accepts. A conversation begun elsewhere may repeat them, or use other characters."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._latest: dict[str, str] = {}

    def of_call(self, original: str) -> str:
        name = _NOT_IN_ID.sub("_", original)
        while name in self._taken:
            name = f"{name}_{len(self._taken)}"
        self._taken.add(name)
        self._latest[original] = name
        return name

    def of_result(self, original: str) -> str:
        return self._latest.get(original, original)


def _encode(block: Block, ids: _CallIds) -> Any:
    match block.type:
        case "text":
            return {"type": "text", "text": block.text}
        case "reasoning":
            return block.raw
        case "tool_call":
            arguments = blocks.input_object(block)
            return {"type": "tool_use", "id": ids.of_call(block.id), "name": block.name, "input": arguments}
        case "tool_result":
            result = {"content": blocks.output(block), "is_error": block.is_error}
            return {"type": "tool_result", "tool_use_id": ids.of_result(block.call_id), **result}


class _Reader:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._started: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._counts: dict[str, int] = {}
        self._final: Tokens | None = None
        self._stop = ""
        self._ended = False

    def read(self, event: Json) -> Iterator[Delta | Tokens]:
        match event.get("type"):
            case "message_start":
                if tokens := self._count(event["message"].get("usage")):
                    yield tokens
            case "content_block_start":
                self._started[event["index"]] = event["content_block"]
            case "content_block_delta":
                for field, piece in event["delta"].items():
                    self._pieces[event["index"], field].append(piece)
                yield Delta(event["delta"].get("text", ""))
            case "message_delta":
                self._stop = event["delta"].get("stop_reason") or self._stop
                if tokens := self._count(event.get("usage")):
                    self._final = tokens
                    yield tokens
            case "message_stop":
                self._ended = True

    def reply(self) -> Reply | None:
        if not self._ended:
            return None
        message = blocks.received_message(block for index in self._started for block in self._decode(index))
        return Reply(message, _STOPS.get(self._stop, "end"), self._final)

    def _count(self, usage: Json | None) -> Tokens | None:
        """The counts are running totals, and a later event leaves out those that have not changed."""
        if not usage:
            return None
        self._counts |= {name: count for name, count in usage.items() if count}
        cached = self._counts.get("cache_read_input_tokens", 0)
        created = self._counts.get("cache_creation_input_tokens", 0)
        fresh, output = self._counts.get("input_tokens", 0), self._counts.get("output_tokens", 0)
        tokens = Tokens(input=fresh + cached + created, cached=cached, cache_created=created, output=output)
        return tokens if tokens.total else None

    def _decode(self, index: int) -> Iterator[Block]:
        block = self._started[index]

        def whole(field: str) -> str:
            return "".join([block.get(field) or "", *self._pieces[index, field]])

        match block["type"]:
            case "text":
                yield from blocks.received_text(whole("text"))
            case "thinking":
                raw = {**block, "thinking": whole("thinking"), "signature": whole("signature")}
                yield blocks.received_reasoning(
                    raw["thinking"], self._origin, raw if raw["signature"] else None
                )
            case "redacted_thinking":
                yield blocks.received_reasoning("", self._origin, block)
            case "tool_use":
                arguments = whole("partial_json") or json.dumps(block.get("input") or {})
                yield blocks.received_call(block["id"], block["name"], arguments)
