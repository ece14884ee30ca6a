"""Noticing that a workflow has changed. To describe it is free and needs no worker, where each query is billed."""

import asyncio
import math
import time
from typing import Any

from temporalio.client import WorkflowHandle


def _pause_after(quiet_s: float) -> float:
    """How long to wait before the next look. One change is often followed by another."""
    return min(1, 0.1 + quiet_s / 10)


class Changes:
    def __init__(self, handle: WorkflowHandle[Any, Any], at_least_every_s: float = math.inf) -> None:
        """After `at_least_every_s` it counts as changed anyway, for a caller whose query also tests the worker."""
        self._handle = handle
        self._at_least_every_s = at_least_every_s
        self._seen: object = None
        self._seen_at = 0.0
        self.has_ended = False
        """As of the last look."""

    async def happened(self) -> bool:
        """Whether its history has grown or an activity has been retried, since this last returned True."""
        described = await self._handle.describe()
        attempts = sorted(each.attempt for each in described.raw_description.pending_activities)
        now = described.run_id, described.history_length, attempts
        self.has_ended = described.close_time is not None
        if now == self._seen and time.monotonic() < self._seen_at + self._at_least_every_s:
            return False
        self._seen, self._seen_at = now, time.monotonic()
        return True

    async def next(self) -> None:
        """Wait for a change, or the end."""
        began = time.monotonic()
        while not (await self.happened() or self.has_ended):
            await asyncio.sleep(_pause_after(time.monotonic() - began))
