"""The stack of the built-in loop: one frame for the agent, and one for each subagent that is running."""

from itertools import takewhile

from pydantic import BaseModel, ConfigDict, Field

from outpost_temporal.domain.approvals import Approval, Decision
from outpost_temporal.domain.calls import CliCall, Crowding, Delegation, Replied, Returned
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import LoopPlan
from outpost_temporal.domain.usage import Usage


class OpenCall(BaseModel):
    """A tool call that has no result yet."""

    model_config = ConfigDict(validate_by_name=True)

    index: int
    summary: str
    read_only: bool
    approval: Approval | None = None
    decision: Decision | None = None
    cli_call: CliCall | None = Field(default=None, alias="errand")
    returned: Returned | None = None


class Frame(BaseModel):
    """The loop of the agent, or of one subagent."""

    plan: LoopPlan
    agent: list[str] = Field(default_factory=list)
    """The names of the subagents from the dispatch's agent down to this one."""
    session: int = 0
    transcript: str | None = None
    prompts: list[str] = Field(default_factory=list)
    """What the model has yet to be told, by name in the store."""
    calls: list[OpenCall] = Field(default_factory=list)
    crowded: Crowding | None = None
    answered: bool = False
    steps: int = 0
    tool_calls: int = 0
    usage: Usage = Usage()
    """Its subagents' too."""

    @property
    def has_steps_left(self) -> bool:
        return self.steps < self.plan.limits.max_steps

    def titled(self, summary: str) -> str:
        return f"[{'/'.join(self.agent)}] {summary}" if self.agent else summary

    def take(self, reply: Replied) -> None:
        self.crowded, self.answered = reply.crowded, False
        if reply.transcript:
            self.transcript, self.prompts = reply.transcript, reply.prompts
            self.calls = [OpenCall(index=index, **dict(call)) for index, call in enumerate(reply.calls)]
            self.answered = not (reply.calls or reply.prompts)
            self.steps += 1
            self.tool_calls += len(reply.calls)

    def batch(self) -> list[OpenCall]:
        """The calls that may run together now: neighbours that only read, or else one."""
        return (
            list(takewhile(lambda call: call.read_only, self.calls[: min(self.plan.concurrency, 16)]))
            or self.calls[:1]
        )

    def child(self, delegation: Delegation) -> "Frame":
        return Frame(plan=delegation.plan, agent=[*self.agent, delegation.name], prompts=[delegation.prompt])

    def check_steps(self) -> None:
        if not self.has_steps_left:
            raise _limit("max_steps", f"{self.steps} steps gave no answer")

    def limit_passed(self) -> OutpostError | None:
        limits = self.plan.limits
        if limits.usage and (exceeded := limits.usage.exceeded(self.usage)):
            return _limit("usage", exceeded)
        if limits.max_tool_calls is not None and self.tool_calls > limits.max_tool_calls:
            return _limit("max_tool_calls", f"the model asked for {self.tool_calls} tool calls")
        return None


def _limit(name: str, cause: str) -> OutpostError:
    return OutpostError(
        "limit", f"The turn hit limits.{name}: {cause}. Raise the limit, or narrow the brief."
    )
