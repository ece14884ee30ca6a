"""A request, as Python callers give it."""

from collections.abc import Mapping
from typing import Literal, TypedDict

from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.request import Branch, Continuation, Request
from outpost_temporal.domain.values import parse


class RequestOptions(TypedDict, total=False):
    """The keys of a request, as keyword arguments. A `branch` may be just its name, and a `continuation` an id."""

    agent: str | None
    repository: str | None
    branch: Branch | str | None
    budget: Budget | None
    deadline_s: float | None
    idle_s: float | None
    continuation: Continuation | str | None
    on_quota: Literal["wait", "fail"] | None
    max_quota_wait_s: float | None
    steerable: bool | None
    metadata: Mapping[str, str] | None


def make_request(brief: str, options: Mapping[str, object]) -> Request:
    given = {key: value for key, value in options.items() if value is not None}
    if isinstance(given.get("branch"), str):
        given["branch"] = {"name": given["branch"]}
    if isinstance(given.get("continuation"), str):
        given["continuation"] = {"dispatch": given["continuation"]}
    return parse(Request, {"brief": brief, **given}, "request")
