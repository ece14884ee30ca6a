"""Turning a handler into a Temporal activity: decoding, heartbeats, and which errors are retried."""

import asyncio
import errno
import traceback
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import structlog
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from outpost_temporal import wire
from outpost_temporal.activities.stalls import Stalls
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain import calls
from outpost_temporal.domain.calls import Address, Call
from outpost_temporal.domain.errors import OutpostError, Retry, SandboxLost
from outpost_temporal.domain.guards import require_guards
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.values import Value

Input = TypeVar("Input", bound=Call[Any])
Activity = Callable[[RawValue, RawValue], Awaitable[RawValue]]

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
_TRIES_ON_UNEXPECTED_ERRORS = 3
_LONG_RUNNING = (calls.Open, *calls.WORK)
"""These do the dispatch's work, each within a limit of its own. All others should end in moments."""
_log = structlog.get_logger()
_running: list[tuple[str | None, str]] = []


def is_running_here(run_id: str, activity_id: str) -> bool:
    return (run_id, activity_id) in _running


def serve(
    catalog: Catalog, kind: type[Input], handler: Callable[[Input, Address], Awaitable[Value]]
) -> list[Activity]:
    """The activities that run `handler`: one under the plain name, and one for dispatches with guards."""

    stalls = Stalls(quick=kind not in _LONG_RUNNING)

    async def handle(raw_call: RawValue, raw_address: RawValue) -> RawValue:
        stall = stalls.take(wire.call_key(raw_call), lambda text: catalog.masker()(text))
        try:
            with stall.watched() if stall else nullcontext():
                address = wire.decode(Address, raw_address)
                require_guards(address.guards)
                return wire.terse(await handler(wire.decode(kind, raw_call), address))
        except Exception as error:
            failure = _failure(error, catalog.masker())
            routine = isinstance(error, Retry) and error.routine
        if stall and not failure.non_retryable:
            stalls.keep(stall)
            if not routine:
                await stall.failed(failure.message, failure.next_retry_delay)
        raise failure  # Outside the `except`, so that the SDK records no unmasked cause.

    def named(name: str) -> Activity:
        @activity.defn(name=name)
        async def run(call: RawValue, address: RawValue) -> RawValue:
            info, heartbeats = activity.info(), asyncio.create_task(_beat())
            _running.append((info.workflow_run_id, info.activity_id))
            try:
                with structlog.contextvars.bound_contextvars(dispatch=info.workflow_id):
                    return await handle(call, address)
            finally:
                _running.remove((info.workflow_run_id, info.activity_id))
                heartbeats.cancel()

        return run

    return [named(kind.activity()), named(kind.activity(guarded=True))]


async def _beat() -> None:
    """Beat often under a short timeout, in case the event loop is busy. Each is billed, so a long one gets two."""
    timeout_s = (activity.info().heartbeat_timeout or timedelta()).total_seconds()
    while timeout_s:
        await asyncio.sleep(max(timeout_s / 10, timeout_s / 2 - 4))
        activity.heartbeat(*activity.info().heartbeat_details)


def _failure(error: Exception, mask: Masker) -> ApplicationError:
    """What Temporal is told of an error, with secrets masked. Only the type "retry" is tried again."""
    message = cut(mask(str(error)), 8000)
    if isinstance(error, OutpostError):
        return wire.to_failure(OutpostError(error.code, message))
    if isinstance(error, SandboxLost):
        _log.warning("the sandbox is lost", reason=message)
        kind = wire.SANDBOX_LOST if activity.info().workflow_id else "sandbox"
        return ApplicationError(message, type=kind, non_retryable=True)
    if isinstance(error, Retry | RPCError):
        if not (isinstance(error, Retry) and error.routine):
            _log.warning("will retry", reason=message)
        delay = timedelta(seconds=error.after_s) if isinstance(error, Retry) and error.after_s else None
        return ApplicationError(message, type="retry", next_retry_delay=delay)
    if isinstance(error, OSError) and error.errno in _SHORTAGES:
        _log.warning("will retry", reason=message)
        return ApplicationError(f"The worker's machine is short of something: {message}", type="retry")
    _log.error("activity failed", trace=mask("".join(traceback.format_exception(error))))
    message = f"The worker met {type(error).__name__}: {message}. Its log has the traceback."
    # Counted in the heartbeat, since Temporal's attempts also count restarts and waits for the model.
    tries = 1 + sum(activity.info().heartbeat_details)
    if tries < _TRIES_ON_UNEXPECTED_ERRORS:
        activity.heartbeat(tries)
        return ApplicationError(message, type="retry")
    return wire.to_failure(OutpostError("process", message))
