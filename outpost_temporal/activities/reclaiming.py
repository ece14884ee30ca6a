"""Having Temporal retry a dead worker's activities at once, and not only after their heartbeat timeout.

That is what lets those activities heartbeat rarely. The server knows the identity of the worker that took each, and a
lock in the state folder tells whether that worker is alive. To fail an attempt by mistake is harmless, since the next
one joins its work.
"""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

import structlog
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionRequest, ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from outpost_temporal.activities.edge import is_running_here
from outpost_temporal.host.host import Host

_LOOK_EVERY_S = 0.25
_PATIENCE = timedelta(seconds=10)
_log = structlog.get_logger()


def identity_on(host: Host, identity: str) -> str:
    """The identity of this process as it polls the host's queue."""
    return f"{identity} {host.queue}/{host.presence.name}"


class Reclaimer:
    def __init__(self, client: Client, host: Host) -> None:
        self._client = client
        self._host = host
        self._missing: set[tuple[str, str, int]] = set()
        """The attempts that the server gave to this process, and that it was not running at the last look."""

    async def run(self) -> None:
        """Look at the host's dispatches whenever one of its workers has died, and every `sweep_s` besides."""
        host, due_at = self._host, time.monotonic() + self._host.settings.sweep_s
        while True:
            with suppress(OSError):
                if (has_died := host.presence.forget_the_dead()) or time.monotonic() > due_at:
                    await self._look_at_all(has_died=has_died)
                    due_at = time.monotonic() + host.settings.sweep_s
            await asyncio.sleep(_LOOK_EVERY_S)

    async def _look_at_all(self, *, has_died: bool) -> None:
        missing, self._missing = self._missing, set()
        looks = (self._look_at(name, missing, has_died=has_died) for name in self._host.names())
        for error in filter(None, await asyncio.gather(*looks, return_exceptions=True)):
            _log.debug("could not reclaim", error=repr(error))  # The heartbeat timeout remains.

    async def _look_at(self, name: str, missing: set[tuple[str, str, int]], *, has_died: bool) -> None:
        if (dispatch := self._host.find(name)) is None:
            return
        service, namespace = self._client.workflow_service, self._client.namespace
        execution = WorkflowExecution(workflow_id=dispatch.manifest.dispatch_id)
        if has_died:  # Otherwise its next workflow task would wait for the dead worker first.
            reset = ResetStickyTaskQueueRequest(namespace=namespace, execution=execution)
            with suppress(RPCError):
                await service.reset_sticky_task_queue(reset, timeout=_PATIENCE)
        request = DescribeWorkflowExecutionRequest(namespace=namespace, execution=execution)
        described = await service.describe_workflow_execution(request, timeout=_PATIENCE)
        run = described.workflow_execution_info.execution
        for pending in described.pending_activities:
            if self._is_abandoned(run, pending, missing):
                await self._fail(run, pending)

    def _is_abandoned(
        self, run: WorkflowExecution, pending: PendingActivityInfo, missing: set[tuple[str, str, int]]
    ) -> bool:
        presence = self._host.presence
        _, is_of_this_host, owner = pending.last_worker_identity.rpartition(f" {self._host.queue}/")
        if pending.state != PendingActivityState.PENDING_ACTIVITY_STATE_STARTED or not is_of_this_host:
            return False
        if owner != presence.name:
            return not presence.is_alive(owner)
        if is_running_here(run.run_id, pending.activity_id):
            return False
        # The task or its result was lost on the way, as when the server restarts, unless it is only slow.
        self._missing.add(attempt := (run.run_id, pending.activity_id, pending.attempt))
        return attempt in missing

    async def _fail(self, run: WorkflowExecution, pending: PendingActivityInfo) -> None:
        handle = self._client.get_async_activity_handle(
            workflow_id=run.workflow_id, run_id=run.run_id, activity_id=pending.activity_id
        )
        at_once = timedelta(milliseconds=1)
        failure = ApplicationError("Its worker has stopped.", type="retry", next_retry_delay=at_once)
        await handle.fail(failure, rpc_timeout=_PATIENCE)
        _log.info("reclaimed", dispatch=run.workflow_id, activity=pending.activity_type.name)
