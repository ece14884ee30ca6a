"""Agent CLIs: the contract that an adapter fulfils, and those for Claude Code and Codex."""

from outpost_temporal.adapters.claude import ClaudeCode
from outpost_temporal.adapters.codex import Codex
from outpost_temporal.adapters.contract import Adapter, Command, Heard, LiveInput, Turn, decode

__all__ = ["Adapter", "ClaudeCode", "Codex", "Command", "Heard", "LiveInput", "Turn", "decode"]
