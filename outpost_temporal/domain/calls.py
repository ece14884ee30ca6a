"""The activities of a dispatch, as data: each class is an input, and names its output."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field, JsonValue

from outpost_temporal.domain.admission import Admission
from outpost_temporal.domain.approvals import Approval, Decision
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.events import Event
from outpost_temporal.domain.leases import Claim, Holder, Kind, Verdict
from outpost_temporal.domain.plan import LoopPlan, Plan
from outpost_temporal.domain.policy import Audit
from outpost_temporal.domain.request import Options, Request
from outpost_temporal.domain.result import Check, Commit, Failure
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.text import digest, slug
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value

Output = TypeVar("Output", bound=Value)

Ref = Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9][a-z0-9.-]*$")]
"""A name in the store: a dispatch's name, then a record of its."""

GO_ON = "outpost/go-on"
"""In place of a stored prompt: tell the agent that it was interrupted."""
MOVED = "outpost/moved"
"""Likewise, that its host was lost."""


class Call(Value, Generic[Output]):
    @classmethod
    def activity(cls) -> str:
        return f"Outpost{cls.__name__}"

    @classmethod
    def returns(cls) -> type[Output]:
        parent: Any = cls.__base__
        output: type[Output] = parent.__pydantic_generic_metadata__["args"][0]
        return output


class Address(Value):
    """Which dispatch a host's activity is for. The epoch grows each time the dispatch changes host."""

    name: str = Field(pattern=r"^[a-z0-9-]+$")
    epoch: int = Field(default=0, ge=0)

    @property
    def site(self) -> str:
        """The name of what one host holds of it."""
        return f"{self.name}-{self.epoch}" if self.epoch else self.name

    @classmethod
    def of(cls, dispatch_id: str, run_id: str) -> "Address":
        """Ids get reused and run ids are unique everywhere, so the first run's id tells dispatches apart."""
        return cls(name=f"{slug(dispatch_id, 24)}-{digest(dispatch_id, run_id)}")


class Done(Value):
    pass


class MakePlan(Call[Plan]):
    dispatch_id: str
    options: Options


class Opinion(Value):
    by: str
    refusal: str | None


class Evaluated(Value):
    opinions: list[Opinion]


class Evaluate(Call[Evaluated]):
    request: Request


class Coordinate(Call[Verdict]):
    kind: Kind
    name: str
    claim: Claim


class Ended(Value):
    holders: list[Holder]


class FindEnded(Call[Ended]):
    holders: list[Holder]


class Sweep(Call[Done]):
    dispatch_id: str


class Note(Call[Done]):
    """Journal decisions, numbered from `first`."""

    dispatch_id: str
    audit: list[Audit]
    first: int
    last: bool = False


class Located(Value):
    host: str | None = None


class Locate(Call[Located]):
    """The one host that can go on with an ended dispatch, if only one can."""

    dispatch_id: str


class Placed(Value):
    host: str


class Place(Call[Placed]):
    """Completes on a worker whose host has room. The others have Temporal try it again."""

    agent: str
    reserve: bool


class Ping(Call[Done]):
    """Completes when the host polls."""


class Opened(Value):
    full: bool = False
    """The host has no room, and did nothing."""
    base: str = ""
    brief: str = ""
    warnings: list[str] = Field(default_factory=list)


class Standing(Value):
    """Where a conversation stands."""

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
    position: Standing | None = None


class Spent(Value):
    """What an effect that costs money did, over all its attempts."""

    usage: Usage = Usage()
    delivered: list[int] = Field(default_factory=list)
    transcript: str | None = None
    """The conversation's new end. It is unset when the agent heard nothing."""
    elapsed_s: float = 0
    failure: Failure | None = None
    reset_in_s: float | None = None
    """With a `quota` failure: how long until the quota returns, if the vendor said."""


class Requested(Value):
    """A tool call that the model asked for. Its input stays in the store."""

    summary: str
    read_only: bool = False


Crowding = Literal["reported", "refused"]


