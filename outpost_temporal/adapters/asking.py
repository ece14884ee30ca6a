"""What a CLI asks while it works, and which of its tool calls it lets Outpost judge."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from pydantic import JsonValue

from outpost_temporal.domain.approvals import Question
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import well_formed
from outpost_temporal.harness.permissions import Permissions, Rule

FILE_TOOLS = ("read_file", "list_files", "search", "write_file", "edit_file")
"""The built-in loop's tools that take paths. A CLI's tools that do the same go by these names in rules."""
_LOOP_TOOLS = (*FILE_TOOLS, "shell", "git", "update_plan", "ask_user", "load_skill")


@dataclass(frozen=True)
class PermissionRequest:
    """A tool call that the CLI holds back until it gets a reply."""

    id: str
    """Unique within the process."""
    tool: str
    """The built-in loop's name for a tool of this kind, such as `shell`, or else the CLI's own."""
    input: JsonValue
    """All that a person must see to decide. A decision carries over a restart only to a call with equal input."""
    reply: Callable[[str | None], str]
    """Given None to allow the call, or the reason to deny it, this returns what to write. It must be pure."""
    command: str | None = None
    paths: Sequence[str] = ()
    """Absolute, or relative to the workspace."""
    also_as: Sequence[str] = ()
    """Further tools whose work the call may do. The strictest ruling on any of them stands."""
    call_id: str | None = None
    """That of its `Tool` event, which tells it from calls that are running meanwhile."""


@dataclass(frozen=True)
class QuestionRequest:
    """Questions that the CLI has for its user. It gets one reply, when all are answered."""

    id: str
    questions: Sequence[Question]
    reply: Callable[[Sequence[str]], str]
    """Given the answers in order, this returns what to write. It must be pure."""
    call_id: str | None = None


def question_with_choices(asked: Mapping[str, Any]) -> Question:
    """Read a `question` whose `options` each have a `label` and a `description`, as several CLIs write it."""
    options = [
        ": ".join(filter(None, [option["label"], option.get("description")]))
        for option in asked.get("options") or ()
    ]
    return Question(question=well_formed(asked["question"]), options=tuple(map(well_formed, options)))


@dataclass(frozen=True)
class Oversight:
    """What a CLI lets Outpost see once it has `permissions`. Tools go by the names of `PermissionRequest.tool`."""

    seen: Collection[str] = ()
    """It asks before every call of these. A name may be a glob, such as `mcp__*`."""
    unseen: Collection[str] = ()
    """It may use these without asking."""
    needs_private_home: bool = False
    """Whether the user's own settings could let calls through unasked, so that a login will not do."""

    def check(self, permissions: Permissions, cli: str) -> None:
        """Raise a `configuration` error for a rule that would seem to hold the CLI back, and would not."""
        unseen = list(self.unseen)
        for number, rule in enumerate(permissions.rules, 1):
            self._check_names(rule, cli)
            reached = [tool for tool in unseen if _may_apply(rule, tool)]
            if rule.effect == "allow":
                unseen = [tool for tool in unseen if tool not in reached or rule.paths or rule.commands]
            elif reached:
                raise _unenforceable(f"Permission rule {number}", cli, reached)
            elif not any(_may_apply(rule, tool) for tool in self.seen):
                raise OutpostError(
                    "configuration",
                    f"Permission rule {number} matches no call that {cli} is sure to show. {self._shown()}",
                )
        if permissions.default != "allow" and unseen:
            raise _unenforceable(f'The default permission, "{permissions.default}",', cli, unseen)

    def _check_names(self, rule: Rule, cli: str) -> None:
        """An `allow` may name any tool of the loop, so that one set of rules can serve several agents."""
        known = [*self.seen, *self.unseen, *(_LOOP_TOOLS if rule.effect == "allow" else ())]
        for name in rule.tools:
            if not any(_overlap(name, tool) for tool in known):
                raise OutpostError(
                    "configuration",
                    f"A permission rule names {name!r}, but {cli} has no tool that goes by that name. {self._shown()}",
                )

    def _shown(self) -> str:
        if not self.seen:
            return "It asks only when it chooses to, so use `default`, and rules that allow."
        return f"Remove it, or write it for one of: {', '.join(self.seen)}."


def _overlap(glob: str, other: str) -> bool:
    return fnmatchcase(other, glob) or fnmatchcase(glob, other)


def _may_apply(rule: Rule, tool: str) -> bool:
    """Whether the rule could match some call of the tool."""
    named = not rule.tools or any(_overlap(glob, tool) for glob in rule.tools)
    return named and (not rule.commands or tool == "shell") and (not rule.paths or tool in FILE_TOOLS)


def _unenforceable(what: str, cli: str, tools: Sequence[str]) -> OutpostError:
    listed = ", ".join(f'"{tool}"' for tool in tools)
    return OutpostError(
        "configuration",
        f"{what} cannot be enforced: {cli} uses {', '.join(tools)} without asking. "
        f'To accept that, put this rule first: {{ effect = "allow", tools = [{listed}] }}',
    )
