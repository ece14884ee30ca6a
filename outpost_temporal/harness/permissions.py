"""Rules on which tool calls may run."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.values import Input, unknown
from outpost_temporal.globs import covers
from outpost_temporal.harness.shell_syntax import read_script

Effect = Literal["allow", "ask", "deny"]

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


@dataclass(frozen=True)
class Ruling:
    effect: Effect
    reason: str | None = None


def strictest(rulings: Sequence[Ruling]) -> Ruling:
    return max(rulings, key=lambda ruling: _STRICTNESS[ruling.effect], default=Ruling("allow"))


class Rule(Input):
    """It applies when each list that is given has a glob that matches."""

    effect: Effect
    tools: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    reason: str | None = None

    def applies(self, tool: str, path: str | None, command: str | None) -> bool:
        return (
            (not self.tools or any(fnmatchcase(tool, glob) for glob in self.tools))
            and (
                not self.paths or (path is not None and any(self._covers(glob, path) for glob in self.paths))
            )
            and (
                not self.commands
                or (command is not None and any(_names(glob, command) for glob in self.commands))
            )
        )

    def _covers(self, glob: str, path: str) -> bool:
        return covers(
            glob, path, any_case=self.effect != "allow"
        )  # On macOS, SECRET and secret are one file.


class Permissions(Input):
    """The first rule that applies decides. Each path and each command of a call is judged, and the strictest stands."""

    rules: tuple[Rule, ...] = ()
    default: Effect = "allow"

    def check_names(self, tools: Collection[str]) -> None:
        """A rule with a misspelt tool would deny nothing. An MCP server's tools are not known until it runs."""
        for name in (name for rule in self.rules for name in rule.tools):
            if not (name.startswith("mcp__") or re.search(r"[*?\[]", name) or name in tools):
                raise OutpostError(
                    "configuration", f"A permission rule has an {unknown('tool', name, tools)}"
                )

    def judge(self, tool: str, paths: Sequence[str] = (), command: str | None = None) -> Ruling:
        return strictest(
            [self._judge_script(tool, path, command) for path in paths]
            or [self._judge_script(tool, None, command)]
        )

    def _judge_script(self, tool: str, path: str | None, text: str | None) -> Ruling:
        if text is None:
            return self._first(tool, path, None)
        script = read_script(text)
        if script.plain and script.commands:
            rulings = [self._first(tool, path, command) for command in script.commands]
        else:
            # It is more than its words, so no rule on commands can allow it.
            rulings = [self._first(tool, path, None)]
        for suspect in script.suspects:
            rule = next((rule for rule in self.rules if rule.applies(tool, path, suspect)), None)
            if rule and rule.commands:
                rulings.append(Ruling(rule.effect, rule.reason))
        return strictest(rulings)

    def _first(self, tool: str, path: str | None, command: str | None) -> Ruling:
        rule = next((rule for rule in self.rules if rule.applies(tool, path, command)), None)
        return Ruling(rule.effect, rule.reason) if rule else Ruling(self.default)


def _names(glob: str, command: str) -> bool:
    """`git push *` covers a bare `git push` too."""
    return fnmatchcase(command, glob) or (glob.endswith(" *") and fnmatchcase(command, glob[:-2]))
