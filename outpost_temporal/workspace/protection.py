"""Finding the changes that a dispatch has made to the paths in a repository's `protect`."""

import asyncio
from collections.abc import Iterable, Sequence

from outpost_temporal.globs import covers
from outpost_temporal.workspace.changes import changed_between, changed_by
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.history import History


async def protected_changes(history: History, branch: str, globs: Sequence[str]) -> set[str]:
    """The protected paths that any new commit changes, or that differ in the end."""
    source = history.source
    paths = await changed_by(source, (await source.git("rev-list", *history.range)).split())
    for tip in history.tips if history.origins else ():
        paths |= await _net_changes(history, tip, branch)
    return await protected(paths, globs)


async def protected(paths: Iterable[str], globs: Sequence[str]) -> set[str]:
    """Case does not count, since on macOS it names the same file."""
    return await asyncio.to_thread(
        lambda: {path for path in paths if any(covers(glob, path, any_case=True) for glob in globs)}
    )


async def _net_changes(history: History, tip: str, branch: str) -> set[str]:
    """With a merge or a reset, a file can become any version that the repository has, and no commit shows it.

    Only what has since come to the dispatch's branch, or to the default one, may be taken in that way. And a merge
    of that may not drop it.
    """
    source, origins = history.source, history.origins
    paths = set.intersection(*[await changed_between(source, origin, tip) for origin in origins])
    taken, dropped = set[str](), set[str]()
    for ref in ("HEAD", f"refs/heads/{branch}", "refs/remotes/origin/HEAD"):
        merged = await ask_git(source.path, "merge-base", tip, ref)
        if not merged or await source.git("rev-list", "-1", merged, "--not", *history.accepted):
            continue
        if fork := await ask_git(source.path, "merge-base", merged, *origins):
            theirs, unlike = (
                await changed_between(source, fork, merged),
                await changed_between(source, merged, tip),
            )
            taken |= theirs - unlike
            dropped |= theirs & unlike
    return (paths | dropped) - taken
