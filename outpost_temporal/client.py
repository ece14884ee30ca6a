"""Starting, steering and reading dispatches from Python."""

import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Any, Generic, TypeVar, Unpack, overload

from pydantic import BaseModel
from temporalio import exceptions
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
)
from temporalio.common import Priority, RawValue

from outpost_temporal import wire
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.events import Event
from outpost_temporal.domain.pull_request import PullRequest, pull_request_id
from outpost_temporal.domain.request import DEFAULT_TASK_QUEUE
from outpost_temporal.domain.result import Result, Status
from outpost_temporal.domain.text import code_span, line, slug
from outpost_temporal.event_stream import UNANSWERED as UNANSWERED  # 0.1.0 had it here.
from outpost_temporal.event_stream import EventStream
from outpost_temporal.pull_requests import PullRequestRun
from outpost_temporal.wire.arguments import RequestOptions, make_pull_request, make_request
from outpost_temporal.wire.controls import Controls, already_running
from outpost_temporal.wire.updates import as_argument, send_update

__all__ = ["Outpost", "Run"]

Answer = TypeVar("Answer")


class Outpost:
    """Dispatches, through any Temporal client. The client needs no plugin."""

    def __init__(self, client: Client, *, task_queue: str = DEFAULT_TASK_QUEUE) -> None:
        self._client = client
        self._task_queue = task_queue

    @overload
    async def start(
        self,
        brief: str,
        *,
        response: type[Answer],
        id: str | None = None,
        priority: Priority | None = None,
        **options: Unpack[RequestOptions],
    ) -> "Run[Answer]": ...
    @overload
    async def start(
        self,
        brief: str,
        *,
        response: Mapping[str, Any] | None = None,
        id: str | None = None,
        priority: Priority | None = None,
        **options: Unpack[RequestOptions],
    ) -> "Run[Any]": ...
    async def start(
        self,
        brief: str,
        *,
        response: object = None,
        id: str | None = None,
        priority: Priority | None = None,
        **options: Unpack[RequestOptions],
    ) -> "Run[Any]":
        """Start a dispatch. By default its id is made from the brief's first words, unless the client has a codec.

        With `response`, a type or a JSON Schema, the result's `value` is such an answer.
        `priority` decides its place among the dispatches that wait for a host with room.
        """
        request = make_request(brief, options, response)
        id = id or self.new_id(brief)
        try:
            handle = await self._client.start_workflow(
                wire.WORKFLOW_TYPE,
                wire.terse(request),
                id=id,
                task_queue=self._task_queue,
                result_type=RawValue,
                static_summary=code_span(brief, 150),
                priority=priority or Priority.default,
            )
        except exceptions.WorkflowAlreadyStartedError:
            raise already_running(id) from None
        return Run(self._client, handle, response)

    async def start_pull_request(
        self,
        brief: str | None = None,
        pull_request: PullRequest | None = None,
        *,
        id: str | None = None,
        priority: Priority | None = None,
        **options: Unpack[RequestOptions],
    ) -> PullRequestRun:
        """Dispatch, open a pull request for the work, and tend it until it is merged or closed.

        With no brief, `pull_request.dispatch` names the ended dispatch that has done the work.
        """
        wanted = pull_request or PullRequest()
        if brief and not (wanted.dispatch or id):
            wanted = wanted.model_copy(update={"dispatch": self.new_id(brief)})
        request = make_pull_request(brief, options, wanted)
        id = id or pull_request_id(wanted.dispatch or "")
        try:
            await self._client.start_workflow(
                wire.PULL_REQUEST_TYPE,
                wire.terse(request),
                id=id,
                task_queue=self._task_queue,
                static_summary=code_span(wanted.title or brief or wanted.dispatch or "", 150),
                priority=priority or Priority.default,
            )
        except exceptions.WorkflowAlreadyStartedError:
            raise OutpostError(
                "conflict", f"Workflow {id} is running. Steer it, or choose another id."
            ) from None
        return self.attach_pull_request(id)

    def attach_pull_request(self, id: str) -> PullRequestRun:
        return PullRequestRun(self._client.get_workflow_handle(id, result_type=RawValue))

    def new_id(self, brief: str) -> str:
        """An id such as `start` gives a dispatch by default."""
        if self._client.data_converter.payload_codec:  # A codec never covers an id.
            return f"dispatch-{uuid.uuid4().hex[:10]}"
        return f"{slug(line(brief), 24)}-{uuid.uuid4().hex[:6]}"

    def attach(self, id: str, *, response: object = None) -> "Run[Any]":
        """The latest dispatch with this id, running or ended."""
        return Run(self._client, self._client.get_workflow_handle(id, result_type=RawValue), response)


class Run(Controls, Generic[Answer]):
    """One dispatch."""

    def __init__(self, client: Client, handle: WorkflowHandle[Any, RawValue], response: object) -> None:
        super().__init__(handle.id, response)
        self._client = client
        self.handle = handle
        """The workflow's handle, for all that Temporal itself offers."""

    async def cancel(self) -> None:
        """Stop the agent. Its work is kept, and `result` has the branch."""
        await self.handle.cancel()

    async def status(self) -> Status:
        return await self._status()

    async def result(self) -> Result[Answer]:
        """Wait for the end. A failure raises `OutpostError`; a cancelled dispatch returns its result."""
        first_run = self.handle.first_execution_run_id or (await self.handle.describe()).raw_info.first_run_id
        while True:
            try:
                return self._completed(await self._outcome())
            except WorkflowFailureError as failure:
                cause = failure.cause
            if not isinstance(cause, exceptions.TerminatedError) or not await self._follow_reset(first_run):
                return await self._failed(cause)

    async def _outcome(self) -> RawValue:
        try:
            return await self.handle.result()
        except KeyError:  # The SDK's word for a failure's details in an encoding that it does not know.
            raise wire.undecodable() from None

    async def _follow_reset(self, first_run: str) -> bool:
        """A reset terminates a run, and goes on in a new one. Switch to that, if there is one."""
        handle = self._client.get_workflow_handle(
            self.id, first_execution_run_id=first_run, result_type=RawValue
        )
        latest = await handle.describe()
        if latest.raw_info.first_run_id != first_run or latest.status == WorkflowExecutionStatus.TERMINATED:
            return False
        self.handle = handle
        return True

    async def events(self, *, after: int = 0) -> AsyncIterator[Event]:
        """What the agent does, from its start or from after an event's `cursor`, until the dispatch ends."""
        async for event in EventStream(self._client, self.handle, self._status).events(after):
            yield event

    async def _status(self) -> Status:
        return wire.decode(Status, await self.handle.query("status", result_type=RawValue))

    async def _signal(self, name: str, value: BaseModel) -> None:
        await self.handle.signal(name, wire.terse(value))

    async def _update(self, name: str, value: BaseModel) -> None:
        await send_update(self.handle, name, as_argument(value))
