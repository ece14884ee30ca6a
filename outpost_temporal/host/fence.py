"""Keeping a host that has lost a dispatch from writing to it."""

import asyncio
import time

from outpost_temporal.domain.calls import Address
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.store.store import Record, Store

_LEASE_S = 1


class Owner(Record):
    """The epoch of the host that holds the dispatch. It grows with each move."""

    epoch: int


class Fence:
    """A lease on a dispatch's part of a shared store.

    A host may write for one second after it last saw its own epoch there. A new host waits longer than that
    before it starts, so the two never write at once.
    """

    def __init__(self, store: Store, address: Address) -> None:
        self._store = store
        self._epoch = address.epoch
        self._name = f"{address.name}/tenure"
        self._seen_at = 0.0

    async def passed(self) -> bool:
        """Whether a later epoch has begun: on another host, or on this one with a new sandbox."""
        tenure = await self._store.get(Owner, self._name)
        return tenure is not None and tenure.epoch > self._epoch

    async def check(self) -> None:
        """Raise unless this host may still write."""
        # Not the monotonic clock, which stands still while a machine sleeps.
        if not 0 <= (now := time.time()) - self._seen_at < _LEASE_S:
            if await self.passed():
                raise OutpostError("workspace", "The dispatch has moved to another host.")
            self._seen_at = now

    async def take(self) -> None:
        """Make this host the owner, and wait until the previous one's lease has run out."""
        if self._store.shared or self._epoch:
            await self.check()
            await self._store.put(self._name, Owner(epoch=self._epoch))
            await asyncio.sleep(1.5 * _LEASE_S if self._epoch else 0)
