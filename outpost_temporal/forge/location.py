"""Which forge a repository is on, and reaching it."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal, Self

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.forge import gitea, github
from outpost_temporal.forge.api import open_api
from outpost_temporal.forge.protocol import Forge

ForgeKind = Literal["github", "gitea"]

_WEB = re.compile(r"(?P<root>https?://(?P<host>[^/:]+)(:\d+)?(/.+)?)/(?P<name>[\w.-]+/[\w.-]+)")
_SSH = re.compile(r"(ssh://)?([\w.-]+@)?(?P<host>[\w.-]+)(?(1)(:\d+)?/|:/?)(?P<name>[\w.-]+/[\w.-]+)")


@dataclass(frozen=True)
class Location:
    """A repository on a forge. `name` is its `owner/name`."""

    forge: ForgeKind
    api_url: str
    name: str

    @classmethod
    def of(cls, url: str, forge: ForgeKind | None = None, api_url: str | None = None) -> Self:
        """From a git URL. A host with `github` in its name, or on `ghe.com`, is GitHub, and any other is Gitea."""
        plain = re.sub("://[^/]*@", "://", url, count=1).rstrip("/").removesuffix(".git")
        if not (found := _WEB.fullmatch(plain) or _SSH.fullmatch(plain)):
            raise OutpostError(
                "configuration", f"{url} is not a repository on a forge. Its url must end in owner/name."
            )
        host = found["host"].lower()
        root = found.groupdict().get("root") or f"https://{host}"
        forge = forge or ("github" if "github" in host or host.endswith(".ghe.com") else "gitea")
        return cls(forge, api_url or _usual_api(forge, host, root), found["name"])

    @asynccontextmanager
    async def connect(self, token: str, environ: Mapping[str, str] = os.environ) -> AsyncIterator[Forge]:
        """`environ` has the proxy and the certificates to use."""
        headers = github.HEADERS if self.forge == "github" else {}
        async with open_api(self.api_url, token, headers, environ) as api:
            yield github.GitHub(api, self.name) if self.forge == "github" else gitea.Gitea(api, self.name)


def _usual_api(forge: ForgeKind, host: str, root: str) -> str:
    if forge == "gitea":
        return f"{root}/api/v1"
    if f".{host}".endswith(".github.com"):
        return "https://api.github.com"
    return f"https://api.{host}" if host.endswith(".ghe.com") else f"{root}/api/v3"
