"""Merging two commits on the worker, with no checkout, and asking whether one holds the other's work."""

import os
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from outpost_temporal.domain.text import line
from outpost_temporal.workspace.changes import changed_between, changed_by
from outpost_temporal.workspace.git import GitError, ask_git, git
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.source import Source

_PLAIN = {"filter": ("unspecified", "unset"), "merge": ("unspecified", "set", "text", "union")}
"""The values of each attribute with which git's own merge of a file's lines is right."""

_MOST_COMPARED = 200
"""How many of a branch's last commits are looked for under other names."""

_NOBODY = ("Outpost", "outpost@localhost")

_NO_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_ATTR_NOSYSTEM": "1",
}


class NotMerged(Exception):
    """Its text is a sentence that says why."""


class Conflicting(NotMerged):
    """The two sides changed the same lines or files."""

    def __init__(self, tree: str, paths: set[str]) -> None:
        super().__init__("".join(naming("These files conflict", paths)) or "They conflict.")
        self.tree = tree
        """The merge, with markers in the `paths` that conflict."""
        self.paths = paths


async def conflicts(source: Source, ours: str, theirs: str) -> str | None:
    """A sentence that names the files in which the two conflict. None if they merge, or git cannot tell."""
    try:
        await _merged_tree(source, ours, theirs)
    except NotMerged as why:
        return str(why) if isinstance(why, Conflicting) else None
    return None


async def descends(source: Source, commit: str, ancestor: str) -> bool:
    return await ask_git(source.path, "merge-base", "--is-ancestor", ancestor, commit) is not None


async def merge(source: Source, ours: str, theirs: str, message: str, author: tuple[str, str]) -> str:
    """A new commit with both as parents, which is on no branch. Raises `NotMerged` unless the merge is clean."""
    tree = await _merged_tree(source, await with_shared_history(source, ours, theirs), theirs)
    return await _commit(source, tree, [ours, theirs], message, author)


async def holds(source: Source, commit: str, work: str, squashed: Collection[str] = ()) -> bool:
    """Whether `commit` has all that `work` did: as an ancestor, or else rebased or squashed.

    `squashed` has any commits that it is known to have taken in.
    """
    if await descends(source, commit, work):
        return True
    is_taken_in = (
        work in squashed
        or await _has_patch(source, commit, work)
        or await _adds_nothing(source, commit, work)
    )
    return is_taken_in and not await left_behind(source, commit, work, commit)


async def left_behind(source: Source, commit: str, work: str, files: str | None = None) -> set[str]:
    """The paths in which `files` has a state that the branch of `work` once had, and has since changed.

    That comes of squashing or cherry-picking a part of the branch into `commit`. `files` is a tree or a commit, by
    default what git itself makes of a merge of the two.
    """
    try:
        tree = await source.git("rev-parse", f"{files or await _merged_tree(source, commit, work)}^{{tree}}")
    except NotMerged:
        return set()
    found: set[str] = set()
    touched: set[str] = set()
    for each in await _own_commits(source, commit, work, "--no-merges"):
        changed = await changed_by(source, [each])
        if revised := changed & touched:
            ours = await _commit(source, tree, [f"{each}^"], "Stand-in", _NOBODY)
            found |= revised & await _cleanly_changed(source, ours, work)
        touched |= changed
    return found


async def with_shared_history(source: Source, commit: str, work: str, squashed: Collection[str] = ()) -> str:
    """A stand-in for `commit`, with its files, that descends from as much of `work` as it has under other names.

    Git merges from the last common ancestor. After a squash that is too early: a change that was squashed, and then
    undone on the branch, looks like no change, and a merge silently keeps it.
    """
    if await descends(source, work, commit):
        return commit
    stand_in = commit
    for each in await _own_commits(source, commit, work):
        if (
            each in squashed
            or await _adds_nothing(source, stand_in, each)
            or await _has_patch(source, commit, each)
        ):
            stand_in = await _commit(source, f"{commit}^{{tree}}", [commit, each], "Stand-in", _NOBODY)
    return stand_in


async def _own_commits(source: Source, commit: str, work: str, *options: str) -> list[str]:
    """Those of the branch of `work` that `commit` lacks, the oldest first."""
    options += ("--first-parent", "--reverse", f"-{_MOST_COMPARED}")
    return (await source.git("rev-list", *options, f"{commit}..{work}")).split()


async def _cleanly_changed(source: Source, ours: str, theirs: str) -> set[str]:
    """The paths that a merge would change with no conflict."""
    try:
        return await changed_between(source, ours, await _merged_tree(source, ours, theirs))
    except Conflicting as conflict:
        return await changed_between(source, ours, conflict.tree) - conflict.paths
    except NotMerged:
        return set()


