"""A repository that is given by URL: a cached mirror of it on the worker."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import UNPUSHED
from outpost_temporal.domain.text import line
from outpost_temporal.files import locked
from outpost_temporal.workspace.git import GitError, git
from outpost_temporal.workspace.source import Source

_HEAD = "refs/origin/HEAD"
_HELPER = '!f() { echo username=x-access-token; echo "password=$OUTPOST_GIT_TOKEN"; }; f'


@dataclass(frozen=True)
class Mirror(Source):
    url: str
    token: str | None = field(repr=False)

    async def verify(self) -> None:
        """Bring the mirror up to date."""
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        async with locked(self.path.with_suffix(".lock")):
            try:
                await self._update()
            except GitError as error:
                remedy = "Check the URL, and the token that token_env names."
                raise OutpostError(
                    "workspace", f"{self.url} could not be fetched: {line(error.stderr, 500)} {remedy}"
                ) from None

    async def remote(self, *arguments: str) -> str:
        """Run a git command that talks to the remote."""
        return await remote_git(self.path, self.url, self.token, *arguments)

    async def _update(self) -> None:
        listing = await remote_git(
            self.path.parent,
            self.url,
            self.token,
            "ls-remote",
            "--symref",
            "--",
            self.url,
            "HEAD",
            "refs/heads/*",
        )
        await self._create("sha256" if re.search(r"^[0-9a-f]{64}\t", listing, re.MULTILINE) else "sha1")
        refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"^refs/heads/{UNPUSHED}/*"]
        if re.search(r"^[0-9a-f]+\tHEAD$", listing, re.MULTILINE):
            refs.append(f"+HEAD:{_HEAD}")
        else:  # The remote's HEAD names a branch that does not exist.
            await self.git("update-ref", "-d", _HEAD)
        await self.remote("fetch", "--quiet", "--prune", "--", self.url, *refs)
        if default := re.search(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE):
            await self.git("symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{default[1]}")

    async def _create(self, object_format: str) -> None:
        """Make the mirror, or make it again if it is empty, since it may then have the wrong object format."""
        if (self.path / "HEAD").exists() and await self.git("for-each-ref", "--count=1"):
            return
        shutil.rmtree(self.path, ignore_errors=True)
        options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}")
        await git(self.path.parent, "init", *options, self.path.name)
        await self.git("symbolic-ref", "HEAD", _HEAD)


async def remote_git(folder: Path, url: str, token: str | None, *arguments: str) -> str:
    """Run a git command that talks to `url`. The token reaches it through its environment, and not as an argument."""
    scheme = url.partition("://")[0] if "://" in url else "ssh"
    settings = [
        ("http.lowSpeedLimit", "1"),
        ("http.lowSpeedTime", "120"),
        (f"protocol.{scheme}.allow", "always"),  # The worker's owner has chosen this URL.
    ]
    if token and scheme in ("http", "https"):  # For this host alone, and not for one to which it redirects.
        host = f"{scheme}://{urlsplit(url).netloc}"
        settings += [("credential.helper", ""), (f"credential.{host}.helper", _HELPER)]
    environment, first = {"OUTPOST_GIT_TOKEN": token or ""}, int(os.environ.get("GIT_CONFIG_COUNT", 0))
    for number, (key, value) in enumerate(settings, first):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        environment["GIT_CONFIG_COUNT"] = str(number + 1)
    # `folder` may be inside a checkout, whose config must not apply.
    environment["GIT_CEILING_DIRECTORIES"] = str(folder.parent)
    return await git(folder, *arguments, environment=environment)
