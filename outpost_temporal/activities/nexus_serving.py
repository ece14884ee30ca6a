"""Which worker polls for the Nexus service.

The SDK ends a whole worker about a minute after a server, or a proxy before it, begins to refuse its Nexus polls. So
the service gets a worker of its own, unless the user's has Nexus handlers: all on one task queue must share a worker.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

import nexusrpc
import structlog
from temporalio.api.workflowservice.v1 import PollNexusTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from outpost_temporal import wire
from outpost_temporal.activities.nexus_service import OutpostHandler

_SHUTDOWN_S = 10
_log = structlog.get_logger()


def joined_with(handlers: Sequence[Any]) -> list[Any]:
    """The handlers for the user's worker. One of theirs that has our service's name takes its place."""
    return [*handlers, OutpostHandler()] if handlers and not _has_outpost(handlers) else list(handlers)


@asynccontextmanager
async def serving_nexus(worker: Worker, make_worker: Callable[..., Worker]) -> AsyncIterator[None]:
    """Serve beside the user's `worker`, unless that polls for Nexus itself. The block does not wait for the start."""
    if handlers := worker.config(active_config=True).get("nexus_service_handlers"):
        if not _has_outpost(handlers):
            _log.warning("not serving Nexus: a later plugin added handlers. List OutpostPlugin after it")
        yield
        return
    task = asyncio.create_task(_serve(worker.client, make_worker))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task], timeout=_SHUTDOWN_S)


async def _serve(client: Client, make_worker: Callable[..., Worker]) -> None:
    if refusal := await _refusal_of_polls(client):
        _log.info("not serving Nexus: the server refuses its polls", refusal=refusal)
        return
    try:
        await make_worker(nexus_service_handlers=[OutpostHandler()]).run()
    except Exception as error:
        _log.warning("no longer serving Nexus. Restart the worker to serve it again", error=str(error))


async def _refusal_of_polls(client: Client) -> str | None:
    """A poll that names no task queue takes no task. A server with Nexus refuses it at once, but as invalid."""
    try:
        await client.workflow_service.poll_nexus_task_queue(
            PollNexusTaskQueueRequest(namespace=client.namespace), timeout=timedelta(seconds=5)
        )
    except RPCError as error:
        if error.status in (RPCStatusCode.UNIMPLEMENTED, RPCStatusCode.PERMISSION_DENIED):
            return error.message
    return None


def _has_outpost(handlers: Sequence[Any]) -> bool:
    definitions = [nexusrpc.get_service_definition(type(each)) for each in handlers]
    return any(each and each.name == wire.NEXUS_SERVICE for each in definitions)
