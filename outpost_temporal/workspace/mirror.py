"""A repository that is given by URL: a cached mirror of it on the worker."""

import asyncio
import re
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import UNPUSHED
from outpost_temporal.domain.text import line
from outpost_temporal.files import locked
from outpost_temporal.workspace.git import GitError, git
from outpost_temporal.workspace.patience import Silence, Unreachable, current_patience
from outpost_temporal.workspace.remote import access_to, attempt_git, remote_git
from outpost_temporal.workspace.source import Source

STALE_LOCK_S = 5.0
"""The age at which one of git's lock files is taken to have lost its process. A live one lasts milliseconds."""

_HEAD = "refs/origin/HEAD"
_GIT_LOCKS = ("HEAD.lock", "packed-refs.lock", "packed-refs.new", "refs/**/*.lock", "reftable/*.lock")


@dataclass(frozen=True)
class Mirror(Source):
    url: str
    token: str | None = field(repr=False)

    async def verify(self) -> None:
        """Bring the mirror up to date."""
        try:
            await self.update()
        except GitError as error:
            remedy = "Check the URL, and the token that token_env names."
            if isinstance(error, Unreachable):
                remedy = "Check the URL, and that its server is up."
            raise OutpostError(
                "workspace", f"{self.url} could not be fetched: {line(error.stderr, 500)} {remedy}"
            ) from None

    async def update(self) -> None:
        """Like `verify`, but it raises git's own error."""
        await self._in_turn(self._update)

    async def fetch(self, refspec: str) -> None:
        await self._in_turn(lambda: self._fetch("--", self.url, refspec))

    async def push(self, branch: str, tip: str | None, commit: str) -> None:
        """Move the remote's branch from `tip` to `commit`, which descends from it.

        The lease forces nothing here. It keeps a late retry from bringing back a branch that was rewound meanwhile.
        """
        ref = f"refs/heads/{branch}"
        options = ("--quiet", "--progress", "--no-signed", f"--force-with-lease={ref}:{tip or ''}")
        await remote_git(self.path, self.url, self.token, "push", *options, "--", self.url, f"{commit}:{ref}")

    @property
    def _lock(self) -> Path:
        """Held during a fetch, which touches it as it progresses."""
        return self.path.with_suffix(".lock")

    async def _in_turn(self, fetch: Callable[[], Awaitable[None]]) -> None:
        """Run one fetch at a time. To wait behind one that hangs counts as the remote's silence."""
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        self._lock.open("ab").close()
        patience = current_patience()

        async def attempt() -> None:
            async with AsyncExitStack() as stack:
                try:
                    turn = stack.enter_async_context(locked(self._lock))
                    await patience.watching(turn, lambda: self._lock.stat().st_mtime_ns)
                except Silence as silence:
                    raise Unreachable("fetch", self.path, str(silence)) from None
                await self._remove_stale_locks()
                await fetch()

        await patience.retrying(attempt)

    async def _remove_stale_locks(self) -> None:
        """A git that was killed leaves them, and they would fail every later fetch."""
        found = await asyncio.to_thread(
            lambda: [file for glob in _GIT_LOCKS for file in self.path.glob(glob)]
        )
        latest = time.time()  # In case the clock has been set back since a file was made.
        for file in found:
            with suppress(FileNotFoundError):
                made = file.stat().st_mtime
                while file.stat().st_mtime == made:
                    if time.time() - min(made, latest) > STALE_LOCK_S:
                        file.unlink()
                    await asyncio.sleep(0.02)

    async def _fetch(self, *arguments: str) -> None:
        await self._ask(self.path, "fetch", "--progress", *arguments)

    async def _ask(self, folder: Path, *arguments: str) -> str:
        environment = access_to(self.url, self.token, folder)
        return await attempt_git(folder, *arguments, environment=environment, on_progress=self._lock.touch)

    async def _update(self) -> None:
        listing = await self._ask(
            self.path.parent, "ls-remote", "--symref", "--", self.url, "HEAD", "refs/heads/*"
        )
        await self._create("sha256" if re.search(r"^[0-9a-f]{64}\t", listing, re.MULTILINE) else "sha1")
        refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"^refs/heads/{UNPUSHED}/*"]
        if re.search(r"^[0-9a-f]+\tHEAD$", listing, re.MULTILINE):
            refs.append(f"+HEAD:{_HEAD}")
        else:  # The remote's HEAD names a branch that does not exist.
            await self.git("update-ref", "-d", _HEAD)
        await self._fetch("--prune", "--", self.url, *refs)
        if default := re.search(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE):
            await self.git("symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{default[1]}")

    async def _create(self, object_format: str) -> None:
        """Make the mirror, or make it again if it is empty, since it may then have the wrong object format."""
        if (self.path / "HEAD").exists() and await self.git("for-each-ref", "--count=1"):
            return
        shutil.rmtree(self.path, ignore_errors=True)
        options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}")
        await git(self.path.parent, "init", *options, self.path.name)
        await self.git("symbolic-ref", "HEAD", _HEAD)
