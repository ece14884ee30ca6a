"""Starting, steering and awaiting dispatches inside your own workflows."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Generic, TypeVar, Unpack, overload

from pydantic import BaseModel
from temporalio import exceptions, workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.activities.status import read_status
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Result, Status
from outpost_temporal.domain.text import line, slug
from outpost_temporal.wire.arguments import RequestOptions, make_request
from outpost_temporal.wire.controls import Controls, already_running
from outpost_temporal.workflows.parents import PLUGINS_QUEUE, Child, IdFromBrief, cancel_and_wait
from outpost_temporal.workflows.relaying import relay

__all__ = ["ChildRun", "dispatch", "start_dispatch"]

Answer = TypeVar("Answer")


class _Options(RequestOptions, total=False):
    id: str | None
    task_queue: str | None


@overload
async def dispatch(brief: str, *, response: type[Answer], **options: Unpack[_Options]) -> Result[Answer]: ...
@overload
async def dispatch(
    brief: str, *, response: Mapping[str, Any] | None = None, **options: Unpack[_Options]
) -> Result[Any]: ...
async def dispatch(brief: str, *, response: Any = None, **options: Unpack[_Options]) -> Result[Any]:
    """`start_dispatch`, then its `result`."""
    run = await start_dispatch(brief, response=response, **options)
    return await run.result()


@overload
async def start_dispatch(
    brief: str, *, response: type[Answer], **options: Unpack[_Options]
) -> "ChildRun[Answer]": ...
@overload
async def start_dispatch(
    brief: str, *, response: Mapping[str, Any] | None = None, **options: Unpack[_Options]
) -> "ChildRun[Any]": ...
async def start_dispatch(brief: str, *, response: Any = None, **options: Unpack[_Options]) -> "ChildRun[Any]":
    """Start a dispatch as a child workflow, with the arguments of `Outpost.start` and a `task_queue`.

    However this workflow's run ends, a dispatch that still runs is cancelled, and so saves its work.
    """
    # More digits than a client's ids have, since one workflow may send the same brief thousands of times.
    id = options.pop("id", None) or IdFromBrief(f"{slug(line(brief), 24)}-{workflow.uuid4().hex[:10]}")
    task_queue = options.pop("task_queue", None) or PLUGINS_QUEUE
    request = make_request(brief, options, response)
    try:
        handle = await workflow.start_child_workflow(
            wire.WORKFLOW_TYPE,
            wire.terse(request),
            id=id,
            task_queue=task_queue,
            result_type=RawValue,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            cancellation_type=workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
    except exceptions.WorkflowAlreadyStartedError:
        raise already_running(id) from None
    return ChildRun(handle, task_queue, response)


class ChildRun(Controls, Generic[Answer]):
    """One dispatch, as the workflow that started it holds it."""

    def __init__(self, handle: Child, task_queue: str, response: object) -> None:
        super().__init__(handle.id, response)
        self._handle = handle
        self._task_queue = task_queue

    async def cancel(self) -> None:
        """Stop the agent. Its work is kept, and `result` has the branch."""
        self._handle.cancel()

    async def status(self) -> Status:
        """Where the dispatch stands, with what it waits for a person to decide. Each call is an activity."""
        return await self._status()

    async def result(self) -> Result[Answer]:
        """Wait for the end. A failure raises `OutpostError`; a cancelled dispatch returns its result.

        Cancelling this wait cancels the dispatch, and takes effect once its work is saved.
        """
        try:
            # Awaiting the handle itself would swallow the cancellation of a dispatch that ends anyway.
            await workflow.wait_condition(self._handle.done)
        except asyncio.CancelledError:
            await cancel_and_wait([self._handle])
            raise
        try:
            return self._completed(self._handle.result())
        except exceptions.ChildWorkflowError as failure:
            cause = failure.cause
        return await self._failed(cause)

    async def _status(self) -> Status:
        status = await workflow.execute_activity(
            read_status,
            self.id,
            task_queue=self._task_queue,
            start_to_close_timeout=timedelta(seconds=30),
            summary="Read the dispatch's status",
        )
        return wire.decode(Status, status)

    async def _signal(self, name: str, value: BaseModel) -> None:
        try:
            await self._handle.signal(name, wire.terse(value))
        except exceptions.ApplicationError:
            raise OutpostError("conflict", f"Dispatch {self.id} has ended. Read its result.") from None

    async def _update(self, name: str, value: BaseModel) -> None:
        await relay(self.id, name, value, self._task_queue)
