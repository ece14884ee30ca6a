"""A conversation of the built-in loop, as hooks, routers and context strategies see it."""

from outpost_temporal.domain.messages import Message, Reasoning, Text, ToolCall, ToolResult

__all__ = ["Message", "Reasoning", "Text", "ToolCall", "ToolResult"]
