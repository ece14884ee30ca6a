"""Dispatches beyond `capacity` wait in a task queue of Temporal's, in its order."""

import asyncio

import pytest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.common import Priority

from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, Rig
from tests.rig.server import start_server
from tests.rig.waiting import Gate, status_when, until

pytestmark = pytest.mark.needs("temporal")

# Temporal keeps an order only within one partition of a queue.
STRICT = [
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "matching.enableFairness=true",
]


@pytest.fixture
async def rig(tmp_path):
    async with await start_server(dynamic_config=STRICT) as server, Rig(server.client, tmp_path) as rig:
        yield rig


async def backlog(rig):
    """The figure that an autoscaler reads."""
    request = DescribeTaskQueueRequest(
        namespace=rig.client.namespace,
        task_queue=TaskQueue(name=f"{rig.queue}-backlog"),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        report_stats=True,
    )
    return (await rig.client.workflow_service.describe_task_queue(request)).stats.approximate_backlog_count


async def queue_up(rig, priorities):
    """Fill the only host, and start a dispatch for each priority. Returns them, and the gate that frees the host."""
    gate = Gate()
    await rig.serve(capacity=1)
    await rig.start([Reply("Done.", pause=gate)], brief="first")
    await gate.reached()
    runs = []

    async def all_wait():
        return await backlog(rig) == len(runs)

    for brief, priority in priorities.items():
        runs.append(await rig.start(brief=brief, priority=priority))
        await until(all_wait)
    return runs, gate


def served(rig):
    return [request.prompts[0] for request in rig.model.requests[1:]]


async def test_they_start_by_priority_and_then_in_the_order_of_their_arrival(rig):
    low, high = Priority(priority_key=5), Priority(priority_key=1)
    runs, gate = await queue_up(rig, {"low": low, "a": None, "b": None, "high": high, "c": None})
    assert "No host has taken" in (await status_when(runs[0], phase="awaiting_host")).waiting_for.reason
    gate.open()
    await asyncio.gather(*(run.result() for run in runs))
    assert served(rig) == ["high", "a", "b", "c", "low"]


async def test_a_team_with_one_dispatch_does_not_wait_behind_all_of_anothers(rig):
    busy = {f"busy {number}": Priority(fairness_key="busy") for number in range(5)}
    runs, gate = await queue_up(rig, busy | {"quiet": Priority(fairness_key="quiet")})
    gate.open()
    await asyncio.gather(*(run.result() for run in runs))
    assert served(rig).index("quiet") <= 1


async def test_one_that_is_cancelled_leaves_at_once_and_a_new_host_takes_the_next(rig):
    (cancelled, waiting), gate = await queue_up(rig, {"cancelled": None, "waiting": None})
    await cancelled.cancel()
    assert (await cancelled.result()).outcome == "cancelled"
    rig.model.script = [DONE]
    await rig.serve(capacity=1, state_dir=rig.folder / "second")
    await waiting.result()
    gate.open()
    assert served(rig) == ["waiting"]
