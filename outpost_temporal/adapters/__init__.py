"""Agent CLIs: the contract that an adapter fulfils, and those for Claude Code and Codex."""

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
from outpost_temporal.domain.approvals import Question

__all__ = [
    "Adapter",
    "AdapterOptions",
    "Auth",
    "ClaudeCode",
    "Codex",
    "Command",
    "Heard",
    "LiveInput",
    "ModelApi",
    "Options",
    "Oversight",
    "PermissionRequest",
    "Question",
    "QuestionRequest",
    "Turn",
    "decode",
]
