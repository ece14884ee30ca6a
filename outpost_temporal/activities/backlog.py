"""Polling the backlog only while the host has room, so that waiting dispatches stay in Temporal's own queue.

There they keep their order, obey priority and fairness keys, and show in the figures that an autoscaler reads.
"""

import asyncio

from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    WorkerTuner,
)

from outpost_temporal.host.capacity import Capacity


def tuner_for(capacity: Capacity) -> WorkerTuner:
    unused = FixedSizeSlotSupplier(2)
    return WorkerTuner.create_composite(
        workflow_supplier=unused,
        activity_supplier=_OneWhileThereIsRoom(capacity),
        local_activity_supplier=unused,
        nexus_supplier=unused,
    )


class _OneWhileThereIsRoom(CustomSlotSupplier):
    """A worker polls only with a slot. One at a time, so that each dispatch has reserved its place before the next."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._loop = asyncio.get_running_loop()
        self._slot = asyncio.Lock()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        await self._slot.acquire()
        try:
            await self._capacity.room_for_backlog()
        except BaseException:
            self._slot.release()
            raise
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        return None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(
                self._slot.release
            )  # The SDK calls this from a thread of its own.
