"""A repository that is given by URL: a cached mirror to start from, and a push that is never forced."""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path

from outpost_temporal.domain.calls import Saved
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import line
from outpost_temporal.files import locked
from outpost_temporal.workspace.git import GitError, git
from outpost_temporal.workspace.source import Base, Source

_UNPUSHED = "outpost-unpushed"
_PAUSES_S = (1, 3)
_HELPER = '!f() { echo username=x-access-token; echo "password=$OUTPOST_GIT_TOKEN"; }; f'


class _NotPushed(Exception):
    pass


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
                await self._remote(
                    "fetch", "--quiet", "--prune", "--", self.url, *refs, f"^refs/heads/{_UNPUSHED}/*"
                )
            except GitError as error:
                remedy = "Check the URL, and the token that token_env names."
                raise OutpostError(
                    "workspace", f"{self.url} could not be fetched: {line(error.stderr, 500)} {remedy}"
                ) from None

    async def land(self, bundle: Path, base: Base, rescue: str) -> Saved:
        try:
            return await super().land(bundle, base, rescue)
        except _NotPushed as error:
            name = f"{_UNPUSHED}/{rescue.rpartition('/')[2]}"
            saved = await Source(self.path).land(
                bundle, Base(branch=name, commit=base.commit, exists=False), f"{name}-also"
            )
            message = (
                f"The push to {self.url} failed: {error} On the worker, fetch branch {name} from {self.path}."
            )
            return saved.model_copy(update={"failure": Failure(code="workspace", message=message)})

    async def _move(self, base: Base, head: str) -> str | None:
        return None if await self._push(base.branch, head) else "moved on the remote, or would lose commits"

    async def _keep(self, branch: str, commit: str) -> None:
        if not await self._push(branch, commit):
            raise _NotPushed(f"{branch} exists there.")

    async def _push(self, branch: str, commit: str) -> bool:
        """False if it would not be a fast-forward."""
        for pause_s in (*_PAUSES_S, None):
            try:
                await self._remote(
                    "push", "--quiet", "--no-signed", "--", self.url, f"{commit}:refs/heads/{branch}"
                )
                break
            except GitError as error:
                if "[rejected]" in error.stderr:
                    return False
                if pause_s is None:
                    raise _NotPushed(line(error.stderr, 500)) from None
                await asyncio.sleep(pause_s)
        return True

    async def _remote(self, *arguments: str) -> str:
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
