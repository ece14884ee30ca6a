"""Dispatching from a workflow in another namespace, through a Nexus endpoint. This needs no plugin."""

import asyncio
from collections.abc import Mapping
from typing import Any, TypeVar, Unpack, overload

import nexusrpc
from temporalio import exceptions, workflow
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Result
from outpost_temporal.wire.arguments import RequestOptions, make_request
from outpost_temporal.wire.controls import typed

__all__ = ["OutpostService", "dispatch"]

Answer = TypeVar("Answer")


@nexusrpc.service(name=wire.NEXUS_SERVICE)
class OutpostService:
    """The service's definition. The request and the result are plain JSON, so that any converter carries them."""

    dispatch: nexusrpc.Operation[dict[str, Any], dict[str, Any]]


@overload
async def dispatch(
    brief: str, *, endpoint: str, response: type[Answer], **options: Unpack[RequestOptions]
) -> Result[Answer]: ...
@overload
async def dispatch(
    brief: str, *, endpoint: str, response: Mapping[str, Any] | None = None, **options: Unpack[RequestOptions]
) -> Result[Any]: ...
async def dispatch(
    brief: str, *, endpoint: str, response: Any = None, **options: Unpack[RequestOptions]
) -> Result[Any]:
    """Run a dispatch through `endpoint`, with the arguments of `Outpost.start`. A failure raises `OutpostError`.

    Cancelling this wait cancels the dispatch, and takes effect once its work is saved.
    """
    request = wire.terse(make_request(brief, options, response))
    client = workflow.create_nexus_client(service=wire.NEXUS_SERVICE, endpoint=endpoint)
    operation = asyncio.create_task(client.execute_operation("dispatch", request, output_type=RawValue))
    try:
        # Awaiting the operation itself would swallow the cancellation of a dispatch that ends anyway.
        await workflow.wait_condition(operation.done)
    except asyncio.CancelledError:
        operation.cancel()
        await asyncio.gather(operation, return_exceptions=True)
        raise
    try:
        return typed(wire.decode(Result[Any], operation.result()), response)
    except exceptions.NexusOperationError as failure:
        raise _error_in(failure, endpoint) from None


def _error_in(failure: BaseException, endpoint: str) -> OutpostError:
    """The dispatch's own error among the causes, or else one that tells of the first cause."""
    while failure.__cause__:
        failure = failure.__cause__
        if error := wire.from_failure(failure):
            return error
    return OutpostError(
        "timeout" if isinstance(failure, exceptions.TimeoutError) else "process",
        f"The dispatch through endpoint {endpoint} gave no result ({failure}). "
        "Check the endpoint, or ask its owners whether they stopped the dispatch.",
    )
