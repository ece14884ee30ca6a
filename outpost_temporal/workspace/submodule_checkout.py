"""Checking out a fresh clone's submodules, from read-only copies that the worker makes in the control folder."""

import asyncio
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from outpost_temporal.domain.text import line, well_formed
from outpost_temporal.workspace.git import GitError, ask_git, git
from outpost_temporal.workspace.inspection import GITLINK
from outpost_temporal.workspace.lfs import LargeFiles
from outpost_temporal.workspace.lfs_store import LfsStore
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.origin import Unavailable
from outpost_temporal.workspace.scripts import ScriptFailed, Scripts
from outpost_temporal.workspace.source import Source
from outpost_temporal.workspace.submodule_sources import Declaration, Parent, declared_in, size_limited

MAX_SUBMODULES = 100
MAX_DEPTH = 5

_ORIGIN = "refs/remotes/origin/"


@dataclass
class SubmoduleCheckout:
    scripts: Scripts
    large_files: LargeFiles
    heads: dict[str, str] = field(default_factory=dict)
    """The commit of each submodule that was checked out, by its path in the workspace."""
    _tried: int = 0
    _empty: dict[str, list[str]] = field(default_factory=dict)
    _warnings: list[str] = field(default_factory=list)

    async def run(self, parent: Parent, source: Source, commit: str) -> list[str]:
        """Returns warnings."""
        await self._check_out_all(parent, source, commit, "", 1)
        for cause, paths in self._empty.items():
            self._warnings += naming(f"These submodules are empty in the workspace ({cause})", paths)
        return self._warnings

    async def _check_out_all(
        self, parent: Parent, source: Source, commit: str, prefix: str, depth: int
    ) -> None:
        declared = await declared_in(source, commit)
        for path, link in (await _links(source, commit)).items():
            try:
                if path not in declared:
                    raise Unavailable(".gitmodules does not list them")
                if self._tried >= MAX_SUBMODULES or depth > MAX_DEPTH:
                    raise Unavailable(f"a checkout gets at most {MAX_SUBMODULES}, nested {MAX_DEPTH} deep")
                self._tried += 1
                await self._check_out(parent, declared[path], link, prefix, depth)
            except Unavailable as cause:
                self._empty.setdefault(well_formed(str(cause)), []).append(prefix + path)

    async def _check_out(
        self, parent: Parent, declaration: Declaration, commit: str, prefix: str, depth: int
    ) -> None:
        path, name = prefix + declaration.path, f"submodule-{self._tried}.git"
        holder, child = await parent.holder(declaration, commit), parent.child(declaration)
        try:
            await _copy(holder, commit, self.scripts.processes.site.control / name)
            self.scripts.processes.share(name)
            store = await LfsStore.of(holder, parent.origin, child.remote)
            self._warnings += await self.large_files.provide(store, commit, f"{path}/")
            await self.scripts.run(
                "submodule.sh", "checkout", f"./{prefix}", declaration.path, declaration.name, name, commit
            )
        except (GitError, ScriptFailed) as error:
            raise Unavailable(f"git failed: {line(error.stderr, 400)}") from None
        self.heads[path] = commit
        await self._check_out_all(child, holder, commit, f"{path}/", depth + 1)


async def _links(source: Source, commit: str) -> dict[str, str]:
    listing = await source.git("ls-tree", "-r", "-d", "-z", "--full-tree", commit)
    entries = (entry.split("\t", 1) for entry in listing.split("\0") if entry.startswith(GITLINK))
    return {path: details.rpartition(" ")[2] for details, path in entries}


async def _copy(holder: Source, commit: str, target: Path) -> None:
    """Make a bare repository that looks like the submodule's remote. It has none of the holder's config."""
    await asyncio.to_thread(shutil.rmtree, target, ignore_errors=True)
    object_format = "sha256" if len(commit) == 64 else "sha1"
    options = ("--quiet", "--bare", "--template=", "--shared=0644", f"--object-format={object_format}")
    await git(target.parent, "init", *options, target.name, environment={"GIT_DEFAULT_REF_FORMAT": "files"})
    branches = "refs/heads/" if isinstance(holder, Mirror) else _ORIGIN
    refs = (f"{branches}*:refs/heads/*", f"^{branches}HEAD", "refs/tags/*:refs/tags/*", f"{commit}:refs/link")
    settings = {"protocol.file.allow": "always", "protocol.version": "2", "maintenance.auto": "false"}
    arguments = ("--quiet", "--update-shallow", "--no-write-fetch-head", "--", str(holder.path), *refs)
    await size_limited(target, git(target, "fetch", *arguments, settings=settings))
    if default := await ask_git(holder.path, "symbolic-ref", "--quiet", f"{_ORIGIN}HEAD"):
        await git(target, "symbolic-ref", "HEAD", f"refs/heads/{default.removeprefix(_ORIGIN)}")
