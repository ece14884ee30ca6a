"""Sending an update to a child dispatch, by way of an activity."""

import asyncio
from datetime import timedelta

from pydantic import BaseModel
from temporalio import exceptions, workflow

from outpost_temporal import wire
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.wire.updates import RELAY_ACTIVITY, Relayed, as_argument


async def relay(dispatch_id: str, name: str, value: BaseModel, task_queue: str | None = None) -> None:
    """Return once the dispatch has taken the update, or raise its refusal as an `OutpostError`."""
    try:
        await workflow.execute_activity(
            RELAY_ACTIVITY,
            wire.whole(Relayed(dispatch_id=dispatch_id, name=name, argument=as_argument(value))),
            task_queue=task_queue,
            start_to_close_timeout=timedelta(seconds=30),
            schedule_to_close_timeout=timedelta(seconds=90),
            summary=f"Send {name} to the dispatch",
        )
    except exceptions.ActivityError as failure:
        if isinstance(failure.cause, exceptions.CancelledError):
            raise asyncio.CancelledError from None
        unknown = f"The dispatch did not confirm `{name}` in time. Its `status` tells whether it took it."
        raise wire.from_failure(failure.cause) or OutpostError("timeout", unknown) from None
