"""A workspace's submodules, as the agent leaves them.

Nothing is ever pushed to a submodule's remote. So a link may move to a commit that this remote has, and any other
change in a submodule is named, which keeps the clone.
"""

import asyncio
import json
import os
import re
import stat
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import line, well_formed
from outpost_temporal.files import write_atomically
from outpost_temporal.sandbox.listing import Listing, Stamp
from outpost_temporal.workspace.baseline import Baseline
from outpost_temporal.workspace.disk import is_within, read_snapshot, write_snapshot
from outpost_temporal.workspace.git_input import git_with_input
from outpost_temporal.workspace.history import accepted_refs
from outpost_temporal.workspace.inspection import GITLINK, Inspection
from outpost_temporal.workspace.lfs import LargeFiles
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.scripts import Scripts, nul_list, sections
from outpost_temporal.workspace.source import Source
from outpost_temporal.workspace.submodule_checkout import SubmoduleCheckout
from outpost_temporal.workspace.submodule_sources import Declaration, Parent, declarations, declared_in

_MAX_GITMODULES_BYTES = 2**20


@dataclass(frozen=True)
class _Handover:
    """The submodules as the worker last gave them to the agent. What `setup` or `check` did is not the agent's work."""

    heads: dict[str, str]
    files: dict[str, Stamp]


