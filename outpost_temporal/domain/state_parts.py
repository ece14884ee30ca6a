"""The parts of a dispatch's workflow state. Each keeps one concern, with the rules that change it."""

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from outpost_temporal.domain.admission import Admission
from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.calls import (
    Address,
    Answered,
    ConversationPosition,
    Coordinate,
    Opened,
    RunTurn,
    Saved,
)
from outpost_temporal.domain.frames import Frame
from outpost_temporal.domain.plan import Previous
from outpost_temporal.domain.policy import Audit
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.result import Check, Failure, Phase
from outpost_temporal.domain.text import cut
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value

MAX_AUDIT = 100
"""How many decisions the state keeps. The journal has them all."""
_MAX_NEW_PHASES = 20


class Part(BaseModel):
    """A group of fields of the state. In history the groups are merged into one flat object.

    An alias is the key under which a field is recorded there, so it must never change.
    """

    model_config = ConfigDict(validate_by_name=True)


class Work(Part):
    """What has become of the workspace. Each field is set once that stage is done."""

    opened: Opened | None = None
    saved: Saved | None = None
    check: Check | None = None
    """Always of the commit in `saved`."""
    reopened: bool = added(False)
    """Whether the agent may have worked since `saved`."""

    @property
    def is_saved(self) -> bool:
        return self.saved is not None and not self.reopened


class Rounds(Part):
    """How often the agent has been sent back to work after an answer, and why."""

    reopenings: int = added(0)
    failed_checks: int = added(0)
    """Those that went back to the agent. `check_rounds` limits them."""
    told_to_finish: bool = added(False)
    """Whether this round began because a merge or a rebase was unfinished. The agent is not told twice in a row."""


class Relocation(Part):
    """Progress in moving to another host."""

    needs_host: bool = Field(default=False, alias="unsettled")
    agent_must_be_told: bool = Field(default=False, alias="moved")
    reset: str | None = added(None)
    """Names the latest reset, if the workflow was reset to before it had a workspace."""
    forfeited: dict[str, int | float] = added({})
    """The slice of the budget that a lost host held. Nobody knows how much of it was spent."""
    lost_sandbox: str | None = added(None)
    """How a remote sandbox was lost, until the same host has made another."""


class Gates(Part):
    """Progress through the policies that may hold a dispatch back, and what coordinators hold for it."""

    admission: Admission | None = None
    claims: list[Coordinate] = Field(default_factory=list)
    woken: bool = False
    """Whether a coordinator has signalled that it is worth asking again."""

    def add_claim(self, call: Coordinate) -> None:
        known = [(each.kind, each.name, each.claim.holder) for each in self.claims]
        if (call.kind, call.name, call.claim.holder) not in known:
            self.claims.append(call)


class Outage(Value):
    """Why an agent cannot go on. `reset_at` is the workflow's time at which it could, if there is one."""

    failure: Failure
    reset_at: float | None


class Succession(Part):
    """Progress in finding the agent that takes over, and what that one will have to be told."""

    outage: Outage | None = added(None)
    offer: Admission | None = added(None)
    """That of the first of the plan's `fallbacks`, while it is under way."""
    offers: int = added(0)
    unanswered: tuple[str, ...] = added(())
    """The prompts since the agent's last answer, read or not. They are noted only while there is a fallback."""

    @property
    def subject(self) -> str:
        """The latest offer's name in the audit log, and the id of its approval."""
        return f"fallback-{self.offers}"


class AuditLog(Part):
    """The latest decisions of policies and people, and how many of them are in the journal."""

    entries: list[Audit] = Field(default_factory=list, alias="audit")
    total: int = Field(default=0, alias="audited")
    journaled: int = Field(default=0, alias="audit_recorded")
    answers: tuple[Answered, ...] = added(())
    """Those of the entries that are not journaled yet, whole."""

    @property
    def not_journaled(self) -> list[Audit]:
        missing = self.total - self.journaled
        return self.entries[max(0, len(self.entries) - missing) :]

    def add(self, entry: Audit) -> None:
        entry = entry.model_copy(update={"reason": entry.reason and cut(entry.reason, 500)})
        self.entries = [*self.entries[1 - MAX_AUDIT :], entry]
        self.total += 1


class Pause(Value):
    """A wait for more money. It has the same `key` for as long as the budget is the same."""

    key: str
    reason: str


