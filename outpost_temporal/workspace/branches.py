"""Reading and moving a source's branches: in a repository on the worker, or on a remote. Nothing is ever forced."""

import asyncio
from pathlib import Path

from outpost_temporal.domain.text import line
from outpost_temporal.workspace.git import GitError, ask_git
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.patience import Unreachable
from outpost_temporal.workspace.source import Source

# The files in a worktree's git folder that name the branches to which a rebase or a bisection will return.
_RETURNS_TO = {
    "rebase-merge/head-name": "is being rebased",
    "rebase-merge/update-refs": "is being rebased",
    "rebase-apply/head-name": "is being rebased",
    "BISECT_START": "is being bisected",
}


class InUse(Exception):
    """Someone's checkout depends on the branch. The text completes "The branch …"."""


class Refused(Exception):
    """Git's own words for why a branch could not be read or moved. Another attempt may work."""


class RemoteDown(Refused):
    """The remote could not be reached, though that has been retried for as long as it may be."""


class LocalBranches:
    def __init__(self, source: Source) -> None:
        self._source = source

    async def tip(self, branch: str) -> str | None:
        return await ask_git(self._source.path, "show-ref", "--verify", "--hash", f"refs/heads/{branch}")

    async def move(self, branch: str, tip: str | None, commit: str) -> None:
        """Move the branch from `tip` to `commit`, which descends from it."""
        ref = f"refs/heads/{branch}"
        ref = await ask_git(self._source.path, "symbolic-ref", "--quiet", ref) or ref
        if f"branch {ref}" in (await self._source.git("worktree", "list", "--porcelain")).split("\n"):
            raise InUse("is checked out")
        if use := await asyncio.to_thread(_operation_on, ref, await self._source.common_folder()):
            raise InUse(use)
        try:
            await self._source.git("update-ref", "-m", "outpost", ref, commit, tip or "")
        except GitError as error:
            raise Refused(line(error.stderr, 500)) from None


class RemoteBranches(LocalBranches):
    _source: Mirror

    async def tip(self, branch: str) -> str | None:
        try:
            await self._source.update()
        except GitError as error:
            raise _refusal(error) from None
        return await super().tip(branch)

    async def move(self, branch: str, tip: str | None, commit: str) -> None:
        try:
            await self._source.push(branch, tip, commit)
        except GitError as error:
            if "(branch is currently checked out)" in error.stderr:
                raise InUse("is checked out on the remote") from None
            raise _refusal(error) from None


def _refusal(error: GitError) -> Refused:
    return (RemoteDown if isinstance(error, Unreachable) else Refused)(line(error.stderr, 500))


def _operation_on(ref: str, common_folder: Path) -> str | None:
    """`git worktree list` shows a worktree as detached while it rebases or bisects a branch."""
    names = {ref, ref.removeprefix("refs/heads/")}
    for folder in (common_folder, *common_folder.glob("worktrees/*")):
        for file, use in _RETURNS_TO.items():
            try:
                text = (folder / file).read_text("utf-8", "surrogateescape")
            except OSError:
                continue
            if names.intersection(text.split("\n")):
                return use
    return None
