"""Kept clones: the folders of ended dispatches that hold work which is on no branch."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from outpost_temporal.domain.calls import Address
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.domain.values import Value
from outpost_temporal.files import remove_tree
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Source

UNSAVED = "unsaved.json"
"""What a kept clone's manifest is renamed to, so that no worker takes the folder for a live dispatch's."""


class _Manifest(Value):
    """Only what is needed here, so that a clone which any release has kept can be listed."""

    address: Address
    dispatch_id: str
    repository: Repository
    borrowed: tuple[Path, ...]


@dataclass(frozen=True)
class KeptClone:
    root: Path
    manifest: _Manifest
    since: datetime

    @property
    def workspace(self) -> Path:
        return self.root / "workspace"

    async def discard(self) -> None:
        """Delete the work for good, with the pins that kept the objects which the clone borrowed."""
        address, repository = self.manifest.address, self.manifest.repository
        source = Source(repository.path or self.manifest.borrowed[0].parent)
        for epoch in range(address.epoch + 1):
            await source.unpin(Address(name=address.name, epoch=epoch).site)
        # Renamed first, so that a crash leaves only what a worker's sweep removes.
        await remove_tree(trash := self.root.rename(self.root.with_name(f".trash-{self.root.name}")))
        if trash.exists():
            raise OutpostError("configuration", f"{trash} cannot be removed. Run this as the worker's user.")


def kept_clones(state: Path) -> list[KeptClone]:
    """Those in a state folder, of every task queue."""
    return [
        KeptClone(
            file.parent,
            read_recorded(_Manifest, file.read_bytes()),
            datetime.fromtimestamp(file.parent.stat().st_mtime, UTC),  # The rename was its last change.
        )
        for file in sorted(state.resolve().glob(f"work/*/[!.]*/{UNSAVED}"))
    ]
