"""Tools that run a command in the sandbox."""

import asyncio
import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.harness.tool import FunctionTool, OutOfTime, ToolContext, Traits, tool
from outpost_temporal.sandbox.output import Completed

_GIT = ("git", "--no-pager", "--no-optional-locks", "-c", "core.quotePath=false", "-c", "color.ui=never")
# These write a file, read one outside the repository, or run a program.
_FORBIDDEN = ("--output", "--no-index", "--ext-diff", "--textconv", "--show-signature", "--help")

Glob = Annotated[str | None, Field(description="A glob. Without a slash it matches at any depth")]


@tool(read_only=True, paths=["path"])
async def list_files(context: ToolContext, path: str = ".", pattern: Glob = None) -> str:
    """List the repository's files under a folder, except those that git ignores."""
    listing = (
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
        "--",
        _pathspec(context, path, pattern),
    )
    present = set(_stdout(await context.sandbox.run([*_GIT, *listing])).splitlines())
    gone = _stdout(await context.sandbox.run([*_GIT, "ls-files", "--deleted"])).splitlines()
    return _first(1000, sorted(present.difference(gone)), "files")


@tool(read_only=True, paths=["path"])
async def search(
    context: ToolContext, pattern: str, path: str = ".", glob: Glob = None, ignore_case: bool = False
) -> str:
    """Find the lines that match an extended regular expression, except in files that git ignores."""
    flags = ("--untracked", "-InzEi" if ignore_case else "-InzE")
    found = await context.sandbox.run(
        [*_GIT, "grep", *flags, "-e", pattern, "--", _pathspec(context, path, glob)]
    )
    lines = [] if found.exit_code == 1 else _stdout(found).removesuffix("\n").split("\n")
    matches = [line.split("\0", 2) for line in lines]
    permitted = set(
        await asyncio.to_thread(lambda: list(filter(context.permits, {match[0] for match in matches})))
    )
    return _first(
        200, [":".join(match).rstrip("\r")[:500] for match in matches if match[0] in permitted], "matches"
    )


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
    return _stdout(await context.sandbox.run([*_GIT, command, *inert, *arguments]))


class _Git(FunctionTool):
    def command(self, inputs: Mapping[str, Any]) -> str:
        return shlex.join(["git", inputs["command"], *inputs["arguments"]])


git = _Git(_git, Traits(read_only=True), "git")


async def _shell(context: ToolContext, command: str) -> str:
    """Run a POSIX shell command at the top of the repository, with no input. Each call gets a new shell."""
    done = await context.sandbox.run(command)
    if done.exit_code or done.stopped:
        raise ToolError(_failure(done))
    return done.output


shell = FunctionTool(_shell, Traits(attaches=True, command="command"), "shell")


def _pathspec(context: ToolContext, path: str, glob: str | None) -> str:
    folder = context.sandbox.relative(path)
    if not glob:
        return f":(literal){folder}"
    prefix = "" if folder == "." else re.sub(r"[\\*?\[]", r"\\\g<0>", folder) + "/"
    return f":(glob){prefix}{glob}" if "/" in glob else f":(glob){prefix}**/{glob}"


def _stdout(done: Completed) -> str:
    if done.exit_code:
        raise ToolError(_failure(done))
    return done.stdout


def _failure(done: Completed) -> str:
    match done.stopped:
        case None:
            ending = f"Exit status {done.exit_code}."
        case "deadline":
            raise OutOfTime(done.output)
        case "output":
            ending = "The command was stopped for printing over 256 MiB."
        case _:
            ending = "The command was interrupted, and its outcome is unknown. Check before you run it again."
    return f"{done.output}\n{ending}".lstrip("\n")


def _first(limit: int, lines: list[str], what: str) -> str:
    more = [f"[{len(lines) - limit} more {what}; narrow the request]"] if len(lines) > limit else []
    return "\n".join(lines[:limit] + more) or f"No {what}."
