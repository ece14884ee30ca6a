"""What a worker decided about a request. Workflow code reads this, and never the worker's config."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from outpost_temporal.domain.budget import Budget, Cap
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.policy import Policy
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.request import Branch
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import Count, Input, Positive, Seconds, Value

HEARTBEAT_TIMEOUT_S = 10.0
QUIET_HEARTBEAT_TIMEOUT_S = 150.0
RESCUE = "outpost-rescue"
"""The folder of the branches for work that could not go on its own branch."""
UNPUSHED = "outpost-unpushed"
"""The folder of a mirror's branches for work that could not be pushed."""

FallbackCause = Literal["quota", "provider"]
"""The error codes on which another agent may take over."""


class RecordedLimits(Input):
    """Those of the `Limits` that a plan records. 0.1.0 would refuse any other key here."""

    recorded_defaults: ClassVar[Mapping[str, object]] = {
        "max_steps": 100,
        "max_tool_calls": None,
        "max_depth": 3,
    }

    max_steps: Positive = 100
    max_tool_calls: Count | None = None
    max_depth: Annotated[Count, Field(le=8)] = 3
    """Of subagents. 0 allows none."""
    usage: Cap | None = None


class Limits(RecordedLimits):
    """Bounds on one turn of the built-in loop. The first one passed fails the turn with `limit`."""

    max_repeats: Annotated[Positive, Field(ge=2)] = 10
    """How often in a row the same call may fail in the same way."""

    def recorded(self) -> RecordedLimits:
        return RecordedLimits(
            **{name: getattr(self, name) for name in self.model_fields_set - {"max_repeats"}}
        )


class ToolExecution(Input):
    """How tool calls run. `concurrency` applies to neighbouring read-only calls."""

    concurrency: Positive = 4
    timeout_s: Seconds = 300
    on_error: Literal["return_to_model", "fail"] = "return_to_model"


class LoopPlan(Value):
    kind: Literal["loop"] = "loop"
    resumable: ClassVar[bool] = True
    cli: ClassVar[None] = None
    limits: RecordedLimits
    concurrency: int


class CliPlan(Value):
    kind: Literal["cli"] = "cli"
    injects: bool
    resumable: bool
    forkable: bool
    probes: bool
    cli: str | None = added(None)
    """The adapter's name. One CLI cannot resume another's conversation."""


class Entries(Value):
    """Keys of a worker's catalog. The embedded worker may have several for what users know by one name."""

    agent: str
    repository: str


class Previous(Value):
    """Where an ended dispatch left its branch and its conversation."""

    entries: Entries
    engine: str
    branch: str
    head: str
    landed: bool
    """Whether the branch was made."""
    conversation: str | None
    transcript: str | None
    prompts: list[str]
    """What the agent was never told."""
    dispatch: str | None = added(None)
    """Its folder in the store."""
    no_commits: bool = added(False)
    """Whether `head` is only where it started, and holds no work of its own or of a dispatch that it continued."""
    kept: str | None = added(None)
    """Where its clone is, if that holds work which is on no branch."""
    meant_for: str | None = added(None)
    """The branch that the work was meant for, if it is on another."""
    began_at: str | None = added(None)
    """With `meant_for`: the commit from which the work started."""
    tip: str | None = added(None)
    """With `meant_for`: where that branch was then, if it existed."""
    cli: str | None = added(None)
    """The name of the adapter whose conversation this is."""
    unscreened: tuple[str, ...] = added(())
    """As in its plan."""
    screened: bool = added(False)
    """Whether its work was found to hold no credential, though it may not have been pushed."""

    def is_resumable_by(self, engine: LoopPlan | CliPlan) -> bool:
        """Whether the conversation is in the format of this engine."""
        return self.engine == engine.kind and self.cli in (None, engine.cli)

    @property
    def named_branch(self) -> str:
        return self.meant_for or self.branch

    @property
    def has_work(self) -> bool:
        return self.landed and not self.no_commits

    @property
    def guards(self) -> tuple[str, ...]:
        """0.1.0 would start from the named branch, without the work that is elsewhere."""
        return ("earlier_work",) if self.meant_for or self.kept else ()


class Carried(Value):
    """How a continuation's first commit stands to the earlier work."""

    inherited: bool = False
    """Whether it holds earlier work that belongs on the continuation's branch."""
    tip: str | None = None
    """Where that branch was, if it existed and the continuation starts somewhere else."""
    warning: str | None = None
    note: str | None = None
    """What the agent has to be told."""

    def briefing(self, brief: str) -> str:
        return f"{brief}\n\n{self.note}" if self.note else brief


