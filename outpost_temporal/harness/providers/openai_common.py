"""What OpenAI's two APIs share."""

import os
from typing import Literal

from outpost_temporal.domain.model import Effort, Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.harness.model_names import never_reasons
from outpost_temporal.harness.providers.blocks import Json, parameters
from outpost_temporal.harness.providers.streaming import StreamingProvider


class OpenAIProvider(StreamingProvider):
    vendor = "openai"
    _client_class = "AsyncOpenAI"
    _vendors_url = "https://api.openai.com/v1"

    def __init__(
        self,
        *,
        base_url: str | None = None,
        api_key_env: str | Literal[False] = "OPENAI_API_KEY",
        client: object = None,
    ) -> None:
        super().__init__(base_url, api_key_env, client)

    def _vendors_headers(self) -> dict[str, str]:
        billing = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
        return {header: os.environ[name] for header, name in billing.items() if os.environ.get(name)}


def function(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": parameters(tool)}


def effort(model: Model) -> Effort | None:
    """A model that cannot reason refuses the option, even as "none"."""
    return None if model.reasoning == "none" and never_reasons(model.name) else model.reasoning


def tokens(usage: Json | None, input_name: str, output_name: str) -> Tokens | None:
    """None for zeros too, which is how some compatible servers say that they do not count."""
    usage = usage or {}
    details = usage.get(f"{input_name}_details") or {}
    read = usage.get(input_name) or 0
    counts = Tokens(
        input=read,
        cached=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
        cache_created=details.get("cache_write_tokens") or 0,
        # Gemini bills thinking as output, but counts it only in the total.
        output=max(usage.get(output_name) or 0, (usage.get("total_tokens") or 0) - read),
    )
    return counts if counts.total else None
