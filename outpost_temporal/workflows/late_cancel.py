"""Keeping a cancel from being lost when a workflow continues as new.

The SDK lets a workflow act on a task's signals and updates before it tells of a cancel in the same task. A workflow
that continues as new in between has a next run that knows nothing of the cancel, and the agent would work on.
"""

from typing import Any
from weakref import WeakKeyDictionary

from temporalio import worker, workflow

from outpost_temporal.workflows.controls import Controlled

_last_message_at: WeakKeyDictionary[Controlled, int] = WeakKeyDictionary()
"""For each run, the length of its history in the last task that brought a signal or an update."""


async def wait_for_late_cancel() -> None:
    """Call this before continuing as new, and then look for a cancel. A timer fires only once all of a task is told."""
    now = workflow.info().get_current_history_length()
    if _last_message_at.get(workflow.instance()) == now and workflow.patched("late-cancel"):
        await workflow.sleep(0.001, summary="Look for a cancel")


class NoteMessages(worker.Interceptor):
    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _Noting


class _Noting(worker.WorkflowInboundInterceptor):
    async def handle_signal(self, input: worker.HandleSignalInput) -> None:
        _note()
        await super().handle_signal(input)

    async def handle_update_handler(self, input: worker.HandleUpdateInput) -> Any:
        _note()
        return await super().handle_update_handler(input)


def _note() -> None:
    if isinstance(run := workflow.instance(), Controlled):
        _last_message_at[run] = workflow.info().get_current_history_length()
