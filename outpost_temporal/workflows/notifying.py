"""Sending a notice from any workflow on the plugin's task queue."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

from temporalio import exceptions, worker, workflow
from temporalio.common import WorkflowIDReusePolicy

from outpost_temporal import wire
from outpost_temporal.domain.calls.notifying import Deliver
from outpost_temporal.domain.notices import Notice, delivery_id

_HAS_RECEIVER = "outpost_has_receiver"
_decided: WeakKeyDictionary[object, bool] = WeakKeyDictionary()
"""For each workflow run that has asked, whether it sends notices."""


async def notify(notice: Notice, *, key: tuple[str, ...], agent: str | None) -> None:
    """Have the webhook told, if the worker has one. This does not wait for the receiver.

    `key` names the occasion among all workflows, and a second notice with the same key is dropped. `agent` is the
    entry that the request named.
    """
    if _has_receiver(agent):
        await start_delivery(notice, key=key, agent=agent)


async def start_delivery(notice: Notice, *, key: tuple[str, ...], agent: str | None) -> None:
    """Like `notify`, where a webhook is known to be set. A cancellation is raised once the delivery has begun."""
    call = Deliver(id=delivery_id(*key), at=workflow.now(), agent=agent, notice=notice)
    starting = asyncio.create_task(_start(call))
    try:
        await asyncio.shield(starting)
    except asyncio.CancelledError:
        await starting
        raise


async def _start(call: Deliver) -> None:
    with suppress(exceptions.WorkflowAlreadyStartedError):
        await workflow.start_child_workflow(
            wire.NOTICE_TYPE,
            wire.terse(call),
            id=call.id,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
            static_summary=f"Notify: {call.notice.kind}",
        )


def _has_receiver(agent: str | None) -> bool:
    """The worker's config is read once a run, and never in a replay. The patch's marker records a yes.

    So a worker with no webhook adds nothing to a history, and any worker can replay any.
    """
    run = workflow.instance()
    if run not in _decided:
        may_have = workflow.unsafe.is_replaying() or workflow.extern_functions()[_HAS_RECEIVER](agent)
        _decided[run] = may_have and workflow.patched("notify")
    return _decided[run]


class Receivers(worker.Interceptor):
    """Lets workflows ask whether their worker has a webhook for an agent."""

    def __init__(self, has_receiver: Callable[[str | None], bool]) -> None:
        self._has_receiver = has_receiver

    def workflow_interceptor_class(self, input: worker.WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[_HAS_RECEIVER] = self._has_receiver
