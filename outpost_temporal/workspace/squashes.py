"""Recognising a branch's work under other names, as after a squash, a rebase or a cherry-pick."""

from collections.abc import Collection

from outpost_temporal.workspace.changes import changed_between, changed_by
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.merged_trees import Conflicting, NotMerged, commit_tree, descends, merged_tree
from outpost_temporal.workspace.source import Source

_MOST_COMPARED = 200
"""How many of a branch's last commits are looked for under other names."""

_NOBODY = ("Outpost", "outpost@localhost")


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
        tree = await source.git("rev-parse", f"{files or await merged_tree(source, commit, work)}^{{tree}}")
    except NotMerged:
        return set()
    found: set[str] = set()
    touched: set[str] = set()
    for each in await _own_commits(source, commit, work, "--no-merges"):
        changed = await changed_by(source, [each])
        if revised := changed & touched:
            ours = await commit_tree(source, tree, [f"{each}^"], "Stand-in", _NOBODY)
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
            stand_in = await commit_tree(source, f"{commit}^{{tree}}", [commit, each], "Stand-in", _NOBODY)
    return stand_in


async def _own_commits(source: Source, commit: str, work: str, *options: str) -> list[str]:
    """Those of the branch of `work` that `commit` lacks, the oldest first."""
    options += ("--first-parent", "--reverse", f"-{_MOST_COMPARED}")
    return (await source.git("rev-list", *options, f"{commit}..{work}")).split()


async def _cleanly_changed(source: Source, ours: str, theirs: str) -> set[str]:
    """The paths that a merge would change with no conflict."""
    try:
        return await changed_between(source, ours, await merged_tree(source, ours, theirs))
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
    for tip in (work, await commit_tree(source, f"{work}^{{tree}}", [fork], "Squash", _NOBODY)):
        if not await source.git("rev-list", "-1", "--cherry-pick", "--right-only", f"{commit}...{tip}"):
            # Git takes the same edit in another part of a file for the same patch.
            marked = await source.git("rev-list", "--cherry-mark", "--left-only", f"{commit}...{tip}")
            last = next((each[1:] for each in marked.split() if each[0] == "="), commit)
            return not await _cleanly_changed(source, last, work)
    return False


async def _adds_nothing(source: Source, commit: str, work: str) -> bool:
    try:
        return await merged_tree(source, commit, work) == await source.git("rev-parse", f"{commit}^{{tree}}")
    except NotMerged:
        return False
