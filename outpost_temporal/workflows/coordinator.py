"""A workflow that enforces one limit across dispatches: a rate or concurrency limit, an idempotency key, or a
budget pool.

Dispatches send it claims as updates. It ends when it has nothing left to remember, and the next claim starts it
again.
"""

from contextlib import suppress

from temporalio import exceptions, workflow
from temporalio.common import RawValue, VersioningBehavior

from outpost_temporal import wire
from outpost_temporal.domain.calls import Address, FindEnded
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.leases import Claim, CoordinatorInput
from outpost_temporal.workflows.calling import execute, sweep

_NOWHERE = Address(name="coordinator")
_QUIET_CHECK_S = 3600
"""How often to look for terminated holders while nobody waits for their places."""


@workflow.defn(name=wire.COORDINATOR_TYPE, sandboxed=False)
class OutpostCoordinator:
    @workflow.init
    def __init__(self, opening: RawValue) -> None:
        opened = wire.decode(CoordinatorInput, opening)
        self._leases, self._check_s = opened.book, opened.check_s
        self._checked_at = workflow.time()
        self._changed = False
        self._woken: set[str] = set()

    @workflow.run
    async def run(self, opening: RawValue) -> None:
        leases = self._leases
        while True:
            self._changed = False
            await self._wake()
            check_at = self._checked_at + (self._check_s if leases.waiting else _QUIET_CHECK_S)
            if (expires_at := leases.expires_at()) is None and workflow.time() >= check_at:
                await self._drop_ended()
                continue
            if workflow.all_handlers_finished() and not self._changed:
                if expires_at is not None and workflow.time() >= expires_at:
                    return
                if workflow.info().is_continue_as_new_suggested():
                    workflow.continue_as_new(wire.whole(CoordinatorInput(book=leases, check_s=self._check_s)))
            opens_at = leases.opens_at(workflow.time()) if leases.waiting else None
            next_at = min(at for at in (expires_at or check_at, opens_at) if at is not None)
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._changed, timeout=max(0.05, next_at - workflow.time())
                )

    @workflow.update(name=wire.CLAIM_UPDATE)
    async def claim(self, raw: RawValue) -> RawValue:
        claim = wire.decode(Claim, raw)
        verdict = self._leases.take(claim, workflow.time())
        if verdict.status == "refused" and self._leases.holders:
            await self._drop_ended()
            verdict = self._leases.take(claim, workflow.time())
        self._woken.discard(claim.holder.name)
        self._changed = True
        return wire.terse(verdict)

    async def _wake(self) -> None:
        """Signal the waiting dispatches for which there is now room, so that they ask again."""
        for holder in self._leases.due(workflow.time()):
            if holder.name not in self._woken:
                self._woken.add(holder.name)
                try:
                    await workflow.get_external_workflow_handle(holder.dispatch_id).signal(wire.WAKE_SIGNAL)
                except exceptions.FailureError:
                    self._leases.drop(holder.name)
                    self._changed = True

    async def _drop_ended(self) -> None:
        """Free the places of terminated dispatches, which could not release them.

        Each is swept first, so its agent has stopped before another takes its place.
        """
        leases, self._checked_at = self._leases, workflow.time()
        self._woken.clear()
        suspects = [*leases.holders.values(), *leases.due(workflow.time())][:1000]
        with suppress(OutpostError):
            for holder in (
                await execute(FindEnded(holders=suspects), _NOWHERE, "Look for ended dispatches")
            ).holders:
                await sweep(holder.dispatch_id, holder.host, _NOWHERE)
                leases.drop(holder.name)


@workflow.defn(
    name=wire.COORDINATOR_TYPE, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE
)
class UnpinnedCoordinator(OutpostCoordinator):
    """The coordinator for workers that use Worker Versioning.

    It can live for weeks and serves every version's dispatches, so it must not stay pinned to a drained version.
    It is a class of its own because the server refuses a versioning behaviour from an unversioned worker.
    """

    @workflow.run
    async def run(self, opening: RawValue) -> None:
        await super().run(opening)
