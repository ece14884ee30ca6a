"""Choosing the commit from which a continuation starts, so that it has all the earlier work."""

from dataclasses import dataclass

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import RESCUE, Carried, Previous
from outpost_temporal.domain.request import Branch
from outpost_temporal.workspace.branches import LocalBranches
from outpost_temporal.workspace.merged_trees import NotMerged, descends
from outpost_temporal.workspace.merging import merge
from outpost_temporal.workspace.source import Base, Source
from outpost_temporal.workspace.squashes import holds


@dataclass(frozen=True)
class Resumption:
    """`branch` is the continuation's, with its name filled in and with the `base` that its request gave, if any."""

    source: Source
    branch: Branch
    previous: Previous
    author: tuple[str, str]

    async def start(self) -> tuple[Base, Carried]:
        """Raises, with the reason and the way out, if no commit can be had that holds the earlier work."""
        previous, name, asked = self.previous, self.branch.name or "", self.branch.base
        # A client may send one `base` with every request, so only these show that it means to leave work behind.
        chose_start = asked == name or (asked is not None and name != previous.named_branch)
        tip = await LocalBranches(self.source).tip(name)
        if previous.kept and not (chose_start or asked == previous.branch):
            way = (
                f"set branch.base to {previous.branch}"
                if previous.has_work
                else "give a new branch.name and a base"
            )
            raise OutpostError(
                "workspace",
                f"The earlier dispatch could not save all its work, and the rest is only in {previous.kept}. "
                f"Take what you need from there. To go on without it, {way}.",
            )
        if chose_start:
            return await self._as_asked()
        if not previous.has_work:
            unmade = None if previous.landed and name == previous.branch else previous.head
            commit = asked or (unmade and await self.source.resolve(unmade))
            return await self.source.base(self.branch.model_copy(update={"base": commit})), Carried()
        work = await self._work(tip)
        return await (self._on_branch(work) if tip else self._without_branch(work))

    async def _as_asked(self) -> tuple[Base, Carried]:
        base, previous = await self.source.base(self.branch), self.previous
        if not previous.has_work or await holds(self.source, base.commit, previous.head):
            return base, Carried(inherited=previous.has_work and base.exists)
        warning = f"As branch.base asks, this starts without all of the earlier work, which is commit {previous.head}."
        return base, Carried(warning=warning, note="The workspace may lack some of your earlier work.")

    async def _work(self, tip: str | None) -> str:
        """The earlier work, with whatever a person has added to it on its rescue branch."""
        previous = self.previous
        if await self.source.resolve(previous.head) is None:
            raise OutpostError(
                "workspace",
                f"The earlier work, commit {previous.head} of branch {previous.branch}, is not in this worker's "
                f"repository. Put that branch there, and try again. {self._way_out(tip)}",
            )
        if previous.branch.startswith(f"{RESCUE}/"):
            added_to = await LocalBranches(self.source).tip(previous.branch)
            if added_to and await descends(self.source, added_to, previous.head):
                return added_to
        return previous.head

    async def _without_branch(self, work: str) -> tuple[Base, Carried]:
        name, previous = self.branch.name or "", self.previous
        at_work = await self.source.base(self.branch.model_copy(update={"base": work}))
        if name != previous.named_branch:
            return at_work, Carried(inherited=True)
        trunk = self.branch.base or "HEAD"
        commit = await self.source.resolve(trunk)
        at_rescue = commit == work and previous.branch != name  # As when someone has checked that branch out.
        if commit and not at_rescue and await holds(self.source, commit, work):
            return at_work.model_copy(update={"commit": commit}), Carried()
        if previous.branch != name and previous.tip is None:  # The branch was never made.
            return at_work, Carried(inherited=True)
        warning = (
            f"Branch {name} was gone, and {trunk} lacks its work. It is made again from the earlier work."
        )
        return at_work, Carried(inherited=True, warning=warning)

    async def _on_branch(self, work: str) -> tuple[Base, Carried]:
        base = await self.source.base(self.branch)
        name, tip = base.branch, base.commit
        if await holds(self.source, tip, work):
            return base, Carried(inherited=True)
        if name == self.previous.named_branch:
            await self._refuse_a_rewritten_branch(tip, work)
        carried = Carried(inherited=True, tip=tip)
        if await descends(self.source, work, tip):
            return Base(branch=name, commit=work, exists=False), carried
        try:
            commit = await merge(self.source, tip, work, f"Merge the earlier work into {name}", self.author)
        except NotMerged as why:
            problem = f"Branch {name} has commits that could not be merged with the earlier work. {why}"
            update = {
                "warning": f"{problem} The agent is asked to merge them.",
                "note": f"{problem} First run `git merge {tip}`, resolve any conflicts, and commit.",
            }
            return Base(branch=name, commit=work, exists=False), carried.model_copy(update=update)
        return Base(branch=name, commit=commit, exists=False), carried

    async def _refuse_a_rewritten_branch(self, tip: str, work: str) -> None:
        """A merge would bring back what a person, or the agent, took out on purpose."""
        name, previous = self.branch.name, self.previous
        if previous.branch == name or (previous.tip and not await holds(self.source, tip, previous.tip)):
            problem = (
                f"Branch {name} was rewound or rewritten, and lacks some of the earlier work (commit {work})."
            )
        elif previous.began_at and not await descends(self.source, work, previous.began_at):
            problem = f"The earlier work, on {previous.branch}, rewrites the history of branch {name}."
        else:
            return
        raise OutpostError(
            "conflict", f"{problem} To go on from that work, give a new branch.name. {self._way_out(tip)}"
        )

    def _way_out(self, tip: str | None) -> str:
        if tip:
            return f"To go on from {self.branch.name} as it is, set branch.base to {self.branch.name}."
        return "To go on without it, give a new branch.name and a branch.base."
