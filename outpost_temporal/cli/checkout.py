"""The user's own checkout, as the commands look at it."""

import asyncio
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from outpost_temporal.cli.place import current_repository
from outpost_temporal.cli.terminal import say
from outpost_temporal.domain.calls import Location
from outpost_temporal.domain.text import cut
from outpost_temporal.workspace.branches import LocalBranches
from outpost_temporal.workspace.git import GitError, ask_git, committing_as, git
from outpost_temporal.workspace.merged_trees import descends
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Source
from outpost_temporal.workspace.squashes import holds
from outpost_temporal.workspace.staging import identity

SQUASHED = "Outpost-Squashed"
"""The trailer that names the commit which `merge --squash` took in."""


@dataclass(frozen=True)
class Checkout(Source):
    remotes: Mapping[str, str]
    """The name of the remote at each address."""

    @classmethod
    async def current(cls) -> Self | None:
        path = await current_repository()
        return await cls.at(path) if path else None

    @classmethod
    async def at(cls, path: Path) -> Self:
        remotes: dict[str, str] = {}
        for name in (await ask_git(path, "remote") or "").split():
            # As it is written, and as `insteadOf` rewrites it.
            for question in (("config", f"remote.{name}.url"), ("remote", "get-url", "--", name)):
                if url := await ask_git(path, *question):
                    remotes.setdefault(_address(url, path), name)
        return cls(path, remotes)

    def is_at(self, location: Location) -> bool:
        """Whether a dispatch's repository is this checkout, or one of its remotes."""
        return self.is_folder_of(location) or self.remote_at(location) is not None

    def is_folder_of(self, location: Location) -> bool:
        return location.path is not None and location.path.resolve() == self.path

    def remote_at(self, location: Location) -> str | None:
        return self.remotes.get(_address(location.url, self.path)) if location.url else None

    async def branch(self) -> str | None:
        """The branch that is checked out."""
        ref = await ask_git(self.path, "symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    async def tip(self, branch: str) -> str | None:
        return await LocalBranches(self).tip(branch)

    async def paths(self, *arguments: str) -> list[str]:
        """The entries that a git command prints with `-z`, which goes after the command's name."""
        at = next(index for index, word in enumerate(arguments) if not word.startswith("-")) + 1
        return (await self.git(*arguments[:at], "-z", *arguments[at:])).split("\0")[:-1]

    async def identity(self) -> dict[str, str]:
        """The variables with which git can commit for a user who has given it no name."""
        if await ask_git(self.path, "var", "GIT_COMMITTER_IDENT"):
            return {}
        return committing_as(*await identity(self, Repository(path=self.path)))

    async def run_hook(self, folder: Path, name: str, *arguments: str) -> str | None:
        """Run one of the user's hooks in a worktree, and return what it said if it failed."""
        # Our own git always has its hooks turned off, so it cannot say where they are.
        asking = await asyncio.create_subprocess_exec(
            "git", "-C", self.path, "rev-parse", "--git-path", "hooks", stdout=asyncio.subprocess.PIPE
        )
        hooks = self.path / os.fsdecode((await asking.communicate())[0]).removesuffix("\n")
        if not os.access(hooks / name, os.X_OK):
            return None
        try:
            await git(folder, "hook", "run", name, "--", *arguments, settings={"core.hooksPath": str(hooks)})
        except GitError as error:
            return cut(error.stderr, 2000) or "It printed nothing."
        return None

    async def has_merged(self, commit: str) -> bool:
        """Whether HEAD has all that `commit` did, be it merged, rebased or squashed."""
        head, work = await self.resolve("HEAD"), await self.resolve(commit)
        return bool(head and work and await holds(self, head, work, await self.squashed_since(work)))

    async def squashed_since(self, commit: str) -> list[str]:
        """The commits that `merge --squash` has taken into HEAD since that parted from `commit`."""
        options = ("--no-commit-header", "--format=%B", f"--grep=^{SQUASHED}: ")
        messages = await self.git("rev-list", *options, f"{commit}..HEAD")
        return re.findall(f"^{SQUASHED}: ([0-9a-f]+)$", messages, re.MULTILINE)

    async def has_work(self, head: str, tip: str | None) -> bool:
        """Whether HEAD has a dispatch's last commit, and whatever else the tip of its branch has."""
        if not await self.has_merged(head):
            return False
        return tip is None or await descends(self, head, tip) or await self.has_merged(tip)

    async def fetch_commit(self, commit: str) -> None:
        """Try `origin` for a commit that is not here. A pull request's rounds work there."""
        if await self.resolve(commit) is None:
            await self._try_fetching(commit)

    async def catch_up(self, branch: str, head: str) -> None:
        """Make or fast-forward a dispatch's local branch, which rounds or people may have moved on `origin`.

        `head` is the dispatch's last commit. A branch that the user has taken back from that stays as it is.
        """
        local, remote = f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"
        if await self.resolve(remote) or not await descends(self, local, head):
            await self._try_fetching(f"+{local}:{remote}")
        await self.fetch_commit(head)  # The branch may have been deleted there.
        tip, pushed = await self.tip(branch), await self.resolve(remote)
        target = pushed if pushed and await descends(self, pushed, head) else tip and head
        earlier_tips = (await ask_git(self.path, "rev-list", "--walk-reflogs", local) or "").split()
        # A fetch moves no branch that is checked out, or has commits of its own.
        moving = ("fetch", "--quiet", ".", f"{target}:{local}")
        if target and target not in (tip, *earlier_tips) and await ask_git(self.path, *moving) is not None:
            say(f"Brought {branch} up to date with origin.", "dim")

    async def _try_fetching(self, refspec: str) -> None:
        if "origin" in self.remotes.values():
            await ask_git(self.path, "fetch", "--quiet", "--no-tags", "--", "origin", refspec)


def _address(url: str, folder: Path) -> str:
    """What all URLs of one repository share, over ssh or https, and with or without `.git`."""
    if short := re.fullmatch(r"([^/:]+):(?!//)(.*)", url):
        url = f"ssh://{short[1]}/{short[2]}"
    parts = urlsplit(url)
    if parts.scheme in ("", "file"):
        return str((folder / (unquote(parts.path) if parts.scheme else url)).resolve())
    return f"{parts.hostname}/{parts.path.strip('/').removesuffix('.git')}"
