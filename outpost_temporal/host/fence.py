"""Keeping a host that has lost a dispatch from writing to it."""

import asyncio
import time

from outpost_temporal.domain.calls import Address
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.store.store import Record, Store

_LEASE_S = 1


class Owner(Record):
    epoch: int


class Fence:
    """A host may write for a second after it last saw its own epoch, and the next waits longer than that."""

    def __init__(self, store: Store, address: Address) -> None:
        self._store = store
        self._epoch = address.epoch
        self._name = f"{address.name}/tenure"
        self._seen_at = 0.0

    async def passed(self) -> bool:
        """Whether the dispatch has moved on."""
        tenure = await self._store.get(Owner, self._name) if self._store.shared else None
        return tenure is not None and tenure.epoch > self._epoch

    async def check(self) -> None:
        # Not the monotonic clock, which stands still while a machine sleeps.
        if not 0 <= (now := time.time()) - self._seen_at < _LEASE_S:
            if await self.passed():
                raise OutpostError("workspace", "The dispatch has moved to another host.")
            self._seen_at = now

    async def take(self) -> None:
        if self._store.shared:
            await self.check()
            await self._store.put(self._name, Owner(epoch=self._epoch))
            await asyncio.sleep(1.5 * _LEASE_S if self._epoch else 0)
