"""Git on the worker's machine. It never runs in a folder that an agent can write."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from outpost_temporal.domain.errors import OutpostError

# Set when the worker was started from a git hook; they would point git at that repository.
_LOCATING = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
)


class GitError(OutpostError):
    def __init__(self, command: str, folder: Path, stderr: str) -> None:
        super().__init__("workspace", f"git {command} failed in {folder}: {stderr}")
        self.stderr = stderr


async def git(
    folder: Path, *arguments: str, stdin: BinaryIO | None = None, environment: Mapping[str, str] = {}
) -> str:
    """Run git without hooks or prompts, and return its output less the final newline."""
    inherited = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", "-C", str(folder), "-c", f"core.hooksPath={os.devnull}", *arguments),
            env={**inherited, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **environment},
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
        raise GitError(arguments[0], folder, stderr.decode(errors="replace").strip())
    return stdout.decode(errors="surrogateescape").removesuffix("\n")


async def ask_git(folder: Path, *arguments: str) -> str | None:
    """Like `git`, for a command whose failure means no."""
    try:
        return await git(folder, *arguments)
    except GitError:
        return None
