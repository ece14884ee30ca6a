"""Values as plain JSON payloads, whatever converter the user has. A payload codec still applies."""

from typing import Any, cast, get_args

from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, SearchAttributeKey
from temporalio.exceptions import ApplicationError

from outpost_temporal.domain.errors import Code, OutpostError
from outpost_temporal.domain.result import Result
from outpost_temporal.domain.values import Model

WORKFLOW_TYPE = "OutpostDispatch"
COORDINATOR_TYPE = "OutpostCoordinator"
HOST_MEMO = "outpost_host"
CLAIM_UPDATE = "claim"
WAKE_SIGNAL = "outpost_wake"
SEARCH_ATTRIBUTES = tuple(
    SearchAttributeKey.for_keyword(f"Outpost{name}") for name in ("Agent", "Repository", "Phase")
)
PROGRESS_SIGNAL = "outpost_progress"


def whole(value: BaseModel) -> RawValue:
    """With every key, for clients to read."""
    return _raw(value.model_dump_json(by_alias=True))


def terse(value: BaseModel) -> RawValue:
    """With only the keys that were given, which keeps history small."""
    return _raw(value.model_dump_json(by_alias=True, exclude_unset=True))


def decode(model: type[Model], raw: RawValue) -> Model:
    if raw.payload.metadata.get("encoding") != b"json/plain":
        raise undecodable()
    return model.model_validate_json(raw.payload.data)


def undecodable() -> OutpostError:
    remedy = "Use the worker's payload codec, or the --config that has its data_converter."
    return OutpostError("configuration", f"The dispatch's data is encoded. {remedy}")


def to_failure(error: OutpostError) -> ApplicationError:
    details = [whole(error.result)] if error.result else []
    return ApplicationError(error.message, *details, type=error.code, non_retryable=True)


def from_failure(failure: BaseException | None) -> OutpostError | None:
    """The inverse of `to_failure`. None for a failure that is not Outpost's."""
    if isinstance(failure, ApplicationError) and failure.type in get_args(Code):
        result = Result[Any].model_validate(failure.details[0]) if failure.details else None
        return OutpostError(cast(Code, failure.type), failure.message, result)
    return None


def _raw(text: str) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=text.encode()))
