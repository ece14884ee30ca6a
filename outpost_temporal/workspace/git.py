"""Git on the worker's machine. It never runs in a folder that an agent can write."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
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
    # For the fetches that git starts by itself in a partial clone. `remote.py` watches all others.
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "150",
}
_GRACE_S = 1
# Its input ends when the worker dies. It then ends the process group that it is given.
_TETHER = f'read _; kill -s TERM -- "-$0" && sleep {_GRACE_S} && kill -s KILL -- "-$0"'

Stream = BinaryIO | int | None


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
    streams = (stdin, asyncio.subprocess.PIPE, asyncio.subprocess.PIPE)
    async with running_git(folder, arguments, streams, environment, settings) as process:
        stdout, stderr = await process.communicate()
    if process.returncode:
        raise GitError(arguments[0], folder, stderr.decode(errors="replace").strip(), os.fsdecode(stdout))
    return stdout.decode(errors="surrogateescape").removesuffix("\n")


@asynccontextmanager
async def running_git(
    folder: Path,
    arguments: Sequence[str],
    streams: tuple[Stream, Stream, Stream],
    environment: Mapping[str, str] = {},
    settings: Mapping[str, str] = {},
    *,
    tethered: bool = False,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start git. If it still runs when the block is left, it is ended with its helpers, such as ssh.

    A `tethered` one is also ended if the worker dies, for a command that might otherwise wait for ever.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}
    options = [
        word for key, value in (_SETTINGS | dict(settings)).items() for word in ("-c", f"{key}={value}")
    ]
    stdin, stdout, stderr = (stream or asyncio.subprocess.DEVNULL for stream in streams)
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", "-C", str(folder), *options, *arguments),
            env={**inherited, **_VARIABLES, **environment},
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,  # With no terminal, ssh cannot prompt either.
        )
    except FileNotFoundError:
        raise OutpostError("configuration", "git is not on the worker's PATH. Install it.") from None
    tether = None
    try:
        if tethered:
            tether = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _TETHER, str(process.pid)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
                start_new_session=True,
            )
        yield process
    finally:
        if tether:
            with suppress(ProcessLookupError):
                tether.kill()
        if process.returncode is None:
            await _end_group(process)
        if tether:
            await tether.wait()


async def _end_group(process: asyncio.subprocess.Process) -> None:
    """SIGTERM comes first, on which git removes its lock files."""
    gone = (ProcessLookupError, PermissionError)  # macOS raises the second for a group of zombies.
    try:
        with suppress(TimeoutError, *gone):
            os.killpg(process.pid, signal.SIGTERM)
            await asyncio.wait_for(process.wait(), _GRACE_S)
    finally:
        with suppress(*gone):
            os.killpg(process.pid, signal.SIGKILL)


async def ask_git(folder: Path, *arguments: str) -> str | None:
    """Like `git`, for a command whose failure means no."""
    try:
        return await git(folder, *arguments)
    except GitError:
        return None


def committing_as(name: str, address: str) -> dict[str, str]:
    """The variables that make this person a commit's author and its committer."""
    values = {"NAME": name, "EMAIL": address}
    return {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in values.items()}
