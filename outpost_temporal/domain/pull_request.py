"""What a client gives the workflow `OutpostPullRequest`, and what it gets back."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.recorded import OR_LATER
from outpost_temporal.domain.request import Brief, Options
from outpost_temporal.domain.result import Failure, Refusal, Result
from outpost_temporal.domain.steering import Steering
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Count, Input, Name, Positive, Value
from outpost_temporal.domain.waits import Waiting


def pull_request_id(dispatch_id: str) -> str:
    """The id that the commands and intake give the workflow whose dispatches have `dispatch_id`."""
    return f"{dispatch_id}-pr"


class PullRequest(Input):
    """How to open a pull request, and for how long to tend it."""

    title: Name | None = None
    """By default the brief's first line."""
    base: Name | None = None
    """The branch to merge into. By default `branch.base` if that is a branch, and otherwise the default branch."""
    draft: StrictBool = False
    issue: Positive | None = None
    """The number of the issue that a merge closes."""
    max_rounds: Annotated[Count, Field(le=100)] = 10
    """How often the agent may go back to work once the pull request is open."""
    dispatch: Name | None = None
    """The id of its dispatches. With no brief, the ended dispatch of this id has already done the work."""
    labelling: Count = 0
    """The forge's id of the event that labelled the issue. Intake sets it."""


class PullRequestRequest(Options):
    brief: Brief | None = None
    pull_request: PullRequest = PullRequest()

    @model_validator(mode="after")
    def _check_work(self) -> Self:
        if self.brief is None and self.pull_request.dispatch is None:
            raise ValueError("give a brief, or name an ended dispatch in pull_request.dispatch")
        return self

    @property
    def options(self) -> Options:
        given = self.model_fields_set & Options.model_fields.keys()
        return Options(**{name: getattr(self, name) for name in given})


class PullRequestResult(Value):
    """How a pull request ended. `usage` is that of all its dispatches, and `last` the latest one's result."""

    state: Literal["merged", "closed"]
    number: int
    url: str
    branch: str
    dispatch: str
    rounds: int
    usage: Usage
    last: Result[Any]
    steering: list[Steering]
    warnings: list[str]


class PullRequestStatus(Value):
    """Where a pull request stands. While it is `working`, the status of `dispatch` says more."""

    phase: Annotated[Literal["starting", "working", "reporting", "following", "done"], OR_LATER]
    number: int | None
    url: str | None
    branch: str | None
    dispatch: str
    rounds: int
    usage: Usage
    """Of the dispatches that have ended."""
    budget: Budget
    limit: Literal["rounds", "budget"] | None
    """What has run out, and keeps the agent from going back to work."""
    waiting_for: Waiting | None
    steering: list[Steering]
    refusals: tuple[Refusal, ...]
    warnings: list[str]
    result: PullRequestResult | None
    error: Failure | None
