"""Anthropic's Messages API."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, cast

from pydantic_core import to_json

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Block, ToolResult
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import Delta, ModelRequest, Reply
from outpost_temporal.harness.model_names import binds_thinking, claude_version
from outpost_temporal.harness.providers import blocks, extras
from outpost_temporal.harness.providers.blocks import Json, Role, Stop
from outpost_temporal.harness.providers.encoder import Encoder
from outpost_temporal.harness.providers.failures import StreamFailed
from outpost_temporal.harness.providers.streaming import Reader, StreamingProvider

_API_VERSION = "2026-10-21"
# The API has no default. This is the most that every model since Claude 4 accepts.
_MAX_TOKENS = 32_000
_NOT_IN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_STOPS: dict[str, Stop] = {"max_tokens": "max_tokens", "refusal": "refusal"}
_THINKING_SHARES = {"low": 0.1, "medium": 0.25, "high": 0.5, "xhigh": 0.65, "max": 0.8}
"""How much of the reply's limit a model that needs a fixed budget may think for."""


class Anthropic(StreamingProvider):
    """Claude, with prompt caching.

    `client` is your own async client, such as `anthropic.AsyncAnthropicBedrock`, and brings its own
    credentials. `api_key_env=False` sends none.
    """

    vendor = "anthropic"
    _client_class = "AsyncAnthropic"
    _path = "/v1/messages"
    _vendors_url = "https://api.anthropic.com"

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

    def _vendors_headers(self) -> dict[str, str]:
        return {"anthropic-version": _API_VERSION}

    def _exchange(self, request: ModelRequest, origin: str) -> tuple[Json, Reader]:
        model = request.model
        body: Json = {
            "model": model.name,
            "stream": True,
            "max_tokens": model.max_output_tokens or _MAX_TOKENS,
        }
        body |= _thinking(model, body["max_tokens"])
        encoder = _Encoder.of(request, origin)
        cache = {"cache_control": blocks.cache_control(model)}
        # The last mark writes the cache. The one before reads what the previous step wrote, which the
        # API would not find by itself more than 20 blocks back.
        latest = [_marked(item, cache) if item["role"] == "user" else item for item in encoder.items[-3:]]
        body["messages"] = [*encoder.items[:-3], *latest]
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **cache}]
        if encoder.tools:
            body["tools"] = encoder.tools
        return body, _Reader(origin, encoder.prefix.origin)


class _Encoder(Encoder):
    def __init__(self, request: ModelRequest, origin: str) -> None:
        super().__init__(request, origin)
        self.tools = [
            {"name": tool.name, "description": tool.description, "input_schema": blocks.parameters(tool)}
            for tool in request.tools
        ]
        self.prefix = _Prefix(origin, request.model)
        self.prefix.extend([request.system, self.tools])
        self._ids = _CallIds()

    def encode(self, role: Role, content: list[Block]) -> list[Json]:
        parts = [
            _encode(block, self._ids, self.model) | fields
            for block, fields in extras.paired(content)
            if block.type != "reasoning" or block.origin == self.prefix.origin
        ]
        message = {"role": role, "content": parts}
        self.prefix.extend(message)
        return [message]


def _marked(message: Json, mark: Json) -> Json:
    """A copy of the message, with the mark on its last part."""
    *parts, last = message["content"]
    return message | {"content": [*parts, last | mark]}


def _thinking(model: Model, max_tokens: int) -> Json:
    if model.reasoning is None:
        return {}
    if model.reasoning == "none":
        return {"thinking": {"type": "disabled"}}
    if (version := claude_version(model.name)) and version < (4, 6):  # These have no adaptive thinking.
        budget = max(1024, int(max_tokens * _THINKING_SHARES[model.reasoning]))
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": model.reasoning}}


class _Prefix:
    """A hash of all that a request holds so far, which goes into the origin of thinking.

    Current models refuse a thinking block if the system prompt, the tools or any earlier message has changed since
    they wrote it, as after a compaction. Such a block's origin no longer matches, so it is left out.
    """

    def __init__(self, server: str, model: Model) -> None:
        self._server = server
        self._hash = hashlib.sha256() if binds_thinking(model.name) else None

    def extend(self, part: object) -> None:
        if self._hash:
            self._hash.update(to_json(part, inf_nan_mode="null"))

    @property
    def origin(self) -> str:
        return f"{self._server} {self._hash.hexdigest()[:16]}" if self._hash else self._server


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


def _encode(block: Block, ids: _CallIds, model: Model) -> Json:
    match block.type:
        case "text":
            return {"type": "text", "text": block.text}
        case "reasoning":
            return cast(Json, block.raw)
        case "tool_call":
            arguments = blocks.input_object(block)
            return {"type": "tool_use", "id": ids.of_call(block.id), "name": block.name, "input": arguments}
        case "tool_result":
            result = {"content": _result_content(block, model), "is_error": block.is_error}
            return {"type": "tool_result", "tool_use_id": ids.of_result(block.call_id), **result}


def _result_content(result: ToolResult, model: Model) -> str | list[Json]:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}
        for image in blocks.images(result, model)
    ]
    return [{"type": "text", "text": blocks.output(result)}, *images] if images else blocks.output(result)


class _Reader:
    def __init__(self, origin: str, origin_of_thinking: str) -> None:
        self._origin = origin
        self._origin_of_thinking = origin_of_thinking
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
        if self._stop in ("model_context_window_exceeded", "pause_turn"):
            raise StreamFailed(self._stop)
        message = blocks.received_message(block for index in self._started for block in self._decode(index))
        if self._stop == "tool_use" and message.text and not message.calls:
            raise StreamFailed("it stopped in order to call a tool, and held no call")
        return Reply(message, _STOPS.get(self._stop, "end"), self._final)

    def _count(self, usage: Json | None) -> Tokens | None:
        """The counts are running totals, and a later event leaves out those that have not changed."""
        if not usage:
            return None
        counts = usage | (usage.get("cache_creation") or {})
        self._counts |= {name: count for name, count in counts.items() if count}
        cached = self._counts.get("cache_read_input_tokens", 0)
        created = self._counts.get("cache_creation_input_tokens", 0)
        fresh, output = self._counts.get("input_tokens", 0), self._counts.get("output_tokens", 0)
        tokens = Tokens(
            input=fresh + cached + created,
            cached=cached,
            cache_created=created,
            cache_created_1h=self._counts.get("ephemeral_1h_input_tokens", 0),
            output=output,
        )
        return tokens if tokens.total else None

    def _decode(self, index: int) -> Iterator[Block]:
        block = self._started[index]

        def whole(field: str) -> str:
            return "".join([block.get(field) or "", *self._pieces[index, field]])

        match block["type"]:
            case "text":
                if whole("text").strip():
                    yield from extras.of_next_block(
                        self._origin, extras.unknown_fields(block, ("type", "text"))
                    )
                yield from blocks.received_text(whole("text"))
            case "thinking":
                raw = {**block, "thinking": whole("thinking"), "signature": whole("signature")}
                yield blocks.received_reasoning(
                    raw["thinking"], self._origin_of_thinking, raw if raw["signature"] else None
                )
            case "tool_use":
                fields = extras.unknown_fields(block, ("type", "id", "name", "input"))
                yield from extras.of_next_block(self._origin, fields)
                arguments = whole("partial_json") or json.dumps(block.get("input") or {})
                yield blocks.received_call(block["id"], block["name"], arguments)
            case _:  # Redacted thinking, or a kind that we do not know.
                if written := whole("partial_json"):
                    block = {**block, "input": json.loads(written)}
                yield blocks.received_reasoning("", self._origin_of_thinking, block)
