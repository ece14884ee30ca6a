"""The adapters that come with Outpost, by the name that `cli` has in `outpost.toml`."""

from outpost_temporal.adapters.acp import Acp
from outpost_temporal.adapters.claude import ClaudeCode
from outpost_temporal.adapters.codex import Codex
from outpost_temporal.adapters.contract import Adapter
from outpost_temporal.adapters.copilot import Copilot
from outpost_temporal.adapters.gemini import GeminiCli
from outpost_temporal.adapters.opencode import OpenCode

BUILTIN: dict[str, type[Adapter]] = {
    "claude": ClaudeCode,
    "codex": Codex,
    "gemini": GeminiCli,
    "copilot": Copilot,
    "opencode": OpenCode,
    "acp": Acp,
}
