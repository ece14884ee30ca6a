"""What the agent has left in its clone's `.git`. It is read as a hint of intent, and never trusted for content."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from outpost_temporal.workspace.scripts import SaveScript, sections

GITLINK = "160000"
"""The mode of a tree's entry for a submodule."""
ABSENT = "000000"

_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or a revert",
    "BISECT_START": "a bisection",
}


class Difference(NamedTuple):
    """How an entry differs from the base's. `status` is git's letter for that."""

    mode: str
    oid: str
    status: str
    base_oid: str


def differences(raw: Sequence[str]) -> dict[str, Difference]:
    """Read the output of `git diff-tree -z` or `git diff-index -z`, split at its NULs."""
    fields = (entry.split(" ") for entry in raw[::2])
    return {
        path: Difference(new, oid, status, base_oid)
        for (_, new, base_oid, oid, status), path in zip(fields, raw[1::2], strict=True)
    }


@dataclass(frozen=True)
class Inspection:
    head: str
    index: dict[str, Difference]
    filters: set[str]
    """The content filters that the worker's config defines."""
    submodules: set[str]
    """The paths that `.gitmodules` declares."""
    sparse: set[str]
    """The paths that a sparse checkout leaves off the disk."""
    operation: str | None
    """What git is in the middle of."""
    restarted: bool
    """Whether the agent's `.git` was of no use, and has been replaced."""

    @property
    def restaged(self) -> dict[str, Difference]:
        """The base's files for which the agent's index has other content."""
        return {
            path: entry
            for path, entry in self.index.items()
            if entry.status == "M" and entry.mode != GITLINK and entry.oid != entry.base_oid
        }

    @classmethod
    async def of(cls, script: SaveScript) -> Self:
        found = sections(await script.run("inspect"))
        index = differences(found["index"])
        operation = next((name for file, name in _OPERATIONS.items() if file in found["state"]), None)
        if operation is None and any(entry.status == "U" for entry in index.values()):
            operation = "the resolution of a conflict"
        return cls(
            head=found["head"][0],
            index=index,
            filters={key.removeprefix("filter.").rpartition(".")[0] for key in found["filters"]},
            submodules={entry.partition("\n")[2] for entry in found["submodules"]},
            sparse={entry[2:] for entry in found["sparse"] if entry.startswith("S ")},
            operation=operation,
            restarted="restarted" in found["state"],
        )
