"""Git on the worker's machine. It never runs in a folder that an agent can write."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from outpost_temporal.domain.errors import OutpostError

# These would point git at another repository, as they do when the worker was started from a git hook, or change
# how it reads a path.
_DROPPED_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
)
_VARIABLES = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1"}

# The user's config still holds, since it says how to reach their remotes. These overrule the settings that would
# run a program, change what git prints, refuse a mirror, or send or fetch more than was asked.
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "color.ui": "false",
    "i18n.logOutputEncoding": "UTF-8",
    "safe.bareRepository": "all",
    "push.followTags": "false",
    "push.recurseSubmodules": "no",
    "fetch.recurseSubmodules": "no",
}


class GitError(OutpostError):
    def __init__(self, command: str, folder: Path, stderr: str, stdout: str = "") -> None:
        super().__init__("workspace", f"git {command} failed in {folder}: {stderr}")
        self.stderr, self.stdout = stderr, stdout


async def git(
    folder: Path,
    *arguments: str,
    stdin: BinaryIO | None = None,
    environment: Mapping[str, str] = {},
    settings: Mapping[str, str] = {},
) -> str:
    """Run git without hooks or prompts, and return its output less the final newline."""
    inherited = {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}
    options = [
        word for key, value in (_SETTINGS | dict(settings)).items() for word in ("-c", f"{key}={value}")
    ]
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", "-C", str(folder), *options, *arguments),
            env={**inherited, **_VARIABLES, **environment},
            stdin=stdin or asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # With no terminal, ssh cannot prompt either.
        )
    except FileNotFoundError:
        raise OutpostError("configuration", "git is not on the worker's PATH. Install it.") from None
    try:
        stdout, stderr = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
    if process.returncode:
        raise GitError(arguments[0], folder, stderr.decode(errors="replace").strip(), os.fsdecode(stdout))
    return stdout.decode(errors="surrogateescape").removesuffix("\n")


async def ask_git(folder: Path, *arguments: str) -> str | None:
    """Like `git`, for a command whose failure means no."""
    try:
        return await git(folder, *arguments)
    except GitError:
        return None
