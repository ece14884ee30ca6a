"""A request as Python callers give it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pydantic import TypeAdapter

from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.pull_request import PullRequest, PullRequestRequest
from outpost_temporal.domain.request import Branch, Continuation, Request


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
    return parse(Request, {"brief": brief, **_keys(options, response)}, "request")


def make_pull_request(
    brief: str | None, options: Mapping[str, object], wanted: PullRequest
) -> PullRequestRequest:
    return parse(
        PullRequestRequest, {"brief": brief, "pull_request": wanted, **_keys(options, None)}, "request"
    )


def _keys(options: Mapping[str, object], response: Any) -> dict[str, object]:
    given = {key: value for key, value in options.items() if value is not None}
    if isinstance(given.get("branch"), str):
        given["branch"] = {"name": given["branch"]}
    if isinstance(given.get("continuation"), str):
        given["continuation"] = {"dispatch": given["continuation"]}
    repairs = {"repairs": given.pop("repairs")} if "repairs" in given else {}
    if response is not None:
        schema = response if isinstance(response, Mapping) else TypeAdapter(response).json_schema()
        given["response"] = {"schema": schema, **repairs}
    return given
