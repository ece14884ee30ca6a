"""The Nexus service `Outpost`, through which another namespace starts and cancels dispatches.

A handler is not told who calls, but only through which endpoint. So the endpoint is the boundary: its name goes into
each id, idempotency key and pool, and nothing that a caller sends can name a dispatch outside it.
"""

import re
from contextlib import suppress
from typing import Any

from nexusrpc import HandlerError, HandlerErrorType
from nexusrpc.handler import (
    CancelOperationContext,
    OperationHandler,
    StartOperationContext,
    StartOperationResultAsync,
    operation_handler,
    service_handler,
)
from temporalio import exceptions, nexus
from temporalio.common import RawValue, WorkflowIDConflictPolicy, WorkflowIDReusePolicy

from outpost_temporal import wire
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.text import code_span, digest


class _Dispatch(OperationHandler[RawValue, RawValue]):
    async def start(self, ctx: StartOperationContext, input: RawValue) -> StartOperationResultAsync:
        """The id comes from the request's, which each retry repeats, and is never used twice."""
        try:
            request = _confined(_read(input))
            if not ctx.request_id:
                raise OutpostError("configuration", "The call has no request id. Give each call its own.")
        except OutpostError as error:
            raise HandlerError(error.message, type=HandlerErrorType.BAD_REQUEST) from wire.to_failure(error)
        id = _id_prefix() + digest(ctx.request_id)
        # Raised if it has ended. Its result then goes to the callback of the first attempt.
        with suppress(exceptions.WorkflowAlreadyStartedError):
            await nexus.WorkflowRunOperationContext(**vars(ctx)).start_workflow(
                wire.WORKFLOW_TYPE,
                wire.terse(request),
                id=id,
                # The server recognises a repeated request id only until the dispatch continues as new.
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                static_summary=code_span(request.brief, 150),
            )
        return StartOperationResultAsync(nexus.WorkflowHandle[Any](nexus.info().namespace, id).to_token())

    async def cancel(self, ctx: CancelOperationContext, token: str) -> None:
        """A token is not signed, so the SDK's own handler would cancel any workflow that one names."""
        try:
            id = nexus.WorkflowHandle[Any].from_token(token).workflow_id
        except TypeError:
            id = ""
        if not re.fullmatch(re.escape(_id_prefix()) + "[0-9a-f]+", id):
            message = "The token is not that of a dispatch which was started through this endpoint."
            raise HandlerError(message, type=HandlerErrorType.NOT_FOUND)
        await nexus.client().get_workflow_handle(id).cancel()


@service_handler(name=wire.NEXUS_SERVICE)
class OutpostHandler:
    @operation_handler
    def dispatch(self) -> OperationHandler[RawValue, RawValue]:
        return _Dispatch()


def _id_prefix() -> str:
    return f"nexus-{nexus.info().endpoint}-"


def _read(input: RawValue) -> Request:
    try:
        data = nexus.client().data_converter.payload_converter.from_payload(input.payload)
    except Exception:
        remedy = "send it as well-formed JSON, under the worker's payload codec if that has one"
        raise OutpostError("configuration", f"Invalid request: {remedy}.") from None
    return parse(Request, data, "request")


def _confined(request: Request) -> Request:
    """The request, with the names that dispatches share moved under the endpoint's."""
    if request.continuation:
        raise OutpostError(
            "configuration",
            "A continuation would read another dispatch's conversation, so Nexus takes none. "
            "To go on with earlier work, give its branch as branch.name.",
        )
    scope = f"nexus/{nexus.info().endpoint}/"
    data = request.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if request.idempotency_key:
        data["idempotency_key"] = scope + request.idempotency_key
    if request.budget and request.budget.pool:
        data["budget"]["pool"]["name"] = scope + request.budget.pool.name
    return parse(Request, data, f"request, with {scope} before its key and pool")
