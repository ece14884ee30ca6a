"""Fitting a conversation to the rules that every vendor has, on the way out and on the way in."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic_core import from_json

from outpost_temporal.domain.messages import Block, Image, Message, Reasoning, Text, ToolCall, ToolResult
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.text import well_formed
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.harness.model_names import takes_images
from outpost_temporal.harness.tool_schemas import as_one_object

Json = dict[str, Any]
Role = Literal["user", "assistant"]
Stop = Literal["end", "max_tokens", "refusal"]


def sendable(messages: Sequence[Message], origin: str) -> list[tuple[Role, list[Block]]]:
    """The conversation as alternating roles, with nothing empty and no reasoning from elsewhere."""
    merged: list[tuple[Role, list[Block]]] = []
    for message in messages:
        blocks = [block for block in message.blocks if _worth_sending(block, origin)]
        # Vendors refuse reasoning that leads to nothing, as when the output limit cut it short.
        while blocks and blocks[-1].type == "reasoning":
            blocks.pop()
        if merged and merged[-1][0] == message.role:
            merged[-1][1].extend(blocks)
        elif blocks:
            merged.append((message.role, blocks))
    for _, blocks in merged:
        blocks.sort(key=lambda block: block.type != "tool_result")
    return merged


def _worth_sending(block: Block, origin: str) -> bool:
    if block.type == "text":
        return bool(block.text.strip())
    if block.type != "reasoning":
        return True
    is_ours = f"{block.origin} ".startswith(f"{origin} ")  # An origin may have a suffix.
    return is_ours and block.raw is not None


def output(result: ToolResult) -> str:
    return result.content if result.content.strip() else "(no output)"


def images(result: ToolResult, model: Model) -> Sequence[Image]:
    """Those of a result that this model can be sent. It need not be the one that asked for them."""
    return result.images if result.images and takes_images(model) else ()


def parameters(tool: ToolSpec) -> Json:
    """A tool's schema as one plain object. Vendors refuse alternatives at the top of it."""
    return as_one_object(tool.schema)


def cache_control(model: Model) -> Json:
    """Anthropic's mark for the end of what is to be cached."""
    return {"type": "ephemeral", "ttl": "1h"} if model.cache == "1h" else {"type": "ephemeral"}


def input_object(call: ToolCall) -> Json:
    """A past call's arguments. Servers refuse a whole conversation for one that is not a JSON object."""
    try:
        value = from_json(call.arguments, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def input_text(call: ToolCall) -> str:
    return call.arguments if input_object(call) else "{}"


def _whole_characters(text: str) -> str:
    """A server that counts in UTF-16 may send the halves of an emoji in two events."""
    return well_formed(text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass"))


def received_text(text: str) -> list[Block]:
    return [Text(text=_whole_characters(text))] if text else []


def received_reasoning(text: str, origin: str, raw: Json | None) -> Reasoning:
    return Reasoning(text=_whole_characters(text), origin=origin, raw=raw)


def received_call(call_id: str | None, name: str, arguments: str | None) -> ToolCall:
    written = _whole_characters(arguments or "")
    return ToolCall(id=call_id or "", name=name, arguments=written if written.strip() else "{}")


def received_message(blocks: Iterable[Block]) -> Message:
    """Give each call an id of its own: some compatible servers send none, or the same one for all."""
    taken = {""}
    named = []
    for block in blocks:
        if block.type == "tool_call":
            if block.id in taken:
                block = block.model_copy(update={"id": f"call_{uuid.uuid4().hex[:24]}"})
            taken.add(block.id)
        named.append(block)
    return Message(role="assistant", blocks=tuple(named))
