"""A repository that is given by URL: a cached mirror of it on the worker."""

import os
from dataclasses import dataclass, field

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import line
from outpost_temporal.files import locked
from outpost_temporal.workspace.git import GitError, git
from outpost_temporal.workspace.source import Source

UNPUSHED = "outpost-unpushed"
_HELPER = '!f() { echo username=x-access-token; echo "password=$OUTPOST_GIT_TOKEN"; }; f'


@dataclass(frozen=True)
class Mirror(Source):
    url: str
    token: str | None = field(repr=False)

    async def verify(self) -> None:
        """Bring the mirror up to date."""
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        async with locked(self.path.with_suffix(".lock")):
            await git(self.path.parent, "init", "--quiet", "--bare", "--template=", self.path.name)
            await self.git("symbolic-ref", "HEAD", "refs/origin/HEAD")
            refs = ("+HEAD:refs/origin/HEAD", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            try:
                await self.remote(
                    "fetch", "--quiet", "--prune", "--", self.url, *refs, f"^refs/heads/{UNPUSHED}/*"
                )
            except GitError as error:
                remedy = "Check the URL, and the token that token_env names."
                raise OutpostError(
                    "workspace", f"{self.url} could not be fetched: {line(error.stderr, 500)} {remedy}"
                ) from None

    async def remote(self, *arguments: str) -> str:
        """The token reaches git through its environment: no command line, no config file."""
        settings = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "120"}.items()
        helpers = [("credential.helper", ""), ("credential.helper", _HELPER)] if self.token else []
        environment, first = (
            {"OUTPOST_GIT_TOKEN": self.token or ""},
            int(os.environ.get("GIT_CONFIG_COUNT", 0)),
        )
        for number, (key, value) in enumerate([*settings, *helpers], first):
            environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            environment["GIT_CONFIG_COUNT"] = str(number + 1)
        return await git(self.path, *arguments, environment=environment)
