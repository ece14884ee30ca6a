"""An interceptor for users' workflows that start dispatches as children.

It sends the children to the plugin's task queue, turns an `OutpostError` into a workflow failure, and has a
cancelled parent wait until its children have saved their work.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from temporalio import worker, workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.request import DEFAULT_TASK_QUEUE

Child = workflow.ChildWorkflowHandle[Any, RawValue]


class _Unchosen(str):
    """The default queue's name, as an object that can be told from a user's own choice of that name."""


class IdFromBrief(str):
    """A dispatch's default id. A codec never covers an id, so a worker that has one takes the brief's words out."""


PLUGINS_QUEUE: str = _Unchosen(DEFAULT_TASK_QUEUE)
"""Stands for the plugin's task queue. On a worker without the plugin, it is the default one."""


async def cancel_and_wait(children: Sequence[Child]) -> None:
    """Cancel these dispatches, and wait until their work is saved."""
    for child in children:
        child.cancel()
    await asyncio.gather(*children, return_exceptions=True)


class Parents(worker.Interceptor):
    def __init__(self, task_queue: str, *, has_codec: bool = False) -> None:
        self._parent = type("Parent", (_Parent,), {"task_queue": task_queue, "has_codec": has_codec})

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return self._parent


class _Parent(worker.WorkflowInboundInterceptor):
    task_queue: str
    has_codec: bool

    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        self._starts = _Starts(outbound, self.task_queue, has_codec=self.has_codec)
        super().init(self._starts)

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        try:
            return await super().execute_workflow(input)
        except OutpostError as error:
            raise wire.to_failure(error) from None
        finally:
            if self._starts.running and workflow.cancellation_reason() is not None:
                await cancel_and_wait(list(self._starts.running))


class _Starts(worker.WorkflowOutboundInterceptor):
    def __init__(self, next: worker.WorkflowOutboundInterceptor, task_queue: str, *, has_codec: bool) -> None:
        super().__init__(next)
        self._has_codec = has_codec
        self.running: list[Child] = []
        self._task_queue = task_queue

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        self._route(input)
        return super().start_activity(input)

    async def start_child_workflow(self, input: worker.StartChildWorkflowInput) -> Child:
        self._route(input)
        if self._has_codec and isinstance(input.id, IdFromBrief) and workflow.patched("opaque-id"):
            input.id = f"dispatch-{input.id.rpartition('-')[2]}"
        child = await super().start_child_workflow(input)
        if input.workflow == wire.WORKFLOW_TYPE:
            self.running.append(child)
            child.add_done_callback(self.running.remove)
        return child

    def _route(self, input: worker.StartActivityInput | worker.StartChildWorkflowInput) -> None:
        if input.task_queue is PLUGINS_QUEUE:
            input.task_queue = self._task_queue