class Published(Part):
    """What was last reported to Temporal's visibility and metrics, and to the webhook, so that only changes are."""

    phase: Phase | None = Field(default=None, alias="published_phase")
    usage: Usage = Field(default=Usage(), alias="metered")
    check_verdict: str | None = added(None)
    pause: Pause | None = added(None)
    """Kept only for the webhook. Unlike the phase, it lasts across continue-as-new."""
    told: tuple[str, ...] = added(())
    """The keys of the present needs of which the webhook has been told."""
    notices: int = added(0)
    """How many needs it has been told of."""
    announced: Phase | None = added(None)
    """The latest of the phases for the journal."""
    new_phases: tuple[str, ...] = added(())
    """Those that are not known to be in it."""
    journaled_phases: int = added(0)

    def announce(self, phase: Phase) -> None:
        if phase != self.announced:
            self.announced, self.new_phases = phase, (*self.new_phases, phase)
            self._forget_phases(len(self.new_phases) - _MAX_NEW_PHASES)

    def with_phases(self, address: Address) -> Address:
        if not self.new_phases:
            return address
        return address.model_copy(update={"phases": self.new_phases, "first_phase": self.journaled_phases})

    def note_journaled(self, address: Address) -> None:
        """Take in that an activity with this address has succeeded."""
        self._forget_phases(address.first_phase + len(address.phases) - self.journaled_phases)

    def _forget_phases(self, count: int) -> None:
        if count > 0:
            self.new_phases, self.journaled_phases = self.new_phases[count:], self.journaled_phases + count


class Counters(Part):
    key: int = 0
    """The key of the latest effect that costs money."""
    passes: int = 1
    repairs: int = 0
    turn: int = 0
    step: int = 0
    active_s: float = 0
    """How long the turn has worked, which leaves out its waits."""
    quota_waited_s: float = 0
    lost_processes: int = Field(default=0, alias="losses")
    """How many turns in a row have lost their process."""

    def next_key(self) -> int:
        self.key += 1
        return self.key


class RunningTurn(BaseModel):
    """A CLI's turn in progress, and what has been sent to it."""

    model_config = ConfigDict(validate_by_name=True)

    call: RunTurn
    messages_sent: int = Field(default=0, alias="letters")
    last_steer_sent: int = Field(default=-1, alias="told")
    allowance: Allowance
    action: str = ""
    earlier_actions: tuple[str, ...] = added(())


class Turn(Part):
    """The turn in progress: the built-in loop's stack, and a CLI's process. The loop may have both."""

    frames: list[Frame] = Field(default_factory=list)
    cli: RunningTurn | None = Field(default=None, alias="running")
    cli_asks: tuple[Approval, ...] = added(())
    """What the CLI waits for a person to decide. If its process has been stopped, the next turn gets the decisions."""
    decisions_sent: tuple[str, ...] = added(())
    """The ids of those of `cli_asks` whose decision is audited, and on its way."""


class Conversation(Part):
    """Where the agent's conversation stands. Its content is in the store, and these are names there."""

    id: str | None = Field(default=None, alias="conversation")
    transcript: str | None = None
    """The conversation's last segment."""
    forking: bool = False
    """Whether the next prompt starts a new conversation from `transcript`."""
    prompts: list[str] = Field(default_factory=list)
    """What the agent has yet to be told."""

    @property
    def position(self) -> ConversationPosition:
        return ConversationPosition(conversation=self.id, transcript=self.transcript, prompts=self.prompts)

    def advance(self, transcript: str, id: str | None = None) -> None:
        """Note that the agent has read its prompts.

        A CLI gives its own `id`. The built-in loop's conversation is named after its first segment.
        """
        kept = None if self.forking else self.id
        self.id, self.transcript = id or kept or transcript, transcript
        self.forking, self.prompts = False, []

    def continue_from(self, previous: Previous, *, fork: bool) -> None:
        self.transcript, self.prompts = previous.transcript, list(previous.prompts)
        # A fork that failed before its first reply has its parent's transcript, and no conversation yet.
        self.forking = previous.transcript is not None and (fork or not previous.conversation)
        self.id = None if self.forking else previous.conversation

    def restart(self, brief: str) -> None:
        self.id, self.transcript, self.prompts = None, None, [brief]


class Answer(Part):
    """The agent's latest answer, and the typed value and the marker that were found in it."""

    text: str = ""
    value: JsonValue = None
    marker: str | None = None
