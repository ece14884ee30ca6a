"""A request as Python callers give it, and its result as they get it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.request import Branch, Continuation, Request
from outpost_temporal.domain.result import Result
from outpost_temporal.domain.values import explain, parse


class RequestOptions(TypedDict, total=False):
    """The keys of a request, as keyword arguments. A `branch` may be just its name, and a `continuation` an id."""

    agent: str | None
    repository: str | None
    branch: Branch | str | None
    budget: Budget | None
    deadline_s: float | None
    idle_s: float | None
    passes: int | None
    until: Sequence[str] | str | None
    repairs: int | None
    continuation: Continuation | str | None
    on_quota: Literal["wait", "fail"] | None
    max_quota_wait_s: float | None
    steerable: bool | None
    idempotency_key: str | None
    metadata: Mapping[str, str] | None


def make_request(brief: str, options: Mapping[str, object], response: Any = None) -> Request:
    """`response` is a JSON Schema, or a type that pydantic can make one of."""
    given = {key: value for key, value in options.items() if value is not None}
    if isinstance(given.get("branch"), str):
        given["branch"] = {"name": given["branch"]}
    if isinstance(given.get("continuation"), str):
        given["continuation"] = {"dispatch": given["continuation"]}
    repairs = {"repairs": given.pop("repairs")} if "repairs" in given else {}
    if response is not None:
        schema = response if isinstance(response, Mapping) else TypeAdapter(response).json_schema()
        given["response"] = {"schema": schema, **repairs}
    return parse(Request, {"brief": brief, **given}, "request")


def typed(result: Result[Any], response: Any) -> Result[Any]:
    """With `value` as the caller's type, whose own validators may ask more than its schema did."""
    if response is None or isinstance(response, Mapping) or result.outcome != "succeeded":
        return result
    try:
        return result.model_copy(update={"value": TypeAdapter(response).validate_json(to_json(result.value))})
    except ValidationError as error:
        raise OutpostError(
            "response", f"The answer fits the schema, but not the type: {explain(error)}", result
        ) from None
