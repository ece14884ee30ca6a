"""The tool that reads a repository's state and history."""

import re
import shlex
from collections.abc import Mapping
from typing import Any, Literal

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.harness.tool import ToolContext, Traits
from outpost_temporal.harness.tools._builtin import BuiltinTool, stdout_of

GIT = ("git", "--no-pager", "--no-optional-locks", "-c", "core.quotePath=false", "-c", "color.ui=never")
# These write a file, read one outside the repository, or run a program.
_FORBIDDEN = ("--output", "--no-index", "--ext-diff", "--textconv", "--show-signature", "--help")


async def _git(
    context: ToolContext, command: Literal["status", "diff", "log", "show"], arguments: tuple[str, ...] = ()
) -> str:
    """Read the repository's state or history."""
    for argument in arguments:
        option = argument.partition("=")[0]
        # Git takes any unique prefix of a long option.
        abbreviates = (
            len(option) > 2 and option != "--text" and any(name.startswith(option) for name in _FORBIDDEN)
        )
        if abbreviates or re.match(r"-[a-zA-Z]*O", argument):
            raise ToolError(f"{option} is not allowed.")
        if argument.startswith("/") or ".." in argument.split("/"):
            context.sandbox.relative(argument)  # `git diff` reads any two paths that it is given.
    inert = () if command == "status" else ("--no-ext-diff", "--no-textconv")
    return stdout_of(await context.sandbox.run([*GIT, command, *inert, *arguments]))


class _Git(BuiltinTool):
    def command(self, inputs: Mapping[str, Any]) -> str:
        return shlex.join(["git", inputs["command"], *inputs["arguments"]])


git = _Git(_git, Traits(read_only=True))
