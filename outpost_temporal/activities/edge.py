"""Making an activity of a handler."""

import asyncio
import errno
import traceback
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

import structlog
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from outpost_temporal import wire
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain.calls import Address, Call
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.values import Value

Input = TypeVar("Input", bound=Call[Any])
Activity = Callable[[RawValue, RawValue], Awaitable[RawValue]]

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
_TRIES_AT_THE_UNEXPECTED = 3
_log = structlog.get_logger()


def serve(
    catalog: Catalog, kind: type[Input], handler: Callable[[Input, Address], Awaitable[Value]]
) -> Activity:
    @activity.defn(name=kind.activity())
    async def run(call: RawValue, address: RawValue) -> RawValue:
        heart = asyncio.create_task(_beat())
        try:
            with structlog.contextvars.bound_contextvars(dispatch=activity.info().workflow_id):
                try:
                    return wire.terse(await handler(wire.decode(kind, call), wire.decode(Address, address)))
                except Exception as error:
                    failure = _failure(error, catalog.masker())
                # Raised out here, it has no unmasked context for the SDK to record.
                raise failure
        finally:
            heart.cancel()

    return run


async def _beat() -> None:
    timeout = activity.info().heartbeat_timeout
    while timeout:
        await asyncio.sleep(timeout.total_seconds() / 10)
        activity.heartbeat(*activity.info().heartbeat_details)


def _failure(error: Exception, mask: Masker) -> ApplicationError:
    message = cut(mask(str(error)), 8000)
    if isinstance(error, OutpostError):
        return wire.to_failure(OutpostError(error.code, message))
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
    if tries < _TRIES_AT_THE_UNEXPECTED:
        activity.heartbeat(tries)
        return ApplicationError(message, type="retry")
    return wire.to_failure(OutpostError("process", message))
