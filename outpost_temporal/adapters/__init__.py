"""Agent CLIs: the contract that an adapter fulfils, and the adapters that come with Outpost."""

from outpost_temporal.adapters.acp import Acp
from outpost_temporal.adapters.asking import Oversight, PermissionRequest, QuestionRequest
from outpost_temporal.adapters.claude import ClaudeCode
from outpost_temporal.adapters.codex import Codex
from outpost_temporal.adapters.contract import (
    Adapter,
    AdapterOptions,
    Auth,
    Command,
    Heard,
    LiveInput,
    ModelApi,
    Options,
    Turn,
    decode,
)
from outpost_temporal.adapters.copilot import Copilot
from outpost_temporal.adapters.gemini import GeminiCli
from outpost_temporal.adapters.opencode import OpenCode
from outpost_temporal.domain.approvals import Question

__all__ = [
    "Acp",
    "Adapter",
    "AdapterOptions",
    "Auth",
    "ClaudeCode",
    "Codex",
    "Command",
    "Copilot",
    "GeminiCli",
    "Heard",
    "LiveInput",
    "ModelApi",
    "OpenCode",
    "Options",
    "Oversight",
    "PermissionRequest",
    "Question",
    "QuestionRequest",
    "Turn",
    "decode",
]
