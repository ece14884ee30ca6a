"""Values as plain JSON payloads, whatever converter the user has. A payload codec still applies."""

import hashlib
from contextlib import suppress
from typing import Any, cast, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, SearchAttributeKey
from temporalio.exceptions import ApplicationError

from outpost_temporal.domain.errors import Code, OutpostError
from outpost_temporal.domain.recorded import RECORDED, Model, read_recorded
from outpost_temporal.domain.result import Result

WORKFLOW_TYPE = "OutpostDispatch"
COORDINATOR_TYPE = "OutpostCoordinator"
PULL_REQUEST_TYPE = "OutpostPullRequest"
NOTICE_TYPE = "OutpostNotice"
HOST_MEMO = "outpost_host"
EARLIER_HOST_MEMO = "outpost_earlier_host"
NAMES_SIGNAL = "outpost_names"
CHECK_MEMO = "outpost_check"
CLAIM_UPDATE = "claim"
WAKE_SIGNAL = "outpost_wake"
SANDBOX_LOST = "sandbox_lost"
"""The type of an activity's failure that stands for `SandboxLost`."""
SEARCH_ATTRIBUTES = tuple(
    SearchAttributeKey.for_keyword(f"Outpost{name}") for name in ("Agent", "Repository", "Phase")
)
PROGRESS_SIGNAL = "outpost_progress"
STALL_SIGNAL = "outpost_stall"
UNSWEPT_MEMO = "outpost_unswept"


def whole(value: BaseModel) -> RawValue:
    """`value` with every key, for clients to read."""
    return _raw(value.model_dump_json(by_alias=True))


def terse(value: BaseModel) -> RawValue:
    """`value` with only the keys that were given, which keeps history small."""
    return _raw(value.model_dump_json(by_alias=True, exclude_unset=True))


def plain(data: object) -> RawValue:
    return _raw(to_json(data).decode())


def call_key(call: RawValue) -> str:
    """The name by which an activity and its workflow both know a call. The SDK shows a workflow no activity's id."""
    return hashlib.sha256(call.payload.data).hexdigest()[:16]


def decode(model: type[Model], raw: RawValue) -> Model:
    if raw.payload.metadata.get("encoding") != b"json/plain":
        raise undecodable()
    return read_recorded(model, raw.payload.data)


def undecodable() -> OutpostError:
    """The error for a payload that went through a codec which this client lacks."""
    remedy = "Use the worker's payload codec, or the --config that has its data_converter."
    return OutpostError("configuration", f"The dispatch's data is encoded. {remedy}")


def to_failure(error: OutpostError) -> ApplicationError:
    details = [whole(error.result)] if error.result else []
    return ApplicationError(error.message, *details, type=error.code, non_retryable=True)


def from_failure(failure: BaseException | None) -> OutpostError | None:
    """The inverse of `to_failure`. None for a failure that is not Outpost's."""
    if not isinstance(failure, ApplicationError):
        return None
    result = _result_in(failure)
    # A code from a later release is recognised by the result that comes with it.
    if result or failure.type in get_args(Code):
        return OutpostError(cast(Code, failure.type), failure.message, result)
    return None


def _result_in(failure: ApplicationError) -> Result[Any] | None:
    with suppress(IndexError, ValidationError):
        return Result[Any].model_validate(failure.details[0], context=RECORDED)
    return None


def _raw(text: str) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=text.encode()))


def backlog_of(task_queue: str) -> str:
    """The task queue in which dispatches wait for a host with room. A worker polls it only while it has some."""
    return f"{task_queue}-backlog"
