"""OpenAI's Responses API, with nothing stored on the server."""

from collections.abc import Iterator
from typing import cast

from outpost_temporal.domain.messages import Block, ToolResult
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import Delta, ModelRequest, Reply
from outpost_temporal.harness.providers import blocks, extras
from outpost_temporal.harness.providers.blocks import Json, Role, Stop
from outpost_temporal.harness.providers.encoder import Encoder
from outpost_temporal.harness.providers.failures import StreamFailed
from outpost_temporal.harness.providers.openai_common import OpenAIProvider, effort, function, tokens
from outpost_temporal.harness.providers.streaming import Reader


class OpenAIResponses(OpenAIProvider):
    """The Responses API, which keeps a model's reasoning from one step to the next, encrypted.

    It takes the same arguments as `OpenAI`.
    """

    _path = "/responses"

    def _exchange(self, request: ModelRequest, origin: str) -> tuple[Json, Reader]:
        model = request.model
        optional = {
            "instructions": request.system,
            # Strict mode is this API's default, and it would make every optional argument required.
            "tools": [{"type": "function", "strict": False, **function(tool)} for tool in request.tools],
            "max_output_tokens": model.max_output_tokens,
            "reasoning": effort(model) and {"effort": effort(model)},
        }
        body = {
            "model": model.name,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "input": [*_Encoder.of(request, origin).items],
            **{name: value for name, value in optional.items() if value},
        }
        return body, _Reader(origin)


class _Encoder(Encoder):
    def encode(self, role: Role, content: list[Block]) -> Iterator[Json]:
        phase: Json = {}
        for block, fields in extras.paired(content):
            if block.type == "text":
                yield {"type": "message", "role": role, "content": block.text, **phase, **fields}
                phase = {}
            elif block.type == "tool_call":
                call = {"call_id": block.id, "name": block.name, "arguments": blocks.input_text(block)}
                yield {"type": "function_call", **call, **fields}
            elif block.type == "tool_result":
                output = _output(block, self.model)
                yield {"type": "function_call_output", "call_id": block.call_id, "output": output}
            elif isinstance(block.raw, dict) and "type" not in block.raw:
                phase = block.raw  # This is how 0.1.0 stored a message's `phase`.
            else:
                yield cast(Json, block.raw)


def _output(result: ToolResult, model: Model) -> str | list[Json]:
    images = [{"type": "input_image", "image_url": image.url} for image in blocks.images(result, model)]
    return (
        [{"type": "input_text", "text": blocks.output(result)}, *images] if images else blocks.output(result)
    )


class _Reader:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._items: list[Json] = []
        self._response: Json | None = None
        self._tokens: Tokens | None = None

    def read(self, event: Json) -> Iterator[Delta | Tokens]:
        match event.get("type"):
            case "response.output_text.delta":
                yield Delta(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response = response = event["response"]
                self._tokens = tokens(response.get("usage"), "input_tokens", "output_tokens")
                if self._tokens:
                    yield self._tokens
                if event["type"] == "response.failed":
                    raise StreamFailed(response.get("error"))
            case "error":
                raise StreamFailed(event)

    def reply(self) -> Reply | None:
        if self._response is None:
            return None
        items = self._response.get("output") or self._items
        reason = (self._response.get("incomplete_details") or {}).get("reason")
        refused = any(
            part["type"] == "refusal"
            for item in items
            if item["type"] == "message"
            for part in item["content"]
        )
        stop: Stop = "end"
        if refused or reason == "content_filter":
            stop = "refusal"
        elif reason or self._response.get("status") == "incomplete":
            stop = "max_tokens"
        message = blocks.received_message(block for item in items for block in self._decode(item))
        return Reply(message, stop, self._tokens)

    def _decode(self, item: Json) -> Iterator[Block]:
        match item["type"]:
            case "reasoning":
                parts = item.get("summary") or item.get("content") or ()
                # With nothing stored on the server, an item that holds only its id would be refused.
                raw = item if item.get("encrypted_content") or item.get("content") else None
                yield blocks.received_reasoning(
                    "\n\n".join(part["text"] for part in parts), self._origin, raw
                )
            case "message":
                text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
                if text.strip():  # Among the fields is `phase`, which tells commentary from an answer.
                    yield from self._extras(item, "role", "content")
                yield from blocks.received_text(text)
            case "function_call":
                yield from self._extras(item, "call_id", "name", "arguments")
                yield blocks.received_call(item.get("call_id"), item["name"], item.get("arguments"))
            case _:
                yield blocks.received_reasoning("", self._origin, item)

    def _extras(self, item: Json, *known: str) -> list[Block]:
        return extras.of_next_block(
            self._origin, extras.unknown_fields(item, ("type", "id", "status", *known))
        )
