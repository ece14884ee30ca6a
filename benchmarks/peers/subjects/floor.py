"""The least that a durable step can cost: two activities that do nothing."""

from task import TIMEOUT
from temporalio import activity, workflow


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn
class Floor:
    @workflow.run
    async def run(self, steps: int) -> None:
        for _ in range(2 * steps):
            await workflow.execute_activity(nothing, start_to_close_timeout=TIMEOUT)


WORKER = {"workflows": [Floor], "activities": [nothing]}


def plugins():
    return []


async def start(client, steps, **options):
    return await client.start_workflow(Floor.run, steps, **options)
