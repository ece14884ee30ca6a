"""Which content beside git's own objects a dispatch relies on."""

import asyncio

from outpost_temporal.domain.request import Branch
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.lfs_pointers import has_lfs_rules
from outpost_temporal.workspace.source import Source


async def content_of(source: Source, commit: str) -> tuple[str, ...]:
    """Those of "lfs" and "submodules" that a commit uses."""
    lfs, submodules = await asyncio.gather(
        has_lfs_rules(source, commit), ask_git(source.path, "ls-tree", commit, ".gitmodules")
    )
    return tuple(name for name, used in (("lfs", lfs), ("submodules", submodules)) if used)


async def content_guards(source: Source, branch: Branch) -> tuple[str, ...]:
    """The guards for work on `branch`. 0.1.0 would lose changes to real LFS files and submodules in its save."""
    commit = await source.resolve(f"refs/heads/{branch.name}") or await source.resolve(branch.base or "HEAD")
    return await content_of(source, commit) if commit else ()