class Submodules:
    def __init__(self, scripts: Scripts, source: Source, base: str, repository: Repository) -> None:
        self._scripts = scripts
        self._site = scripts.processes.site
        self._disk = scripts.processes.disk
        self._source = source
        self._base = base
        self._repository = repository
        self._heads_file = self._site.root / "submodules.json"
        self._files_file = self._site.root / "after-reset.json"

    async def check_out(self, large_files: LargeFiles) -> list[str]:
        """Returns warnings."""
        checkout = SubmoduleCheckout(self._scripts, large_files)
        warnings = await checkout.run(await self._parent(), self._source, self._base)
        self._note_heads(checkout.heads)
        return warnings

    async def follow_links(self) -> None:
        """Move each submodule to its link in the agent's index, after the worker has changed that index."""
        if not self._heads_file.exists():
            return
        index = (await self._run("staged"))["index"]
        pending, heads = list(_links(index).items()), {}
        while pending:
            path, commit = pending.pop()
            if await self._folders([path]) and (found := await self._run("follow", path, commit)):
                heads[path] = found["head"][0]
                pending += _links(found["tree"], f"{path}/").items()
        self._note_heads(heads)

    async def undo_changes(self) -> None:
        """Put back the files in submodules that have changed since `note_files`, but for those that are ignored."""
        if (noted := await asyncio.to_thread(read_snapshot, self._files_file)) is None:
            return
        given = _Handover(json.loads(self._heads_file.read_bytes()), noted)
        for root in await self._folders(given.heads):
            suspects = [f"{root}/{path}" for path in (await self._run("dirty", root)).get("dirty", [])]
            changed = await self._changed(given, suspects)
            if files := sorted(set(changed).difference(await self._folders(changed))):
                names = nul_list(path.removeprefix(f"{root}/") for path in files)
                self._scripts.processes.publish("submodule.paths", names)
                await self._run("undo", root)

    async def note_files(self) -> None:
        """Note that nothing now in the submodules is unsaved work of the agent's."""
        if self._heads_file.exists():
            await write_snapshot(self._disk, self._files_file)

    async def links(
        self, baseline: Baseline, clone: Inspection, listing: Listing
    ) -> tuple[dict[str, str], set[str], list[str]]:
        """The submodules that point to a new commit, the paths of all that remain, and what cannot be saved.

        A link in the agent's index that `.gitmodules` does not declare is only a nested repository.
        """
        staged = {path: entry.oid for path, entry in clone.index.items() if entry.mode == GITLINK}
        roots = {path for path in baseline.links if path not in clone.index or path in staged}
        roots |= staged.keys() & clone.submodules
        roots = {path for path in roots if path in clone.sparse}.union(await self._folders(roots))
        moved: dict[str, str] = {}
        problems: list[str] = []
        if not roots:
            return moved, roots, problems
        given = await asyncio.to_thread(self._handover, baseline)
        for root in sorted(roots):
            head, changes = await self._inspect(root, given, listing)
            commit = staged.get(root) or baseline.links[root]
            if head and head != given.heads.get(root):
                commit = head
            if commit in baseline.links.values() or await self._may_link(root, commit):
                moved[root] = commit
            else:
                changes.append(f"commit {commit[:12]}")
            problems += naming(
                f"Submodule {line(well_formed(root))} has changes that are not on its remote", changes
            )
        return {path: to for path, to in moved.items() if to != baseline.links.get(path)}, roots, problems

    async def _inspect(self, root: str, given: _Handover, listing: Listing) -> tuple[str | None, list[str]]:
        """A submodule's HEAD, and the agent's work in it that this commit does not hold."""
        now = Listing()
        await self._disk.scan(now, [root])
        before = _inside(given.files, root)
        touched = "" if now.files == before else "touched"
        if not now.files and root not in now.repositories:
            return None, []  # It was never fetched, or the agent has emptied it.
        found = await self._run("inspect", root, given.heads.get(root, ""), touched)
        if not found:
            return None, await self._changed(given, before.keys() | _inside(listing.files, root).keys())
        nested = _links(found["tree"], f"{root}/")
        tracked = {f"{root}/" + entry.partition("\t")[2] for entry in found["tree"]}
        new = [path for path in _inside(listing.files, root).keys() - tracked if not is_within(path, nested)]
        unlike_head = [f"{root}/{path}" for path in found["changed"]]
        changes = await self._changed(given, [*new, *unlike_head])
        if found["head"][0] != given.heads.get(root):  # A file that only the new commit has may be deleted.
            changes += [path for path in unlike_head if path not in now.files and path not in before]
        changes += [f"commit {commit[:12]} on a branch or stash of {root}" for commit in found["aside"]]
        for path, link in nested.items():
            if not await self._folders([path]):
                changes.append(path)
                continue
            head, inner = await self._inspect(path, given, listing)
            changes += inner
            if head not in (None, link, given.heads.get(path)):
                changes.append(f"the link to {path}")
        return found["head"][0], changes

    async def _folders(self, paths: Iterable[str]) -> list[str]:
        """Those of the paths that are folders, in the same order."""
        paths = list(paths)
        stamps = await self._disk.stamps(paths)
        return [path for path in paths if path in stamps and stat.S_ISDIR(stamps[path][0])]

    async def _changed(self, given: _Handover, paths: Collection[str]) -> list[str]:
        stamps = await self._disk.stamps(paths)
        return [path for path in paths if stamps.get(path) != given.files.get(path)]

    async def _may_link(self, path: str, commit: str) -> bool:
        found = await self._disk.read(
            [".gitmodules"], lambda _path, file, _size: file.read(_MAX_GITMODULES_BYTES)
        )
        text = found.get(".gitmodules", b"")
        declaration = (await declarations(self._source, os.fsdecode(text))).get(path)
        return declaration is not None and await self._is_published(declaration, commit)

    async def require_published(self, tips: Sequence[str]) -> None:
        """Raise unless each submodule's remote has every commit to which one of the new commits links."""
        source = self._source
        commits = await source.git("rev-list", *tips, "--not", *accepted_refs(source))
        options = ("--stdin", "-r", "-m", "--root", "-z", "--no-renames", "--ignore-submodules=none")
        fields = iter((await git_with_input(source.path, f"{commits}\n", "diff-tree", *options)).split("\0"))
        links: dict[tuple[str, str], str] = {}
        for field in fields:
            if not field.startswith(":"):
                commit = field
            elif (path := next(fields)) and (found := re.match(rf":\d+ {GITLINK} \w+ (\w+)", field)):
                links.setdefault((path, found[1]), commit)
        unpublished = []
        for (path, link), commit in links.items():
            declaration = (await declared_in(source, commit)).get(path)
            if declaration and not await self._is_published(declaration, link):
                unpublished.append(f"{path} at {link[:12]}")
        what = "No commit was pushed, since they link to submodule commits that are not on their remotes"
        if unpublished:
            raise OutpostError("workspace", naming(what, unpublished)[0])

    async def _is_published(self, declaration: Declaration, commit: str) -> bool:
        """What the user's own repository knows counts too, as long as the agent has not changed the URL."""
        parent, in_base = await self._parent(), await declared_in(self._source, self._base)
        original = next((it for it in in_base.values() if it.url == declaration.url), None)
        if original and (
            await parent.fetched_by_user(original, commit) or await self._linked_before(original.path, commit)
        ):
            return True
        return await parent.on_remote(declaration, commit)

    async def _linked_before(self, path: str, commit: str) -> bool:
        """Whether the user's history has this link, as it does when the agent has merged or reverted something."""
        history = (self._base, *accepted_refs(self._source))
        options = ("-1", "--format=%H", "--no-show-signature", "--ignore-submodules=none")
        return bool(
            await self._source.git(
                "log", *options, f"--find-object={commit}", *history, "--", f":(literal){path}"
            )
        )

    def _handover(self, baseline: Baseline) -> _Handover:
        heads = {}
        with suppress(FileNotFoundError):
            heads = json.loads(self._heads_file.read_bytes())
        return _Handover(heads, read_snapshot(self._files_file) or baseline.after_setup)

    def _note_heads(self, heads: dict[str, str]) -> None:
        write_atomically(self._heads_file, json.dumps(heads).encode(), durable=True)

    async def _parent(self) -> Parent:
        return await Parent.top(self._source, self._repository)

    async def _run(self, *arguments: str) -> dict[str, list[str]]:
        return sections(await self._scripts.run("submodule.sh", *arguments))


def _links(entries: Iterable[str], prefix: str = "") -> dict[str, str]:
    """The links among the entries that `git ls-tree` or `git ls-files -s` printed."""
    found = (re.fullmatch(rf"{GITLINK} (?:commit )?(\w+)[^\t]*\t(.*)", it, re.DOTALL) for it in entries)
    return {prefix + link[2]: link[1] for link in found if link}


def _inside(files: dict[str, Stamp], folder: str) -> dict[str, Stamp]:
    return {path: stamp for path, stamp in files.items() if path.startswith(f"{folder}/")}
