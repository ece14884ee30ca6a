"""Activities that find a host, and begin and end a dispatch there."""

from pydantic import Field, JsonValue

from outpost_temporal.domain.calls.base import Call, Done, Ref
from outpost_temporal.domain.calls.cli_agent import (
    TurnEnded,
)
from outpost_temporal.domain.plan import Plan
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.result import ChangedFile, Check, Commit, Failure
from outpost_temporal.domain.values import Value


class Located(Value):
    host: str | None = None
    """The one host that can go on with it, if only one can."""
    unswept: str | None = None
    """Else the host that may have yet to save its work."""


class Locate(Call[Located]):
    """Where an ended dispatch is."""

    dispatch_id: str


class Placed(Value):
    host: str


class Place(Call[Placed]):
    """Completes on a worker whose host has room. The others have Temporal try it again."""

    agent: str
    repository: str | None = added(None)
    reserve: bool


class Ping(Call[Done]):
    """Completes when the host polls."""


class Opened(Value):
    full: bool = False
    """The host has no room, and did nothing."""
    base: str = ""
    brief: str = ""
    warnings: list[str] = Field(default_factory=list)
    folder: str | None = added(None)
    """Where the clone is on its host."""
    host_timeout_s: float | None = added(None)
    """The host's setting. The plan has it only with a shared store."""
    sandbox_epoch: int = added(0)
    """For a remote sandbox, the epoch in which it was made. It stays the same when a host takes that over alive."""


class ConversationPosition(Value):
    """A conversation's id, its last segment, and the prompts that the agent has yet to read."""

    conversation: str | None = None
    transcript: str | None = None
    prompts: list[str] = Field(default_factory=list)


class Open(Call[Opened]):
    """Store the brief, make the clone and the sandbox, and run `setup`."""

    dispatch_id: str
    first_run_id: str
    plan: Plan
    options: Options
    brief: str | None
    """None when a new host takes over, and restores the last checkpoint."""
    setup: bool
    position: ConversationPosition | None = None
    reset: str | None = added(None)
    """Names the latest reset of the workflow. A workspace that was opened before that is refused."""


class Assessed(Value):
    marker: str | None = None
    value: JsonValue = None
    problem: str | None = None
    repair: Ref | None = None
    """What to tell the agent of the problem."""


class Assess(Call[Assessed]):
    """Look at the answer of effect `key` for a marker and a typed value."""

    key: int
    text: str


class Stop(Call[TurnEnded]):
    """End everything that the dispatch runs, for good, and report on the effect `key`."""

    key: int


class Saved(Value):
    branch: str | None = None
    head: str | None = None
    commits: list[Commit] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    failure: Failure | None = None
    kept: str | None = added(None)
    """The folder of the clone, if it holds work that is on no branch and so is not removed."""
    prompt: Ref | None = added(None)
    """Set with a `failure` that the agent can put right: what to tell it. Nothing has been saved then."""
    files: tuple[ChangedFile, ...] = added(())
    more_files: int = added(0)
    merged_in: str | None = added(None)
    """The latest commit of others that a save took in. `files` are counted from there, and else from the base."""
    is_restored: bool = added(False)
    """Whether the files were taken from a workspace that had been restored from a checkpoint."""


class Save(Call[Saved]):
    """Bring the work back to the repository."""

    answer: str | None = added(None)
    """The start of the agent's answer, for the commit message. None if it was stopped before it gave one."""
    may_ask: bool = added(False)
    """Whether the result may be a `prompt` for the agent."""
    round: int = added(0)
    """With an `answer`: how often the workspace has been reopened."""


class RunCheck(Call[Check]):
    """Run the repository's `check` on the work as it was saved."""

    round: int = added(0)
    """How often the workspace has been reopened."""


class Reopened(Value):
    prompt: Ref | None = None
    """What to tell the agent of the failed check."""


class Reopen(Call[Reopened]):
    """Let the agent work on after a save. What the check changed is undone, and the next save builds on this one."""

    round: int
    """Counted from 1."""
    check: Check | None = None
    """The failed check, if that is why."""


class Close(Call[Done]):
    """Remove the processes, the sandbox and the clone."""
