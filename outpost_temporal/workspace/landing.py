"""Landing: putting the commits from a sandbox on a branch of the source repository."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from outpost_temporal.domain.calls import Saved
from outpost_temporal.domain.result import Commit, Failure
from outpost_temporal.domain.text import line, well_formed
from outpost_temporal.workspace.git import GitError, ask_git, git
from outpost_temporal.workspace.mirror import UNPUSHED, Mirror
from outpost_temporal.workspace.source import Base, Source

MAX_COMMITS = 200
_HEAD = "refs/outpost/head"
_PAUSES_S = (1, 3)


@dataclass(frozen=True)
class Delivery:
    """A bundle from the sandbox, which is not trusted, and where its commits should go."""

    bundle: Path
    base: Base
    rescue: str
    """The branch for work that cannot go on the base's. Commits that the agent left aside go on numbered ones."""
    send_content: Callable[[Sequence[str]], Awaitable[None]]
    """Called with the new tips before any ref moves, to send what they need beside git's objects."""
    earlier: str | None = None
    """The commit to which an earlier save of this dispatch moved the branch."""
    only_rescue: bool = False
    """Set for work that is incomplete, and must stay off the base's branch."""


async def land(source: Source, delivery: Delivery) -> Saved:
    """Move the branch to the bundle's head, or else put that on the rescue branch. Safe to repeat."""
    lander = _Pusher(source) if isinstance(source, Mirror) else _Lander(source)
    return await lander.land(delivery)


class _Lander:
    def __init__(self, source: Source) -> None:
        self._source = source

    async def land(self, delivery: Delivery) -> Saved:
        base, rescue = delivery.base, delivery.rescue
        heads = await self._unbundle(delivery.bundle)
        await delivery.send_content(list(heads.values()))
        head, warnings = heads.pop(_HEAD, None), []
        for commit in heads.values():
            await self._keep(branch := f"{rescue}-{commit[:8]}", commit)
            warnings.append(f"The agent left commits off its branch. They are on {branch}.")
        if head is None:
            return Saved(warnings=warnings)
        log = await self._source.git(
            "rev-list", f"-{MAX_COMMITS + 1}", "--no-commit-header", "--format=%H %s", head, f"^{base.commit}"
        )
        entries = [entry.partition(" ") for entry in log.split("\n") if entry]
        commits = [Commit(oid=oid, subject=line(well_formed(subject), 200)) for oid, _, subject in entries]
        if len(commits) > MAX_COMMITS:
            warnings.append(f"Only the last {MAX_COMMITS} commits are listed.")
        saved = Saved(branch=base.branch, head=head, commits=commits[:MAX_COMMITS][::-1], warnings=warnings)
        if delivery.only_rescue:
            await self._keep(rescue, head)
            return saved.model_copy(update={"branch": rescue})
        expected = (
            Base(branch=base.branch, commit=delivery.earlier, exists=True) if delivery.earlier else base
        )
        if obstacle := await self._move(expected, head):
            await self._keep(rescue, head)
            message = f"Branch {base.branch} {obstacle}. The work is on {rescue}: merge it from there."
            return saved.model_copy(
                update={"branch": rescue, "failure": Failure(code="conflict", message=message)}
            )
        return saved

    async def _unbundle(self, bundle: Path) -> dict[str, str]:
        # Before 2.46, `git fetch` does not check the objects of a bundle.
        listing = await self._source.git("bundle", "list-heads", str(bundle))
        with bundle.open("rb", buffering=0) as file:
            while file.readline() not in (b"\n", b""):
                pass
            await git(self._source.path, "index-pack", "--stdin", "--fix-thin", "--strict", stdin=file)
        return {ref: commit for commit, ref in (entry.split(" ", 1) for entry in listing.split("\n")[:21])}

    async def _move(self, base: Base, head: str) -> str | None:
        """Move the branch, only if it is still at the base. Returns why it could not be moved, or None."""
        ref = f"refs/heads/{base.branch}"
        if await self._source.resolve(ref) == head:
            return None
        if f"branch {ref}" in (await self._source.git("worktree", "list", "--porcelain")).split("\n"):
            return "is checked out"
        if (
            base.exists
            and await ask_git(self._source.path, "merge-base", "--is-ancestor", base.commit, head) is None
        ):
            return "would lose commits, since the agent rewrote its history"
        moved = await ask_git(
            self._source.path, "update-ref", "-m", "outpost", ref, head, base.commit if base.exists else ""
        )
        return "moved while the agent worked" if moved is None else None

    async def _keep(self, branch: str, commit: str) -> None:
        await self._source.git("update-ref", f"refs/heads/{branch}", commit)


class _NotPushed(Exception):
    pass


class _Pusher(_Lander):
    """Lands on a remote, with a push that is never forced."""

    _source: Mirror

    async def land(self, delivery: Delivery) -> Saved:
        try:
            return await super().land(delivery)
        except _NotPushed as error:
            mirror, name = self._source, f"{UNPUSHED}/{delivery.rescue.rpartition('/')[2]}"
            base = Base(branch=name, commit=delivery.base.commit, exists=False)
            saved = await _Lander(mirror).land(
                Delivery(delivery.bundle, base, f"{name}-also", delivery.send_content)
            )
            message = f"The push to {mirror.url} failed: {error} On the worker, fetch branch {name} from {mirror.path}."
            return saved.model_copy(update={"failure": Failure(code="workspace", message=message)})

    async def _move(self, base: Base, head: str) -> str | None:
        return None if await self._push(base.branch, head) else "moved on the remote, or would lose commits"

    async def _keep(self, branch: str, commit: str) -> None:
        if not await self._push(branch, commit):
            raise _NotPushed(f"{branch} exists there.")

    async def _push(self, branch: str, commit: str) -> bool:
        """False if it would not be a fast-forward."""
        for pause_s in (*_PAUSES_S, None):
            try:
                await self._source.remote(
                    "push", "--quiet", "--no-signed", "--", self._source.url, f"{commit}:refs/heads/{branch}"
                )
                break
            except GitError as error:
                if "[rejected]" in error.stderr:
                    return False
                if pause_s is None:
                    raise _NotPushed(line(error.stderr, 500)) from None
                await asyncio.sleep(pause_s)
        return True
