"""Git commands that talk to a remote. Each is timed out, retried, and ended with all that it has started."""

import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from outpost_temporal.workspace.git import GitError, running_git
from outpost_temporal.workspace.patience import Silence, Unreachable, current_patience

_HELPER = '!f() { echo username=x-access-token; echo "password=$OUTPOST_GIT_TOKEN"; }; f'
_MAX_STDERR_BYTES = 16_384

# Git has one exit code for every failure, so only its words, and those of curl, ssh and git-lfs, tell an outage.
_OUTAGE = re.compile(
    r"(returned error:|HTTP|response) (408|429|5\d\d)\b|server error|rate limit exceeded"
    r"|connection (refused|reset|closed)|timed out|i/o timeout|(failed to|unable to|couldn't) connect"
    r"|could not resolve (host|proxy)|unable to look up|no such host|network is unreachable|no route to host"
    r"|empty reply|early eof|unexpected (eof|disconnect)|hung up unexpectedly|(recv|send) failure|broken pipe"
    r"|closed by remote host|non-properly terminated|transfer closed",
    re.IGNORECASE,
)
_REFUSAL = re.compile(r"\[(remote )?rejected\]|(returned error:|HTTP) 4(?!08|29)\d\d\b|Permission denied")
_PROGRESS = re.compile(
    r"(remote: )?([A-Z][A-Za-z ]{1,40}: +\d+(%|, done)|Total \d|Delta compression)|From | [ *+t-] .{1,300} -> "
)


async def remote_git(folder: Path, url: str, token: str | None, *arguments: str) -> str:
    """Run a git command that talks to `url`, and is safe to repeat. Raises `Unreachable` if an outage lasts."""
    environment = access_to(url, token, folder)
    return await current_patience().retrying(lambda: attempt_git(folder, *arguments, environment=environment))


async def attempt_git(
    folder: Path,
    *arguments: str,
    stdin: BinaryIO | None = None,
    environment: Mapping[str, str] = {},
    settings: Mapping[str, str] = {},
    on_progress: Callable[[], object] = lambda: None,
) -> str:
    """Run such a command once. Only its output shows that it is alive, so give a transfer `--progress`."""
    environment = {**environment, "GIT_LFS_FORCE_PROGRESS": "1"}
    settings = {
        **settings,
        "fetch.unpackLimit": "1",
    }  # Git reports no progress while it unpacks a small pack.
    # Files and not pipes, which an ssh control master would hold open long after git has ended.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        printed = 0

        def progress() -> int:
            nonlocal printed
            if (size := sum(os.fstat(file.fileno()).st_size for file in (stdout, stderr))) != printed:
                printed = size
                on_progress()
            return size

        try:
            async with running_git(
                folder, arguments, (stdin, stdout, stderr), environment, settings, tethered=True
            ) as process:
                code = await current_patience().watching(process.wait(), progress)
        except Silence as silence:
            raise Unreachable(arguments[0], folder, str(silence)) from None
        if code:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _MAX_STDERR_BYTES))
            raise _failure(arguments[0], folder, stderr.read().decode(errors="replace"))
        stdout.seek(0)
        return stdout.read().decode(errors="surrogateescape").removesuffix("\n")


def _failure(command: str, folder: Path, stderr: str) -> GitError:
    words = "\n".join(text for text in stderr.splitlines() if not _PROGRESS.match(text)).strip()
    outage = _OUTAGE.search(words) and not _REFUSAL.search(words)
    return (Unreachable if outage else GitError)(command, folder, words)


def access_to(url: str, token: str | None, folder: Path) -> dict[str, str]:
    """The environment with which git in `folder` reaches `url`. The token is in no argument."""
    scheme = url.partition("://")[0] if "://" in url else "ssh"
    settings = [(f"protocol.{scheme}.allow", "always")]  # The worker's owner has chosen this URL.
    if token and scheme in ("http", "https"):  # For this host alone, and not for one to which it redirects.
        host = f"{scheme}://{urlsplit(url).netloc}"
        settings += [("credential.helper", ""), (f"credential.{host}.helper", _HELPER)]
    environment, first = {"OUTPOST_GIT_TOKEN": token or ""}, int(os.environ.get("GIT_CONFIG_COUNT", 0))
    for number, (key, value) in enumerate(settings, first):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        environment["GIT_CONFIG_COUNT"] = str(number + 1)
    # `folder` may be inside a checkout, whose config must not apply.
    environment["GIT_CEILING_DIRECTORIES"] = str(folder.parent)
    return environment
