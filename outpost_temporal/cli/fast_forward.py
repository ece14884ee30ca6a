"""Moving the user's checkout to a later commit: all the way, or not at all."""

import asyncio
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.terminal import labelled, say
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import cut
from outpost_temporal.workspace.git import GitError, git
from outpost_temporal.workspace.naming import naming

_OPERATIONS = {
    "rebase-merge": "A rebase",
    "rebase-apply": "A rebase",
    "MERGE_HEAD": "A merge",
    "CHERRY_PICK_HEAD": "A cherry-pick",
    "REVERT_HEAD": "A revert",
    "sequencer": "A cherry-pick or a revert",
    "BISECT_START": "A bisection",
}


async def require_at_rest(checkout: Checkout) -> tuple[str, str]:
    """The current branch and its commit. Raises if git is in the middle of something."""
    for file, operation in _OPERATIONS.items():
        if (await checkout.git_path(file)).exists():
            raise OutpostError("conflict", f"{operation} is in progress here. Finish or abort it first.")
    if await checkout.git("ls-files", "--unmerged"):
        raise OutpostError("conflict", "The index has conflicts. Resolve them first.")
    branch, head = await checkout.branch(), await checkout.resolve("HEAD")
    if branch is None or head is None:
        raise OutpostError("conflict", "HEAD is on no branch with a commit. Switch to the one to merge into.")
    return branch, head


async def fast_forward(checkout: Checkout, branch: str, head: str, commit: str) -> None:
    paths = await checkout.paths("diff-tree", "-r", "--name-only", "--ignore-submodules", head, commit)
    if await require_at_rest(checkout) != (branch, head):
        raise OutpostError(
            "conflict", f"{branch} moved during the merge, and nothing was changed. Try again."
        )
    if blocked := await _in_the_way(checkout, paths):
        what = naming("The merge would overwrite these uncommitted or ignored files", blocked)[0]
        raise OutpostError("conflict", f"{what} Nothing was changed. Commit, stash or move them first.")
    moving = asyncio.create_task(_move(checkout, branch, head, commit, paths))
    try:
        await asyncio.shield(moving)
    except asyncio.CancelledError:  # Ctrl-C must not stop git half-way through the files.
        await moving
        raise
    if complaint := await checkout.run_hook(checkout.path, "post-merge", "0"):
        say(
            labelled("warning: ", f"The work is merged, but your post-merge hook failed.\n{complaint}"),
            "yellow",
        )


async def _in_the_way(checkout: Checkout, paths: list[str]) -> list[str]:
    """Git itself refuses the rarer cases, such as a folder where the merge has a file."""
    tracked = set(await checkout.paths("ls-files"))
    status = await checkout.paths("--no-optional-locks", "status", "--porcelain", "--no-renames", "-uno")
    changed = {entry[3:] for entry in status}
    return [
        path for path in paths if path in changed or (path not in tracked and _is_file(checkout.path / path))
    ]


async def _move(checkout: Checkout, branch: str, head: str, commit: str, paths: list[str]) -> None:
    """Git writes the files, then the index, then the branch, and takes nothing back if one of these fails."""
    files = [*(checkout.path / path for path in paths), await checkout.git_path("index")]
    with tempfile.TemporaryDirectory(prefix="outpost-undo-") as folder:
        backup = await asyncio.to_thread(_Backup, files, Path(folder))
        try:
            await git(
                checkout.path,
                *("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", commit),
                settings={f"branch.{branch}.mergeOptions": ""} if "=" not in branch else {},
            )
        except GitError as error:
            if await checkout.resolve("HEAD") == head:
                await asyncio.to_thread(backup.restore)
            raise OutpostError(
                "conflict",
                f"Git refused the merge, and the checkout is as it was:\n{cut(error.stderr, 2000)}",
            ) from None


class _Backup:
    """Copies of some files, and the knowledge of which others, and which of their folders, did not exist."""

    def __init__(self, files: list[Path], folder: Path) -> None:
        self._stamps = {file: _stamp(file) for file in files}
        self._copies = {file: folder / str(number) for number, file in enumerate(files) if _is_file(file)}
        self._new_folders = {parent for file in files for parent in file.parents if not parent.is_dir()}
        for file, copy in self._copies.items():
            shutil.copy2(file, copy, follow_symlinks=False)

    def restore(self) -> None:
        touched = [file for file, stamp in self._stamps.items() if _stamp(file) != stamp]
        for file in filter(_is_file, touched):
            file.unlink()
        for folder in sorted(self._new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        for file in self._copies.keys() & touched:
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self._copies[file], file, follow_symlinks=False)


def _is_file(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        found = path.lstat()
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size
