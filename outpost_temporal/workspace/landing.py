"""Landing: putting the commits from a sandbox on a branch of the source repository.

What to do is decided from where the branch is now, and never from a record of an earlier attempt. So a landing
is safe to repeat after a crash, and after someone else has won a race for the branch.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from outpost_temporal.domain.calls import Saved
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import RESCUE, UNPUSHED
from outpost_temporal.domain.result import Commit, Failure
from outpost_temporal.domain.text import line, well_formed
from outpost_temporal.workspace.branches import InUse, LocalBranches, Refused, RemoteBranches, RemoteDown
from outpost_temporal.workspace.changes import changed_files
from outpost_temporal.workspace.git import GitError, git
from outpost_temporal.workspace.merged_trees import NotMerged, descends
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.source import Base, Source

MAX_COMMITS = 200
_MAX_RACES = 8
_HEAD = "refs/outpost/head"
_PAUSES_S = (1, 3)

Merge = Callable[[str, str], Awaitable[str]]
"""Makes the merge commit of a branch's tip and the work, or raises `NotMerged`."""


@dataclass(frozen=True)
class Delivery:
    """A bundle from the sandbox, which is not trusted, and where its commits should go."""

    bundle: Path | None
    """None if the agent made no commit."""
    base: Base
    name: str
    """The dispatch's, for the branches that take what cannot go on the base's."""
    keep_content: Callable[[Sequence[str]], Awaitable[None]]
    """Called first with the new tips, to give the source what they need beside git's objects."""
    screen: Callable[[Sequence[str]], Awaitable[Failure | None]]
    """Then says why they must be held back, if they must. Nothing is sent or moved before."""
    send_content: Callable[[Sequence[str]], Awaitable[None]]
    """Then gives a remote what they need."""
    earlier: Saved = field(default_factory=Saved)
    """An earlier save of this dispatch. The bundle's head descends from its head."""
    only_rescue: bool = False
    """Set for work that is incomplete, and must stay off the base's branch."""
    merge: Merge | None = None
    """Set to take in what others have put on the branch meanwhile."""
    inherited: bool = False
    """Whether the base holds the work of an earlier dispatch. It then lands even with no commit on top."""
    tip_at_start: str | None = None
    """Where the branch was, if it existed and the base is somewhere else."""

    @property
    def known_tip(self) -> str | None:
        """Where this dispatch last saw the branch."""
        if self.earlier.branch == self.base.branch:
            return self.earlier.head
        return self.base.commit if self.base.exists else self.tip_at_start


class _Obstacle(Exception):
    """Why the work cannot go on a branch. The text completes "The branch …", and ends a sentence."""


async def land(source: Source, delivery: Delivery) -> Saved:
    """Put the work on its branch, or else on a rescue branch. Raises if it could be put on none."""
    heads = await unbundle(source, delivery.bundle) if delivery.bundle else {}
    if head := heads.pop(_HEAD, None) or delivery.earlier.head:
        heads[_HEAD] = head
    elif delivery.inherited:
        heads[_HEAD] = delivery.base.commit
    if not heads:
        return Saved()
    await delivery.keep_content(tips := list(heads.values()))
    try:
        if refusal := await delivery.screen(tips):
            return await _hold_back(source, delivery, heads, refusal)
        await delivery.send_content(tips)
        if isinstance(source, Mirror):
            return await _push(source, delivery, heads)
        return await _Lander(source, LocalBranches(source), delivery, RESCUE).land(heads)
    except Refused as error:
        raise OutpostError("workspace", f"No branch of {source.path} could take the work: {error}") from None


async def unbundle(source: Source, bundle: Path) -> dict[str, str]:
    """Check a bundle's objects and add them to the source. Returns its commits by ref."""
    # Before 2.46, `git fetch` does not check the objects of a bundle.
    listing = await source.git("bundle", "list-heads", str(bundle))
    with bundle.open("rb", buffering=0) as file:
        while file.readline() not in (b"\n", b""):
            pass
        await git(source.path, "index-pack", "--stdin", "--fix-thin", "--strict", stdin=file)
    return {ref: commit for commit, ref in (entry.split(" ", 1) for entry in listing.split("\n")[:21])}


