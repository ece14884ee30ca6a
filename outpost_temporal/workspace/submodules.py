"""A workspace's submodules."""

from outpost_temporal.domain.text import line, well_formed
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.workspace.baseline import Baseline
from outpost_temporal.workspace.disk import Listing, Stamp
from outpost_temporal.workspace.inspection import GITLINK, Inspection
from outpost_temporal.workspace.naming import naming


class Submodules:
    def __init__(self, site: Site) -> None:
        self._site = site

    async def links(
        self, baseline: Baseline, clone: Inspection, listing: Listing
    ) -> tuple[dict[str, str], set[str], list[str]]:
        """The submodules that point to a new commit, the paths of all that remain, and what cannot be saved.

        A link in the agent's index that `.gitmodules` does not declare is only a nested repository.
        """
        staged = {path: entry.oid for path, entry in clone.index.items() if entry.mode == GITLINK}
        roots = {path for path in baseline.links if path not in clone.index or path in staged}
        roots |= staged.keys() & clone.submodules
        roots = {path for path in roots if path in clone.sparse or (self._site.workspace / path).is_dir()}
        moved: dict[str, str] = {}
        problems: list[str] = []
        for root in sorted(roots):
            before, now = _inside(baseline.files, root), _inside(listing.files, root)
            if root not in staged and (now == before or not now):
                continue
            if commit := await self.published_commit(root, staged.get(root)):
                moved[root] = commit
            else:
                paths = {path for path in before.keys() | now.keys() if before.get(path) != now.get(path)}
                what = f"Submodule {line(well_formed(root))} has changes that are not on its remote"
                problems += naming(what, paths or [root])
        return moved, roots, problems

    async def published_commit(self, path: str, staged: str | None) -> str | None:
        """The commit for the link to a submodule whose files or link the agent has changed.

        It must have exactly the files that are on disk, and be on the submodule's remote. None if there is no such
        commit, which is always so while submodules are not fetched. `staged` is the link in the agent's index.
        """
        return None


def _inside(files: dict[str, Stamp], folder: str) -> dict[str, Stamp]:
    return {path: stamp for path, stamp in files.items() if path.startswith(f"{folder}/")}
