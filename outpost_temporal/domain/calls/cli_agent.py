"""The activities of a CLI agent."""

from typing import Annotated, Literal

from pydantic import Field

from outpost_temporal.domain.admission import Admission
from outpost_temporal.domain.approvals import Approval, Decision
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.calls.base import Call, Done, Ref, Spent
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value


class AsTool(Value):
    agent: list[str]
    name: str
    cwd: str


class CliCall(Value):
    """A call of an agent CLI that is a tool."""

    tool: AsTool
    prompt: Ref
    probes: bool
    admission: Admission


class Settled(Value):
    """What a CLI asked before it was stopped, and what a person has decided since."""

    asked: Approval
    decision: Decision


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
    asks: tuple[Approval, ...] = added(())
    """What it was waiting for when it was stopped."""


class RunTurn(Call[TurnEnded]):
    key: int
    transcript: Ref | None = None
    fork: bool = False
    tool: AsTool | None = None
    time_left_s: float | None = None
    prompts: list[Ref] = Field(default_factory=list)
    steers: list[Steer] = Field(default_factory=list)
    allowance: Allowance = Allowance()
    settled: tuple[Settled, ...] = added(())


class Tell(Call[Done]):
    """Pass steers, decisions and a new allowance to the running turn `key`. Its messages are numbered from 0."""

    key: int
    number: int
    steers: list[Steer]
    allowance: Allowance
    decisions: dict[str, Decision] = added({})


RECENT_ACTIONS = 5
Action = Annotated[str, Field(max_length=500)]


class Progress(Value):
    """A signal from the host, on a turn that is running."""

    dispatch: str
    key: int
    usage: Usage
    injected: list[int]
    action: Action
    asks: tuple[Approval, ...] = added(())
    """All that it waits for a person to decide."""
    earlier_actions: Annotated[tuple[Action, ...], Field(max_length=RECENT_ACTIONS)] = added(())

    def is_urgent_after(self, reported: "Progress", allowance: Allowance) -> bool:
        """Whether it cannot wait: a person is needed, a steer has arrived, or half of the allowance has gone since."""
        if (self.key, self.asks, self.injected) != (reported.key, reported.asks, reported.injected):
            return True
        return self.usage != reported.usage and any(
            2 * self.usage.towards(name) >= reported.usage.towards(name) + bound
            for name, bound in allowance.bounds.items()
        )


class ProbeUsage(Call[Spent]):
    turn: RunTurn
    when: Literal["before", "after"]

    @property
    def key(self) -> int:
        return self.turn.key
