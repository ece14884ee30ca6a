"""Noticing that a server has cut a prompt to its window without saying so, as Ollama does.

The model then works without its task or its tools' results. The only sign is a count of input tokens that is too
small for what was sent.
"""

import re
from collections.abc import Iterator

from outpost_temporal.harness.model import ModelRequest

_SMALLEST_WINDOW = 1024
_SUSPECT_CHARACTERS_A_TOKEN = 6
_WORD = re.compile(r"\w{1,16}")
_REMEDY = (
    "Give the server a larger window (for Ollama, OLLAMA_CONTEXT_LENGTH), "
    "and set context.trigger_tokens to 70% of it."
)


def was_cut(request: ModelRequest, counted: int) -> bool:
    """Whether the prompt had more words than the server counted tokens. No tokenizer is that thrifty."""
    if counted < _SMALLEST_WINDOW - 24:
        return False
    texts = list(_texts(request))
    if sum(map(len, texts)) < _SUSPECT_CHARACTERS_A_TOKEN * counted:
        return False  # This spares a sound server the counting.
    return sum(len(_WORD.findall(text)) for text in texts) > 1.1 * counted


def is_a_window(counted: int) -> bool:
    """Whether a count is a power of two, give or take a few. That leaves no other reading of a low one."""
    return min(abs(counted - (1 << power)) for power in range(10, 21)) <= 5


def explanation(counted: int) -> str:
    return f"The server counted only {counted:,} input tokens of a longer prompt, so it has cut it. {_REMEDY}"


DOUBT = f"The server counted fewer input tokens than it was sent, so it may be cutting the prompt. {_REMEDY}"


def _texts(request: ModelRequest) -> Iterator[str]:
    yield request.system
    yield from (tool.description for tool in request.tools)
    for block in (block for message in request.messages for block in message.blocks):
        match block.type:
            case "text":
                yield block.text
            case "tool_call":
                yield block.arguments
            case "tool_result":
                yield block.content