class Successor(Value):
    """An agent that may take a dispatch over, and its terms. Each field means what the `Plan`'s does."""

    agent: str
    entry: str
    engine: LoopPlan | CliPlan
    ceiling: Budget
    priced: bool
    policy: Policy
    evaluates: bool
    unmetered: bool
    fallback_on: tuple[FallbackCause, ...]
    warnings: tuple[str, ...]

    def limit(self, budget: Budget) -> Budget:
        """What becomes of the dispatch's budget once this agent works. Raises if it cannot be held to that."""
        return _countable(budget.tightened(self.ceiling), priced=self.priced)


class Plan(Value):
    """The output of the `MakePlan` activity."""

    agent: str
    repository: str
    entries: Entries
    branch: Branch
    host: str
    """The task queue of the host that will hold the workspace."""
    engine: LoopPlan | CliPlan
    previous: Previous | None
    budget: Budget
    ceiling: Budget
    priced: bool
    policy: Policy
    evaluates: bool
    searchable: bool
    checks: bool
    heartbeat_timeout_s: float
    host_timeout_s: float | None
    """None without a shared store, when a dispatch cannot move."""
    max_history_events: int | None
    check_rounds: int = added(0)
    guards: tuple[str, ...] = added(())
    """The features that a worker must have to touch this dispatch. See `domain.guards`."""
    warnings: tuple[str, ...] = added(())
    fallbacks: tuple[Successor, ...] = added(())
    """Those that are left, in order."""
    fallback_on: tuple[FallbackCause, ...] = added(())
    former_agents: tuple[str, ...] = added(())
    """Those that `agent` has taken over from, in this dispatch."""
    unscreened: tuple[str, ...] = added(())
    """The entries of other agents whose credentials may be in work that has not been pushed yet."""
    unmetered: bool = added(False)
    """Whether the guard `gateway` is there only for another of the dispatch's agents."""
    queues: bool = added(False)
    """Whether hosts have a `capacity`, so that it takes its place in the backlog before it gets one."""
    quiet_heartbeat_timeout_s: float | None = added(None)
    """In place of `heartbeat_timeout_s` for long work, since the host's next worker reclaims a dead one's."""
    announces_phases: bool = added(False)
    """Whether changes of phase go to the journal."""

    @property
    def agents(self) -> tuple[str, ...]:
        return (*self.former_agents, self.agent)

    @property
    def uses_gateway(self) -> bool:
        return "gateway" in self.guards and not self.unmetered

    @property
    def is_remote(self) -> bool:
        """Whether its sandbox shares no folder with its host, so that either can be lost without the other."""
        return "remote" in self.guards

    @property
    def notifies(self) -> bool:
        """Whether the worker that made the plan has a webhook."""
        return "notify" in self.guards

    def passed_on(self) -> "Plan":
        """The plan once the first of the `fallbacks` has taken over."""
        successor = self.fallbacks[0]
        own = ("agent", "engine", "priced", "policy", "evaluates", "unmetered", "fallback_on")
        return self.model_copy(
            update={
                **{name: getattr(successor, name) for name in own},
                "entries": Entries(agent=successor.entry, repository=self.entries.repository),
                "ceiling": self.ceiling.tightened(successor.ceiling),
                "fallbacks": self.fallbacks[1:],
                "former_agents": self.agents,
                "unscreened": (*self.unscreened, self.entries.agent),
            }
        )

    def announcement(self, failure: Failure) -> str:
        """The warning that `agent` has taken over, after this failure of the one before."""
        cause = f"which failed with `{failure.code}`: {line(failure.message, 500)}"
        return f"Agent {self.agent} took over from {self.former_agents[-1]}, {cause}"

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, data: Any) -> Any:
        return data.get("guarded", data) if isinstance(data, dict) else data


class GuardedPlan(Value):
    """How a plan with guards is returned to the workflow.

    0.1.0 would pass over `guards`. It cannot decode this, so it fails the workflow task and a newer worker takes it.
    """

    guarded: Plan


def grant(asked: Budget | None, ceiling: Budget, *, priced: bool) -> Budget:
    """The budget that a dispatch gets, or a `configuration` error."""
    return _countable((asked or Budget()).within(ceiling), priced=priced)


def _countable(budget: Budget, *, priced: bool) -> Budget:
    if (budget.usd or (budget.pool and budget.pool.usd)) and not priced:
        raise OutpostError(
            "configuration",
            "The budget is in usd, but the agent's model has no known price. "
            "Give the agent a `price`, or budget in tokens.",
        )
    return budget
