"""A repository of the worker's config as its forge has it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from outpost_temporal.domain.calls.forge import Names
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.text import line
from outpost_temporal.forge.location import Location
from outpost_temporal.forge.protocol import Forge
from outpost_temporal.host.host import Host
from outpost_temporal.workspace.branches import LocalBranches
from outpost_temporal.workspace.git import GitError
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.patience import Unreachable


@dataclass(frozen=True)
class Connection:
    """`entries` are the names under which a dispatch works on it."""

    entries: Names
    forge: Forge
    mirror: Mirror

    async def fetch(self) -> None:
        try:
            await self.mirror.update()
        except GitError as error:
            problem = f"{self.mirror.url} could not be fetched: {line(error.stderr, 500)}"
            if isinstance(error, Unreachable):
                raise Retry(problem) from None
            raise OutpostError("workspace", f"{problem} Check the URL and the token.") from None

    async def tip(self, branch: str) -> str | None:
        """As of the last `fetch`."""
        return await LocalBranches(self.mirror).tip(branch)


@asynccontextmanager
async def connect(host: Host, names: Names) -> AsyncIterator[Connection]:
    catalog = host.catalog
    agent, _ = catalog.agent(names.agent)
    entry, repository = catalog.on_forge(names.repository)
    if problem := catalog.missing_token(repository, agent):
        raise OutpostError("configuration", problem)
    mirror = catalog.source(repository, host.settings.mirrors, agent)
    assert isinstance(mirror, Mirror) and mirror.token
    location = Location.of(mirror.url, repository.forge, repository.api_url)
    async with location.connect(mirror.token, catalog.environ(agent)) as forge:
        yield Connection(Names(agent=agent, repository=entry), forge, mirror)
