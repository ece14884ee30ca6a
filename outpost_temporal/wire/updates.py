"""Sending a control as an update, whose caller learns whether it was taken."""

import asyncio
from typing import Any

from pydantic import BaseModel, JsonValue
from temporalio.client import WorkflowHandle, WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.values import Value
from outpost_temporal.wire.payloads import from_failure, plain

RELAY_ACTIVITY = "OutpostRelayUpdate"

_PAUSES_S = (0.1, 0.2, 0.4, 0.8, 1.5, 3, 3, 3, 3)
_NO_HANDLER = "expected but not found"
"""In the SDK's refusal of an update that the workflow lacks, which has no type of its own."""


class Relayed(Value):
    """An update that an activity sends for a workflow, since one workflow cannot update another."""

    dispatch_id: str
    name: str
    argument: JsonValue


def as_argument(value: BaseModel) -> JsonValue:
    """`value` with only the keys that were given, as in a signal."""
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True)


def too_early(message: str) -> ApplicationError:
    """The refusal of an update that cannot be judged yet. It alone is retryable."""
    return ApplicationError(message, type="conflict")


async def send_update(
    handle: WorkflowHandle[Any, Any], name: str, argument: JsonValue, *, id: str | None = None
) -> None:
    """Return once the workflow has taken the update, or raise its refusal as an `OutpostError`.

    One that comes too early, or reaches a worker of 0.1.0, is sent again for about 15 seconds.
    """
    pauses = iter(_PAUSES_S)
    while True:
        try:
            await handle.execute_update(name, plain(argument), id=id)
        except WorkflowUpdateFailedError as failure:
            error, may_pass = _refusal(handle.id, failure.cause)
        except RPCError as failure:
            if failure.status != RPCStatusCode.NOT_FOUND:
                raise
            raise _ended(handle.id) from None
        else:
            return
        if not may_pass or (pause_s := next(pauses, None)) is None:
            raise error
        await asyncio.sleep(pause_s)


def _refusal(id: str, cause: BaseException) -> tuple[OutpostError, bool]:
    """The error for a failed update, and whether the same update may pass later."""
    if isinstance(cause, ApplicationError) and (error := from_failure(cause)):
        return error, not cause.non_retryable
    if _NO_HANDLER in str(cause):
        message = f"The worker of {id} takes no updates. Upgrade it from 0.1.0, or send the signal."
        return OutpostError("configuration", message), True
    return OutpostError("process", f"The update of {id} failed ({cause}). See its `status`."), False


def _ended(id: str) -> OutpostError:
    return OutpostError("conflict", f"{id} has ended, or does not exist. Check the id, or read its result.")
