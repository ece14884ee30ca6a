"""Merging two commits on the worker."""

from outpost_temporal.workspace.merged_trees import Conflicting, NotMerged, commit_tree, merged_tree
from outpost_temporal.workspace.source import Source
from outpost_temporal.workspace.squashes import with_shared_history


async def conflicts(source: Source, ours: str, theirs: str) -> str | None:
    """A sentence that names the files in which the two conflict. None if they merge, or git cannot tell."""
    try:
        await merged_tree(source, ours, theirs)
    except NotMerged as why:
        return str(why) if isinstance(why, Conflicting) else None
    return None


async def merge(source: Source, ours: str, theirs: str, message: str, author: tuple[str, str]) -> str:
    """A new commit with both as parents, which is on no branch. Raises `NotMerged` unless the merge is clean."""
    tree = await merged_tree(source, await with_shared_history(source, ours, theirs), theirs)
    return await commit_tree(source, tree, [ours, theirs], message, author)
