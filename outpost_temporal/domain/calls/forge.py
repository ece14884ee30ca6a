"""The activities of `OutpostPullRequest`."""

from typing import Any, Literal

from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.calls.base import Call, Done
from outpost_temporal.domain.remarks import Comment, FailedCheck
from outpost_temporal.domain.result import Result
from outpost_temporal.domain.values import Input, Value


class Names(Input):
    """A repository of the worker's, and the agent whose variables come with it."""

    agent: str | None = None
    repository: str | None = None


class Prepared(Value):
    """The terms of a pull request. `entries` is what its dispatches must name."""

    entries: Names
    agent: str
    """The name by which a result knows the agent."""
    base: str
    ceiling: Budget
    priced: bool
    heartbeat_timeout_s: float
    max_history_events: int | None


class PreparePull(Call[Prepared]):
    """Check the config, the token and the base before any money is spent."""

    names: Names
    base: str | None
    starts_from: str | None


class RoundEnded(Value):
    result: Result[Any]
    budget: Budget


class ReadRound(Call[RoundEnded]):
    """Wait for a dispatch's end, and ask it for its result, which Temporal does not record after a cancel."""

    dispatch_id: str
    for_its_work: bool = False
    """Whether to pass over a dispatch that never had a workspace, for an earlier one with the same id."""


class Hold(Call[Done]):
    """Have `prune` spare a dispatch's conversation for the workflow `by`, or with None, no longer."""

    dispatch_id: str
    by: str | None


class OpenedPull(Value):
    number: int
    url: str
    has_earlier_commits: bool
    """Whether the branch has commits that are older than the dispatch, and that the base lacks."""


class OpenPull(Call[OpenedPull]):
    names: Names
    writer: str
    branch: str
    base: str
    began_at: str
    head: str
    title: str
    description: str
    draft: bool


class DescribePull(Call[Done]):
    names: Names
    writer: str
    number: int
    description: str


class Post(Value):
    """A comment that is to be written once for its `subject`."""

    number: int
    subject: str
    text: str
    thread: str | None = None


class Say(Call[Done]):
    names: Names
    writer: str
    post: Post


class Seen(Value):
    """A pull request at one moment. `head` is its branch's tip."""

    state: Literal["open", "merged", "closed"]
    base: str
    head: str | None = None
    base_tip: str | None = None
    conflict: str | None = None
    """Which files keep the branch from merging with `base_tip`."""
    failed_checks: tuple[FailedCheck, ...] = ()
    comments: tuple[Comment, ...] = ()
    """The oldest that are by people with write access, and have no reply yet."""
    lacks_work: bool = False
    """Whether it was merged without the commit `work`."""
    paused: bool = False
    """Whether the dispatch waits for a larger budget."""


class LookAtPull(Call[Seen]):
    names: Names
    number: int
    branch: str
    work: str | None
    """The agent's latest commit."""
    handled: tuple[str, ...] | None
    """The keys of the comments and faults to pass over. With None, nothing is looked for but the state."""
    running: str | None = None
    """The id of the dispatch that is at work."""
