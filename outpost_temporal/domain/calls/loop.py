"""The activities of the built-in loop."""

from typing import Literal

from pydantic import ConfigDict, Field

from outpost_temporal.domain.approvals import Approval, Decision
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.calls.base import Call, Ref, Spent
from outpost_temporal.domain.calls.cli_agent import (
    CliCall,
)
from outpost_temporal.domain.plan import LoopPlan
from outpost_temporal.domain.plan_steps import PlanStep
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.values import Value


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
    warnings: tuple[str, ...] = added(())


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


class Returned(Value):
    """How a subagent or a CLI call ended: at the segment that has its answer, with a text, or in a failure."""

    answer: Ref | None = None
    text: str = ""
    failure: Failure | None = None
    unmetered: bool = added(False)
    """Whether a CLI has worked and reported no usage at all."""


class Ran(Value):
    """The result of a tool call, or what the workflow must do before there can be one.

    With `asks`, `delegates` or `cli_call` set, the workflow sees to that and then runs the call again.
    """

    model_config = ConfigDict(validate_by_name=True)

    preview: str = ""
    stored: Ref | None = None
    is_error: bool = False
    elapsed_s: float = 0
    failure: Failure | None = None
    asks: Approval | None = None
    delegates: Delegation | None = None
    cli_call: CliCall | None = Field(default=None, alias="errand")
    plan: tuple[PlanStep, ...] | None = added(None)
    """The agent's new plan, if the call has set one."""
    prompt: Ref | None = added(None)
    """What to tell the model after the result."""


class RunTool(Call[Ran]):
    agent: list[str] = Field(default_factory=list)
    session: int
    reply: Ref
    index: int
    decision: Decision | None = None
    returned: Returned | None = None
    time_left_s: float
