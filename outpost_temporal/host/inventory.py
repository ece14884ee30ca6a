"""The store's list of remote sandboxes, by which any worker can clean up after one that is gone.

An entry is written before its sandbox is made, and deleted only after that is removed.
"""

from typing import Literal

from outpost_temporal.host.manifest import Manifest
from outpost_temporal.store.store import Record, Store

Stage = Literal["opening", "working", "closing"]
"""Only at `working` may the sandbox, or its checkpoints, hold work that is not saved."""


class Entry(Record):
    manifest: Manifest
    stage: Stage


class Inventory:
    def __init__(self, store: Store, fleet: str) -> None:
        """`fleet` stands for a namespace and a task queue."""
        self._store = store
        self._folder = f"sandboxes/{fleet}"

    async def names(self) -> list[str]:
        return [entry.name.rpartition("/")[2] for entry in await self._store.list(self._folder)]

    async def get(self, name: str) -> Entry | None:
        return await self._store.get(Entry, f"{self._folder}/{name}")

    async def put(self, manifest: Manifest, stage: Stage | None = None) -> None:
        """With no `stage`, an entry stays at the one that it has."""
        name = manifest.address.name
        if stage is None:
            stage = known.stage if (known := await self.get(name)) else "opening"
        await self._store.put(f"{self._folder}/{name}", Entry(manifest=manifest, stage=stage))

    async def remove(self, name: str) -> None:
        await self._store.delete([f"{self._folder}/{name}"])