class Replied(Spent):
    model: str | None = None
    text: str = ""
    """Only a preview, unless it is the answer of the dispatch's own agent."""
    calls: list[Requested] = Field(default_factory=list)
    prompts: list[Ref] = Field(default_factory=list)
    """What a hook sends the model back to work with."""
    crowded: Crowding | None = None
    """Why the conversation must be compacted before there can be a reply."""


class AskModel(Call[Replied]):
    key: int
    agent: list[str] = Field(default_factory=list)
    session: int
    """The key of this loop's first request."""
    step: int
    after: Ref | None = None
    prompts: list[Ref] = Field(default_factory=list)
    steers: list[Steer] = Field(default_factory=list)
    allowance: Allowance = Allowance()
    time_left_s: float


class Compact(Call[Replied]):
    key: int
    agent: list[str] = Field(default_factory=list)
    after: Ref | None
    refused: bool
    allowance: Allowance = Allowance()
    time_left_s: float


class Delegation(Value):
    name: str
    prompt: Ref
    plan: LoopPlan


class AsTool(Value):
    agent: list[str]
    name: str
    cwd: str


class Errand(Value):
    """A call of an agent CLI that is a tool."""

    tool: AsTool
    prompt: Ref
    probes: bool
    admission: Admission


class Returned(Value):
    """How a subagent or an errand ended: at the segment that has its answer, with a text, or in a failure."""

    answer: Ref | None = None
    text: str = ""
    failure: Failure | None = None


class Ran(Value):
    """With `asks`, `delegates` or `errand`, the call has no result yet."""

    preview: str = ""
    stored: Ref | None = None
    is_error: bool = False
    elapsed_s: float = 0
    failure: Failure | None = None
    asks: Approval | None = None
    delegates: Delegation | None = None
    errand: Errand | None = None


class RunTool(Call[Ran]):
    agent: list[str] = Field(default_factory=list)
    session: int
    reply: Ref
    index: int
    decision: Decision | None = None
    returned: Returned | None = None
    time_left_s: float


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


Interruption = Literal["steer", "budget", "lost"]


class TurnEnded(Spent):
    """`delivered` are the steers in the prompt, and `injected` those that followed it."""

    conversation: str | None = None
    text: str = ""
    injected: list[int] = Field(default_factory=list)
    interrupted: Interruption | None = None
    totalled: bool = False
    """Whether the CLI gave its conversation's totals, so that no probe is needed."""
    warnings: list[str] = Field(default_factory=list)


class RunTurn(Call[TurnEnded]):
    key: int
    transcript: Ref | None = None
    fork: bool = False
    tool: AsTool | None = None
    time_left_s: float | None = None
    prompts: list[Ref] = Field(default_factory=list)
    steers: list[Steer] = Field(default_factory=list)
    allowance: Allowance = Allowance()


class Tell(Call[Done]):
    """The turn's letter `number`, counted from 0."""

    key: int
    number: int
    steers: list[Steer]
    allowance: Allowance


class Progress(Value):
    """A signal from the host, on a turn that is running."""

    dispatch: str
    key: int
    usage: Usage
    injected: list[int]
    action: str = Field(max_length=500)


class ProbeUsage(Call[Spent]):
    turn: RunTurn
    when: Literal["before", "after"]

    @property
    def key(self) -> int:
        return self.turn.key


class Stop(Call[TurnEnded]):
    """End everything that the dispatch runs, for good, and report on the effect `key`."""

    key: int


class Saved(Value):
    branch: str | None = None
    head: str | None = None
    commits: list[Commit] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    failure: Failure | None = None


class Save(Call[Saved]):
    """Bring the work back to the repository."""


class RunCheck(Call[Check]):
    pass


class Close(Call[Done]):
    """Remove the processes, the sandbox and the clone."""


class Page(Value):
    events: list[Event]
    cursor: int


class ReadJournal(Call[Page]):
    """The events after a cursor, waiting up to `wait_s` for the first."""

    after: int = Field(ge=0)
    wait_s: float = Field(ge=0, le=30)
