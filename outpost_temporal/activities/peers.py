"""Leaving a request to other workers, whose config may be newer than this one's."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio import activity
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from outpost_temporal.agents.catalog import UnknownEntry
from outpost_temporal.domain.errors import Retry

_ATTEMPTS = 25
_PAUSE_S = 0.1


@asynccontextmanager
async def leave_unknown_names_to_peers() -> AsyncIterator[None]:
    """If other workers poll the queue, have Temporal offer the activity again before an unknown name fails it.

    Attempts are counted and not seconds, since an activity may have waited long in a backlog before its first.
    """
    try:
        yield
    except UnknownEntry as error:
        if activity.info().attempt < _ATTEMPTS and await _has_peers():
            raise Retry(error.message, _PAUSE_S, routine=True) from None
        raise


async def _has_peers() -> bool:
    """Whether more than one worker has lately polled this activity's queue."""
    client = activity.client()
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=activity.info().task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    return len((await client.workflow_service.describe_task_queue(request)).pollers) > 1
