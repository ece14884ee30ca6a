"""Where the worker finds a submodule's commits, and whether its remote has one."""

import asyncio
import os
import shutil
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import digest, line
from outpost_temporal.workspace.git import GitError, ask_git
from outpost_temporal.workspace.git_input import git_with_input
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.origin import Origin, Remote, Unavailable
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Source

MAX_BYTES = 2 * 2**30
_SIZE_CHECK_S = 1


class Declaration(NamedTuple):
    """A submodule's section in `.gitmodules`."""

    path: str
    name: str
    url: str


async def declarations(source: Source, gitmodules: str) -> dict[str, Declaration]:
    """Those in the text of a `.gitmodules`, by path. Nothing, if git cannot read it."""
    try:
        listing = await git_with_input(source.path, gitmodules, "config", "--no-includes", "-zlf", "-")
    except GitError:
        return {}
    values = dict(entry.partition("\n")[::2] for entry in listing.split("\0")[:-1])
    names = [key[10:-5] for key in values if key.startswith("submodule.") and key.endswith(".path")]
    found = [
        Declaration(values[f"submodule.{name}.path"], name, values.get(f"submodule.{name}.url", ""))
        for name in names
    ]
    return {declaration.path: declaration for declaration in found}


async def declared_in(source: Source, commit: str) -> dict[str, Declaration]:
    text = await ask_git(source.path, "cat-file", "blob", f"{commit}:.gitmodules")
    return await declarations(source, text) if text else {}


@dataclass(frozen=True)
class Parent:
    """A repository that has submodules: the dispatch's own, or a submodule in turn."""

    origin: Origin
    cache: Path
    """The folder for mirrors of submodules. It is in the source's git folder, and goes with it."""
    remote: Remote | None
    git_folders: tuple[Path, ...]
    """The user's own git folders of it, whose `modules` hold the submodules that they have fetched."""
    checkout: Path | None

    @classmethod
    async def top(cls, source: Source, repository: Repository) -> Self:
        origin, common = await Origin.of(source, repository), await source.common_folder()
        own = Path(await source.git("rev-parse", "--absolute-git-dir"))
        checkout = None if isinstance(source, Mirror) else source.path
        return cls(origin, common / "outpost-modules", origin.remote, (own, common), checkout)

    def child(self, declaration: Declaration) -> "Parent":
        remote = None
        with suppress(Unavailable):
            remote = self.origin.admit(declaration.url, self.remote)
        stores = tuple(store.path for store in self.local_stores(declaration))
        return Parent(
            self.origin, self.cache, remote, stores, self.checkout and self.checkout / declaration.path
        )

    def local_stores(self, declaration: Declaration) -> list[Source]:
        """The user's own clones of a submodule. No name or link can lead outside their repository."""
        places = [(folder / "modules", declaration.name) for folder in self.git_folders]
        if self.checkout and self.checkout.resolve() == self.checkout:
            places.append((self.checkout, f"{declaration.path}/.git"))
        found = [
            (top / name).resolve()
            for top, name in places
            if os.path.isfile(top / name / "HEAD") and (top / name).resolve().is_relative_to(top.resolve())
        ]
        return [Source(folder) for folder in dict.fromkeys(found)]

    async def holder(self, declaration: Declaration, commit: str) -> Source:
        """A repository on the worker that has the commit. Raises `Unavailable` if none can be had."""
        for store in self.local_stores(declaration):
            if await store.resolve(commit):
                return store
        mirror = self._mirror(declaration)
        try:
            await _update(mirror)
        except Unavailable:
            if not await _has(mirror, commit):
                raise
        if not await _has(mirror, commit):  # It may be on no branch, as the head of a pull request is.
            with suppress(GitError):
                await size_limited(mirror.path, mirror.fetch(f"{commit}:refs/outpost/{commit}"))
        if not await _has(mirror, commit):
            raise Unavailable(f"{mirror.url} lacks commit {commit[:12]}")
        return mirror

    async def fetched_by_user(self, declaration: Declaration, commit: str) -> bool:
        """Whether the user's own clone of a submodule has seen the commit on its remote."""
        stores = self.local_stores(declaration)
        return any([await _leads_to(store, commit, "refs/remotes/origin") for store in stores])

    async def on_remote(self, declaration: Declaration, commit: str) -> bool:
        """Whether a branch or a tag of a submodule's remote leads to the commit now."""
        try:
            await _update(mirror := self._mirror(declaration))
        except Unavailable:
            return False
        return await _leads_to(mirror, commit, "refs/heads", "refs/tags")

    def _mirror(self, declaration: Declaration) -> Mirror:
        remote = self.origin.admit(declaration.url, self.remote)
        return Mirror(self.cache / f"{digest(remote.url)}.git", remote.url, remote.token)


async def size_limited(folder: Path, fetch: Awaitable[object]) -> None:
    """Await a fetch into `folder`. If that grows beyond the limit, end the fetch and remove the folder."""
    task = asyncio.ensure_future(fetch)
    try:
        while not task.done():
            await asyncio.wait([task], timeout=_SIZE_CHECK_S)
            if await asyncio.to_thread(_size, folder / "objects") > MAX_BYTES:
                break
        else:
            task.result()
            return
    finally:
        task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    raise Unavailable(f"its history is larger than {MAX_BYTES / 2**30:g} GiB")


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


async def _update(mirror: Mirror) -> None:
    try:
        await size_limited(mirror.path, mirror.verify())
    except OutpostError as error:
        raise Unavailable(line(error.message, 700).removesuffix(".")) from None


async def _has(mirror: Mirror, commit: str) -> bool:
    return (mirror.path / "HEAD").exists() and await mirror.resolve(commit) is not None


async def _leads_to(source: Source, commit: str, *refs: str) -> bool:
    return bool(await ask_git(source.path, "for-each-ref", "--count=1", f"--contains={commit}", *refs))
