"""The adapters that come with Outpost, by the name that `cli` has in `outpost.toml`."""

from outpost_temporal.adapters.claude import ClaudeCode
from outpost_temporal.adapters.codex import Codex
from outpost_temporal.adapters.contract import Adapter

BUILTIN: dict[str, type[Adapter]] = {"claude": ClaudeCode, "codex": Codex}
