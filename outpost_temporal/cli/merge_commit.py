"""Making a merge commit in a scratch worktree, so that a conflict or a hook cannot disturb the user's own."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import cut
from outpost_temporal.workspace.git import GitError, ask_git, git
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.squashes import with_shared_history


async def make_merge(checkout: Checkout, head: str, tip: str, message: str, *, squash: bool) -> str:
    """A commit, on no branch yet, with the user's merge drivers, hooks and signature. Raises unless it is clean."""
    identity = await checkout.identity()
    ours = await with_shared_history(checkout, head, tip, await checkout.squashed_since(tip))
    async with _scratch_worktree(checkout, ours) as folder:
        if conflicts := await _merge(folder, tip, identity):
            raise OutpostError(
                "conflict",
                f"{naming('These files conflict', conflicts)[0]} Nothing was changed. Resolve them yourself with "
                f"`git merge {tip[:12]}`, or have the agent merge your branch, with `reply`.",
            )
        file = folder.with_name("message")
        file.write_text(message, "utf-8", "surrogateescape")
        for hook in (["pre-commit" if squash else "pre-merge-commit"], ["commit-msg", str(file)]):
            if refusal := await checkout.run_hook(folder, *hook):
                raise OutpostError(
                    "denied",
                    f"Your {hook[0]} hook refused the merge, and nothing was changed. It ran in a scratch "
                    f"worktree, without your ignored files.\n{refusal}",
                )
        options = ["-p", head] if squash else ["-p", head, "-p", tip]
        if await ask_git(checkout.path, "config", "--bool", "commit.gpgSign") == "true":
            options.append("-S")
        tree = await git(folder, "write-tree")
        return await git(folder, "commit-tree", *options, "-F", str(file), tree, environment=identity)


@asynccontextmanager
async def _scratch_worktree(checkout: Checkout, commit: str) -> AsyncIterator[Path]:
    with tempfile.TemporaryDirectory(prefix="outpost-merge-") as parent:
        folder = Path(parent, "outpost-merge")
        try:
            await checkout.git("worktree", "add", "--quiet", "--detach", str(folder), commit)
            yield folder
        finally:
            await ask_git(checkout.path, "worktree", "remove", "--force", str(folder))


async def _merge(folder: Path, tip: str, identity: dict[str, str]) -> list[str]:
    """Merge into the index and the files, and return the paths that conflict."""
    try:
        options = ("--quiet", "--squash", "--ff", "--no-autostash")
        await git(folder, "merge", *options, tip, environment=identity, settings={"rerere.enabled": "false"})
    except GitError as error:
        if unmerged := await git(folder, "diff-files", "-z", "--name-only", "--diff-filter=U"):
            return sorted(set(unmerged.split("\0")[:-1]))
        problem = cut(error.stderr, 2000)
        raise OutpostError(
            "workspace", f"Git could not merge it, and nothing was changed: {problem}"
        ) from None
    return []
