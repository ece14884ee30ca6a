"""Where a dispatch starts, and bringing the commits that it needs for that from another host."""

import asyncio
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from outpost_temporal.domain.calls import Address, Open
from outpost_temporal.domain.plan import Carried, Previous
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.request import OWN_BRANCHES, Branch, Options
from outpost_temporal.host.large_files import recover_large_files
from outpost_temporal.store.store import Record, Store
from outpost_temporal.workspace.git import GitError
from outpost_temporal.workspace.landing import unbundle
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.resuming import Resumption
from outpost_temporal.workspace.source import Base, Source
from outpost_temporal.workspace.staging import identity


class Start(Record):
    """The commit that a dispatch started from."""

    base: Base
    carried: Carried = added(Carried())
    continues: str | None = added(None)
    """The store's folder of the dispatch that it continues."""
    dispatch_id: str | None = added(None)
    source: Path | None = added(None)
    """The repository or the mirror that has its commits, on its first host."""


@dataclass(frozen=True)
class Starter:
    """Finds starts in a source that is up to date."""

    store: Store
    source: Source
    repository: Repository

    def require_allowed(self, options: Options, branch: Branch) -> None:
        """Raise unless `branches` allows the branch that the request names, or that a continuation takes over."""
        name = branch.name or ""
        if options.branch.name or not name.startswith(OWN_BRANCHES):
            self.repository.require_branch(name)

    async def choose(self, options: Options, branch: Branch, previous: Previous | None) -> Start:
        """Where a dispatch would start now. Raises if it cannot. No branch moves."""
        self.require_allowed(options, branch)
        if previous is None:
            return Start(base=await self.source.base(branch))
        await self._recover(previous.head, previous.dispatch)
        asked = branch.model_copy(update={"base": options.branch.base})
        author = await identity(self.source, self.repository)
        base, carried = await Resumption(self.source, asked, previous, author).start()
        return Start(base=base, carried=carried, continues=previous.dispatch)

    async def settle(self, address: Address, call: Open) -> Start:
        """Choose once. Whichever host takes over starts from the same commit, though the branch may have moved."""
        if start := await self.store.get(Start, f"{address.name}/start"):
            await self._recover(start.base.commit, address.name)
            return start
        previous = call.plan.previous
        start = await self.choose(call.options, call.plan.branch, previous)
        if self.store.shared and previous and start.carried.tip:
            await self._share(address, start.base.commit, [start.carried.tip, previous.head])
        start = start.model_copy(
            update={"dispatch_id": call.dispatch_id, "source": self.source.path.absolute()}
        )
        await self.store.put(f"{address.name}/start", start)
        return start

    async def _share(self, address: Address, commit: str, known: list[str]) -> None:
        """Store a merge that was made here, and that no other host could fetch."""
        if commit in known:
            return
        await self.source.pin(address.site, commit)  # A bundle needs a ref.
        try:
            with tempfile.TemporaryDirectory(prefix="outpost-bundle-") as folder:
                file, ref = Path(folder, "bundle"), f"refs/outpost/{address.site}"
                await self.source.git("bundle", "create", "--quiet", str(file), ref, "--not", *known)
                await self.store.write(f"{address.name}/first", await asyncio.to_thread(file.read_bytes))
        finally:
            await self.source.unpin(address.site)

    async def _recover(self, commit: str, dispatch: str | None) -> None:
        """If the source lacks `commit`, take in the stored bundles of `dispatch` and of those that it continues."""
        if not self.store.shared or await self.source.resolve(commit):
            return
        bundles: list[str] = []
        while dispatch and (start := await self.store.get(Start, f"{dispatch}/start")):
            await recover_large_files(self.store, dispatch, self.source)
            bundles = [f"{dispatch}/first", f"{dispatch}/work", *bundles]
            dispatch = None if await self.source.resolve(start.base.commit) else start.continues
        with tempfile.TemporaryDirectory(prefix="outpost-bundle-") as folder:
            for name in bundles:
                if data := await self.store.read(name):
                    await asyncio.to_thread((file := Path(folder, "bundle")).write_bytes, data)
                    # It may build on a commit that is not here. The caller then finds `commit` missing.
                    with suppress(GitError):
                        await unbundle(self.source, file)
