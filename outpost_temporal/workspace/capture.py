"""Turning a workspace's files into a git tree, and proving that the tree holds them all.

The disk decides what has changed, and git only converts and stores it. Whatever git then leaves out or cannot
store shows as a difference between the two, whether or not anyone foresaw its cause.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from outpost_temporal.domain.text import line, well_formed
from outpost_temporal.sandbox.listing import Stamp
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.workspace.baseline import Baseline
from outpost_temporal.workspace.disk import folders_of, git_mode, is_within
from outpost_temporal.workspace.ignores import hidden_by_own_rules, list_unignored, unreadable_ignore_files
from outpost_temporal.workspace.inspection import ABSENT, GITLINK, Inspection
from outpost_temporal.workspace.markers import newly_marked
from outpost_temporal.workspace.naming import MAX_NAMED, naming
from outpost_temporal.workspace.scripts import SaveScript
from outpost_temporal.workspace.source import Source
from outpost_temporal.workspace.submodules import Submodules
from outpost_temporal.workspace.trees import Tree, TreeBuilder

T = TypeVar("T")


@dataclass
class Capture:
    """A workspace as a tree. It is exact unless there is a problem, and fit for a branch unless it is unfinished."""

    head: str
    """The agent's own last commit."""
    tree: str = ""
    problems: list[str] = field(default_factory=list)
    """What is on disk and not in the tree."""
    unfinished: list[str] = field(default_factory=list)
    withheld: bool = False
    """Whether a content filter or an ignore rule could not act. Then no commit may leave, as it may hold a secret."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Capturer:
    script: SaveScript
    processes: Processes
    source: Source
    base: str
    copies: Sequence[str]
    submodules: Submodules

    async def capture(self) -> Capture:
        disk = self.processes.disk
        clone, baseline = await asyncio.gather(
            Inspection.of(self.script), Baseline.load(self.processes, self.source, self.base)
        )
        capture = Capture(clone.head)
        listing, ignored = await list_unignored(self.script, disk, _tracked(baseline, clone))
        links, roots, capture.problems = await self.submodules.links(baseline, clone, listing)

        # From here on, only the files that belong in this repository's own tree count.
        files = _outside(listing.files, [*roots, *self.copies])
        in_base = _outside(baseline.files, baseline.links)
        written = await baseline.changed(files) | (files.keys() - in_base.keys())
        staged = clone.restaged
        changed = written | (staged.keys() & files.keys())
        off_disk = {path for path in clone.sparse if path not in files}
        removed = {
            path
            for path in in_base.keys() - files.keys() - off_disk
            if not is_within(path, listing.unreadable)
        }
        removed |= baseline.links.keys() - roots

        builder = TreeBuilder(self.script, self.base, removed, links, staged)
        tree = await builder.build(changed)
        capture.tree = tree.oid

        _check_refused(capture, tree)
        capture.problems += naming("These folders cannot be read", listing.unreadable)
        capture.problems += naming(
            "A sparse checkout hides these changed files", off_disk & clone.index.keys()
        )
        capture.problems += naming(
            "Git does not store these paths",
            _unlike(tree, files, in_base, changed - tree.refused.keys(), removed),
        )
        now = await disk.stamps(changed)
        capture.problems += naming(
            "These files kept changing", [path for path in changed if now.get(path) != files[path]]
        )
        if unread := unreadable_ignore_files(files):
            capture.problems += naming("These files of ignore rules cannot be read", unread)
            capture.withheld = True
        self._check_filters(capture, clone, tree)
        await self._check_finished(capture, clone, baseline, tree)
        capture.unfinished += naming(
            "The filter or encoding of these files has changed in .gitattributes, and they are still stored the old "
            "way. Restore their rule, or run `git add --renormalize` on them",
            await builder.outdated(tree, files.keys() - changed),
        )

        hidden = await hidden_by_own_rules(
            ignored, self.processes, baseline.after_setup, self.source.path, self.base
        )
        by_setup = [path for path in tree.diff if baseline.after_setup.get(path) != baseline.files.get(path)]
        only_in_git = [
            path
            for path, entry in clone.index.items()
            if entry.status == "M" and path in files and path not in written and entry != tree.diff.get(path)
        ]
        nested = folders_of(files).intersection(listing.repositories) if listing.repositories else ()
        capture.warnings += [
            *naming(
                "The agent's own ignore rules keep these off the branch",
                _outside(dict.fromkeys(hidden), self.copies),
            ),
            *naming(
                "Git no longer tracks these ignored files, so the branch deletes them",
                await disk.stamps(path for path in removed if is_within(path, ignored)),
            ),
            *naming("`setup` changed these files, so they are on the branch", by_setup),
            *naming(
                "The agent changed these only in git and not on disk, so they are saved as the disk has them",
                only_in_git,
            ),
            *naming(
                "These nested repositories are saved as plain files, without their history",
                nested,
            ),
            *naming("These are sockets, pipes or devices, which git cannot hold", listing.special),
        ]
        if clone.restarted:
            capture.warnings.append("The agent removed or broke its .git, with any commits that it had made.")
        return capture

    def _check_filters(self, capture: Capture, clone: Inspection, tree: Tree) -> None:
        """Git stores a file as it is if its filter is not defined. For an encrypting filter, that is a leak."""
        filters = {path: value for (path, name), value in tree.attributes.items() if name == "filter"}
        for name in sorted(set(filters.values()) - clone.filters):
            what = (
                f"The worker's git config defines no filter {line(well_formed(name))}, which these files need"
            )
            capture.problems += naming(what, [path for path, value in filters.items() if value == name])
            capture.withheld = True

    async def _check_finished(
        self, capture: Capture, clone: Inspection, baseline: Baseline, tree: Tree
    ) -> None:
        if clone.operation:
            capture.unfinished.append(f"Git is in the middle of {clone.operation}.")
        sizes = {
            path: value for (path, name), value in tree.attributes.items() if name == "conflict-marker-size"
        }
        files = {path: entry for path, entry in tree.diff.items() if entry.mode not in (ABSENT, GITLINK)}
        marked = await newly_marked(self.processes.disk, baseline, files, sizes)
        capture.unfinished += naming("These files have conflict markers", marked)


def _check_refused(capture: Capture, tree: Tree) -> None:
    if len(tree.refused) >= MAX_NAMED:
        capture.problems.append("The search for further files that git cannot store was given up.")
    for path, cause in tree.refused.items():
        capture.problems += naming(f"Git cannot store this file ({line(cause, 300)})", [path])
        capture.withheld |= (path, "filter") in tree.attributes


def _tracked(baseline: Baseline, clone: Inspection) -> set[str]:
    """The paths to which no ignore rule applies. The index counts here, so `git add -f` and `git rm --cached` work."""
    tracked = set(baseline.files)
    for path, entry in clone.index.items():
        if entry.mode == ABSENT and entry.status != "U":
            tracked.discard(path)
        elif entry.mode != GITLINK:
            tracked.add(path)
    return tracked


def _unlike(
    tree: Tree, files: dict[str, Stamp], in_base: dict[str, Stamp], changed: set[str], removed: set[str]
) -> set[str]:
    """The proof: the paths at which the tree is not what the disk says that it should be."""

    def mode_in_tree(path: str) -> str:
        if path in tree.diff:
            return tree.diff[path].mode
        return git_mode(in_base[path]) if path in in_base else ABSENT

    missing = {path for path in changed if mode_in_tree(path) != git_mode(files[path])}
    lingering = {path for path in removed - changed if mode_in_tree(path) not in (ABSENT, GITLINK)}
    uncalled_for = {path for path, entry in tree.diff.items() if entry.mode != GITLINK} - changed - removed
    return missing | lingering | uncalled_for


def _outside(files: dict[str, T], folders: Collection[str]) -> dict[str, T]:
    if not folders:
        return files
    prefixes = tuple(f"{folder}/" for folder in folders)
    return {
        path: value for path, value in files.items() if path not in folders and not path.startswith(prefixes)
    }