async def _hold_back(source: Source, delivery: Delivery, heads: dict[str, str], refusal: Failure) -> Saved:
    """Keep the work on branches of its own, on the worker. One tip may hold another's commits, so all stay."""
    prefix = UNPUSHED if isinstance(source, Mirror) else RESCUE
    saved = await _Lander(source, LocalBranches(source), delivery, prefix).rescue(heads)
    where = f"branch {saved.branch}" if saved.branch else "the branches that the warnings name"
    remedy = "Continue the dispatch."
    if refusal.code == "denied":
        remedy = "Review it and merge it yourself, or have a continuation take that out of every commit."
    message = f"{refusal.message} The work is only on {where}, in {source.path} on the worker. {remedy}"
    return saved.model_copy(update={"failure": Failure(code=refusal.code, message=message)})


async def _push(mirror: Mirror, delivery: Delivery, heads: dict[str, str]) -> Saved:
    """Land on the remote. If that cannot be reached, or refuses, keep the work on a branch of the mirror."""
    try:
        return await _Lander(mirror, RemoteBranches(mirror), delivery, RESCUE).land(heads)
    except Refused as error:
        saved = await _Lander(mirror, LocalBranches(mirror), delivery, UNPUSHED).rescue(heads)
        remedy = f"On the worker, fetch it from {mirror.path}."
        if saved.branch:
            remedy = (
                f"Continue the dispatch, or on the worker fetch branch {saved.branch} from {mirror.path}."
            )
        message = f"The push to {mirror.url} failed: {error} {remedy}"
        return saved.model_copy(update={"failure": Failure(code="workspace", message=message)})


