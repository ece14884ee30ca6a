"""Which commits are a dispatch's to answer for: all that no ordinary ref of the repository has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from outpost_temporal.domain.plan import RESCUE, UNPUSHED
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.source import Base, Source

_HELD = (f"{RESCUE}/", f"{UNPUSHED}/")


def accepted_refs(source: Source) -> tuple[str, ...]:
    """Arguments of `rev-list` for what a remote has, or what is on a branch that is not for held-back work."""
    if isinstance(source, Mirror):
        return (f"--exclude={UNPUSHED}/*", "--branches", "--tags")
    return (*(f"--exclude={prefix}*" for prefix in _HELD), "--branches", "--tags", "--remotes")


@dataclass(frozen=True)
class History:
    """The commits that lead to `tips`, and to nothing in `accepted`.

    Work that was held back stays new, so no continuation, merge or choice of a base can carry it out unjudged.
    """

    source: Source
    tips: Sequence[str]
    accepted: Sequence[str]
    origins: Sequence[str]
    """The accepted commits from which the work began. That is the base, unless the base is itself new."""

    @classmethod
    async def of(cls, source: Source, tips: Sequence[str], base: Base, *, continues: bool) -> Self:
        refs = accepted_refs(source)
        listing = (await source.git("rev-list", "--boundary", base.commit, "--not", *refs)).split()
        new = [commit for commit in listing if not commit.startswith("-")]
        if not new or await _is_a_persons(source, base, len(new), continues):
            return cls(source, tips, (base.commit, *refs), [base.commit])
        edge = [commit[1:] for commit in listing if commit.startswith("-")]
        origins = (await source.git("merge-base", "--independent", *edge)).split() if edge else []
        return cls(source, tips, refs, origins)

    @property
    def range(self) -> tuple[str, ...]:
        """As arguments of `rev-list`."""
        return (*self.tips, "--not", *self.accepted)


async def _is_a_persons(source: Source, base: Base, new: int, continues: bool) -> bool:
    """Whether a base that no accepted ref has is no held-back work. Its branch may be gone, or HEAD detached."""
    if base.exists and not base.branch.startswith(_HELD):
        return True
    on_no_branch = await source.git(
        "rev-list", "--count", base.commit, "--not", *accepted_refs(source), "--branches"
    )
    return not continues and int(on_no_branch) == new
