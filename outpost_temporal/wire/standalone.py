"""Asking a worker outside any workflow, which adds nothing to a dispatch's history."""

from typing import Any

from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal.domain.calls import Address, Call, Output
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.wire.payloads import decode, terse


async def run_standalone(client: Client, call: Call[Output], address: Address, **options: Any) -> Output:
    """Run `call` as a standalone activity. `options` are the SDK's, and so is the `ActivityFailureError`."""
    try:
        output = await client.execute_activity(
            call.activity(), args=[terse(call), terse(address)], result_type=RawValue, **options
        )
    except RPCError as refusal:
        if refusal.status != RPCStatusCode.UNIMPLEMENTED:
            raise
        remedy = "Use server 1.31 or later, with activity.enableStandalone."
        raise OutpostError("configuration", f"This needs standalone activities. {remedy}") from None
    return decode(call.returns(), output)
