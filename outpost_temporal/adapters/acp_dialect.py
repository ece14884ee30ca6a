"""What ACP leaves to each agent: how it describes a tool call, reports trouble, and counts tokens."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import JsonValue

from outpost_temporal.domain.usage import Tokens

Json = dict[str, Any]

WRITING = ("write_file", "edit_file")
_TOOLS_BY_KIND = {
    "read": ("read_file",),
    "search": ("search", "list_files"),
    "edit": WRITING,
    "delete": WRITING,
    "move": WRITING,
    "fetch": ("web_fetch",),
}


@dataclass(frozen=True)
class ToolUse:
    """A tool call in the terms of permission rules."""

    names: Sequence[str]
    """The tools whose work it may do, the likeliest first."""
    input: JsonValue
    command: str | None = None
    paths: Sequence[str] = ()


class Dialect:
    """The plain reading of the protocol. A preset overrides what its agent does otherwise."""

    announces_early: ClassVar[bool] = False
    """Whether a call is announced as pending before its input is known."""
    closes_replies: ClassVar[bool] = False
    """Whether a `usage_update` follows each reply that the model completed. Without one, a reply broke off."""
    forgets_prompts: ClassVar[bool] = False
    """Whether it takes a prompt out of the conversation again if the model's first reply is empty or breaks off."""
    counts_per_prompt: ClassVar[bool] = True
    """Whether a prompt's `usage` is its own, rather than the total of the process."""

    def describe(self, call: Json) -> ToolUse:
        """Read an ACP tool call. It may be incomplete."""
        kind, given = call.get("kind") or "other", call.get("rawInput")
        if kind == "execute" and isinstance(given, dict) and (command := _command(given.get("command"))):
            return shell(command, given.get("workdir"))
        diffs = [part for part in call.get("content") or () if part.get("type") == "diff"]
        paths = [place["path"] for place in [*(call.get("locations") or ()), *diffs]]
        if not given:
            given = {"title": call.get("title")} | ({"changes": diffs} if diffs else {})
        names = ("shell",) if kind == "execute" else _TOOLS_BY_KIND.get(kind, (kind,))
        return ToolUse(names, given, paths=list(dict.fromkeys(paths)))

    def aside(self, text: str) -> Literal["error", "notice"] | None:
        """What a piece of a message is, if the CLI wrote it and not the model."""
        return None

    def tokens(self, usage: Json) -> Tokens | None:
        """A lower bound from a prompt's `usage`. Agents disagree on what it covers, so by default there is none."""
        return None


def shell(command: str, directory: object = None) -> ToolUse:
    """A description is left out, so that the same command is known again however the model words it."""
    place: Json = {"directory": directory} if directory else {}
    return ToolUse(("shell",), {"command": command} | place, command)


def reported_tokens(usage: Json) -> Tokens:
    """The counts as they stand, for an agent whose input includes the cache and whose output includes thoughts."""
    return Tokens(
        input=usage.get("inputTokens") or 0,
        cached=usage.get("cachedReadTokens") or 0,
        cache_created=usage.get("cachedWriteTokens") or 0,
        output=usage.get("outputTokens") or 0,
    )


def _command(given: object) -> str | None:
    if isinstance(given, list):
        return shlex.join(map(str, given))
    return given if isinstance(given, str) else None
