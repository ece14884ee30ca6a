"""A conversation of the built-in loop, as hooks, routers and context strategies see it."""

from outpost_temporal.domain.messages import Block, Image, Message, Reasoning, Text, ToolCall, ToolResult

__all__ = ["Block", "Image", "Message", "Reasoning", "Text", "ToolCall", "ToolResult"]