async def _has_patch(source: Source, commit: str, work: str) -> bool:
    """Whether the history of `commit` has the same patches as that of `work`, one by one or all in one.

    This finds work that has been edited since. It misses a patch whose surrounding lines differ.
    """
    if (fork := await ask_git(source.path, "merge-base", commit, work)) is None:
        return False
    for tip in (work, await _commit(source, f"{work}^{{tree}}", [fork], "Squash", _NOBODY)):
        if not await source.git("rev-list", "-1", "--cherry-pick", "--right-only", f"{commit}...{tip}"):
            # Git takes the same edit in another part of a file for the same patch.
            marked = await source.git("rev-list", "--cherry-mark", "--left-only", f"{commit}...{tip}")
            last = next((each[1:] for each in marked.split() if each[0] == "="), commit)
            return not await _cleanly_changed(source, last, work)
    return False


async def _adds_nothing(source: Source, commit: str, work: str) -> bool:
    try:
        return await _merged_tree(source, commit, work) == await source.git("rev-parse", f"{commit}^{{tree}}")
    except NotMerged:
        return False


async def _commit(
    source: Source, tree: str, parents: list[str], message: str, author: tuple[str, str]
) -> str:
    environment = {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in zip(("NAME", "EMAIL"), author, strict=True)
    }
    options = [word for parent in parents for word in ("-p", parent)]
    return await git(
        source.path,
        *("commit-tree", "--no-gpg-sign", *options, "-m", message, tree),
        environment=environment,
        settings={"i18n.commitEncoding": "UTF-8"},
    )


async def _merged_tree(source: Source, ours: str, theirs: str) -> str:
    if (fork := await ask_git(source.path, "merge-base", ours, theirs)) is None:
        raise NotMerged("The two share no history.")
    with tempfile.TemporaryDirectory(prefix="outpost-merge-") as folder:
        try:
            for side in (
                ours,
                theirs,
            ):  # This makes a partial clone fetch the files that the merge will read.
                await source.git("diff-tree", "-r", "--shortstat", fork, side)
            return await (await _Scratch.make(Path(folder), source, len(ours))).merge(ours, theirs)
        except GitError as error:
            raise NotMerged(f"Git could not merge them: {line(error.stderr, 300)}") from None


@dataclass(frozen=True)
class _Scratch:
    """A git folder with the source's objects and no one's config, so that no merge driver or filter can run."""

    folder: Path
    objects: Path
    sharing: str

    @classmethod
    async def make(cls, folder: Path, source: Source, hash_length: int) -> "_Scratch":
        object_format = "sha256" if hash_length == 64 else "sha1"
        options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}")
        await git(folder, "init", *options, environment=_NO_CONFIG)
        (folder / "info").mkdir()
        for name in ("shallow", "info/attributes"):
            if (path := await source.git_path(name)).exists():
                shutil.copyfile(path, folder / name)
        sharing = await ask_git(source.path, "config", "core.sharedRepository")
        return cls(folder, await source.git_path("objects"), sharing or "umask")

    async def merge(self, ours: str, theirs: str) -> str:
        try:
            tree, *_ = await self._git("merge-tree", "--write-tree", "-z", "--name-only", ours, theirs)
        except GitError as error:
            if error.stdout:  # The tree, the paths, an empty entry, and then messages.
                tree, *paths = error.stdout.partition("\0\0")[0].split("\0")
                raise Conflicting(tree, set(paths)) from None
            if "usage: git merge-tree" in error.stderr or "unknown rev --write-tree" in error.stderr:
                raise NotMerged("To merge takes git 2.38 or later on the worker.") from None
            raise
        if special := await self._needing_a_program(tree, ours, theirs):
            what = "Both changed these files, whose attributes ask for a merge driver or a filter"
            raise NotMerged(*naming(what, special))
        return tree

    async def _needing_a_program(self, tree: str, ours: str, theirs: str) -> set[str]:
        """The files that were merged line by line, though their attributes say otherwise."""
        differing = [
            set(await self._git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", side, tree))
            for side in (ours, theirs)
        ]
        if not (blended := differing[0] & differing[1]):
            return set()
        await self._git("read-tree", tree)
        (self.folder / "paths").write_bytes(b"".join(os.fsencode(path) + b"\0" for path in blended))
        report = await self._git(
            "check-attr", "--cached", "-z", "--stdin", *_PLAIN, stdin=self.folder / "paths"
        )
        rows = zip(report[::3], report[1::3], report[2::3], strict=True)
        return {path for path, attribute, value in rows if value not in _PLAIN[attribute]}

    async def _git(self, *arguments: str, stdin: Path = Path(os.devnull)) -> list[str]:
        """The entries of the output, which NUL bytes separate."""
        environment = _NO_CONFIG | {
            "GIT_DIR": str(self.folder),
            "GIT_INDEX_FILE": str(self.folder / "index"),
            "GIT_OBJECT_DIRECTORY": str(self.objects),
        }
        settings = {"core.attributesFile": os.devnull, "core.sharedRepository": self.sharing}
        with stdin.open("rb") as file:
            output = await git(
                self.folder, *arguments, stdin=file, environment=environment, settings=settings
            )
        return output.split("\0")[:-1]