@dataclass(frozen=True)
class _Lander:
    source: Source
    branches: LocalBranches
    delivery: Delivery
    prefix: str
    """Of the branches for what cannot go on the base's."""

    async def land(self, heads: dict[str, str]) -> Saved:
        branch, work = self.delivery.base.branch, heads.get(_HEAD)
        if work is None or self.delivery.only_rescue:
            return await self.rescue(heads)
        warnings = await self._keep_strays(heads)
        try:
            head = await self._advance(branch, lambda tip: self._next_tip(tip, work))
        except _Obstacle as obstacle:
            rescue = await self._keep(work)
            remedy = "merge it from there, or continue the dispatch"
            message = f"Branch {branch} {obstacle} The work is on {rescue}: {remedy}."
            saved = await self._describe(rescue, work, work, warnings)
            return saved.model_copy(update={"failure": Failure(code="conflict", message=message)})
        if self.delivery.merge is None:
            head = work  # Others may have built on it since an earlier attempt.
        elif head != work:
            warnings.append(f"Branch {branch} moved while the agent worked. The new commits were merged in.")
        return await self._describe(branch, work, head, warnings)

    async def rescue(self, heads: dict[str, str]) -> Saved:
        """Put the work on branches of its own, and leave the base's alone."""
        warnings = await self._keep_strays(heads)
        if (work := heads.get(_HEAD)) is None:
            return Saved(warnings=warnings)
        return await self._describe(await self._keep(work), work, work, warnings)

    async def _next_tip(self, tip: str | None, work: str) -> str:
        """Where the base's branch should go from `tip`."""
        source, known = self.source, self.delivery.known_tip
        if tip is None:
            if known:
                raise _Obstacle("was deleted while the agent worked.")
            return work
        if await descends(source, tip, work):
            return tip
        if known and not await descends(source, tip, known):
            # To go on would bring back the commits that someone took off it.
            raise _Obstacle("was rewound or rewritten while the agent worked.")
        if await descends(source, work, tip):
            return work
        if not await descends(source, work, self.delivery.base.commit):
            raise _Obstacle("would lose commits, since the agent rewrote its history.")
        moved = "has commits that the agent did not merge" if tip == known else "moved while the agent worked"
        if self.delivery.merge is None:
            raise _Obstacle(f"{moved}.")
        try:
            return await self.delivery.merge(tip, work)
        except NotMerged as why:
            raise _Obstacle(f"{moved}. {why}") from None

    async def _advance(self, branch: str, next_tip: Callable[[str | None], Awaitable[str]]) -> str:
        """Move a branch to where `next_tip` says, asking again whenever someone else has moved it first."""
        pauses_s, seen = list(_PAUSES_S), set[str | None]()
        while len(seen) < _MAX_RACES:
            try:
                tip = await self.branches.tip(branch)
                first_try = tip not in seen
                seen.add(tip)
                if (commit := await next_tip(tip)) != tip:
                    try:
                        await self.branches.move(branch, tip, commit)
                    except Refused as error:
                        if first_try and not isinstance(error, RemoteDown):
                            continue  # Before any pause, see whether that was a lost race.
                        raise
                return commit
            except InUse as use:
                raise _Obstacle(f"{use}.") from None
            except RemoteDown:
                raise
            except Refused as error:
                if pauses_s:
                    await asyncio.sleep(pauses_s.pop(0))
                elif isinstance(self.branches, RemoteBranches):
                    raise
                else:
                    raise _Obstacle(f"could not be moved: {error}") from None
        raise _Obstacle("kept moving while the work was being saved.")

    async def _keep(self, commit: str, *, stray: bool = False) -> str:
        """Put a commit on a branch of the dispatch's own, and return its name.

        An earlier save may have made that branch, and someone may have used it since. It is then left to them.
        """

        async def forward(tip: str | None) -> str:
            if tip is None or await descends(self.source, commit, tip):
                return commit
            if await descends(self.source, tip, commit):
                return tip
            raise _Obstacle("holds other work.")

        own = f"{self.prefix}/{self.delivery.name}"
        for branch in [own, f"{own}-{commit[:8]}"][stray:]:
            try:
                await self._advance(branch, forward)
                return branch
            except _Obstacle as obstacle:
                problem = f"Branch {branch} {obstacle}"
        raise Refused(problem)

    async def _keep_strays(self, heads: dict[str, str]) -> list[str]:
        return [
            f"The agent left commits off its branch. They are on {await self._keep(commit, stray=True)}."
            for ref, commit in heads.items()
            if ref != _HEAD
        ]

    async def _describe(self, branch: str, work: str, head: str, warnings: list[str]) -> Saved:
        """The commits listed are the dispatch's own, and not those that a merge took in."""
        earlier = self.delivery.earlier
        before = [f"^{commit}" for commit in (self.delivery.base.commit, earlier.head) if commit]
        commits = [*earlier.commits, *await self._log(f"-{MAX_COMMITS + 1}", work, *before)]
        if head != work:
            commits += await self._log("-1", head)
        if len(commits) > MAX_COMMITS:
            warnings = [*warnings, f"Only the last {MAX_COMMITS} commits are listed."]
        saved = Saved(branch=branch, head=head, commits=commits[-MAX_COMMITS:], warnings=warnings)
        try:
            return await self._with_files(saved, work, head)
        except GitError as error:  # The work has landed all the same.
            warning = f"The changed files could not be listed: {line(error.stderr, 300)}"
            return saved.model_copy(update={"warnings": [*warnings, warning]})

    async def _with_files(self, saved: Saved, work: str, head: str) -> Saved:
        """Like the commits, the files leave out what a merge took in."""
        merged_in, end = self.delivery.earlier.merged_in, work
        if head != work:
            parents = (await self.source.git("rev-parse", f"{head}^@")).split()
            if parents[1:] == [work]:
                merged_in, end = parents[0], head
        files, more = await changed_files(self.source, merged_in or self.delivery.base.commit, end)
        return saved.model_copy(update={"files": files, "more_files": more, "merged_in": merged_in})

    async def _log(self, *arguments: str) -> list[Commit]:
        log = await self.source.git(
            "rev-list", "--reverse", "--no-commit-header", "--format=%H %s", *arguments
        )
        entries = [entry.partition(" ") for entry in log.split("\n") if entry]
        return [Commit(oid=oid, subject=line(well_formed(subject), 200)) for oid, _, subject in entries]
