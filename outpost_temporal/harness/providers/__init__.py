"""The built-in providers."""

from outpost_temporal.harness.providers.anthropic_messages import Anthropic
from outpost_temporal.harness.providers.openai_chat import OpenAI
from outpost_temporal.harness.providers.openai_responses import OpenAIResponses

__all__ = ["Anthropic", "OpenAI", "OpenAIResponses"]
