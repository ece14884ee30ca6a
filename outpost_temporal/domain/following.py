"""All that `OutpostPullRequest` knows, and its rules. The state crosses continue-as-new whole."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.calls.forge import Names, OpenedPull, Post, Prepared
from outpost_temporal.domain.description import describe, trouble
from outpost_temporal.domain.feedback import Feedback, facts_of
from outpost_temporal.domain.plan import RESCUE, UNPUSHED
from outpost_temporal.domain.pull_request import PullRequest
from outpost_temporal.domain.request import Branch, Continuation, Options, Request
from outpost_temporal.domain.result import Refusal, Result
from outpost_temporal.domain.steering import Inbox
from outpost_temporal.domain.text import code_span, cut
from outpost_temporal.domain.usage import Usage

_MAX_WARNINGS = 50
_MAX_REFUSALS = 20
_OF_THE_FIRST_DISPATCH = {"branch", "continuation", "passes", "until", "response"}


class Following(BaseModel):
    version: Literal[1] = 1
    writer: str
    """Stands for this workflow in what it writes on the forge."""
    dispatch_id: str
    options: Options = Options()
    pull_request: PullRequest = PullRequest()
    names: Names = Names()
    prepared: Prepared | None = None
    host: str | None = None
    """The one host that has the conversation. Temporal forgets that with the dispatch's history."""

    budget: Budget = Budget()
    budgets_set: int = 0
    usage: Usage = Usage()
    turns: int = 0
    rounds: int = 0
    starved: bool = False
    """Whether the last round failed on a budget, which may be a pool's, and none has been set since."""
    limit_told: str | None = None

    opened: OpenedPull | None = None
    branch: str | None = None
    answer: str = ""
    """The first dispatch's."""
    last: Result[Any] | None = None
    landed: Result[Any] | None = None
    """The latest result whose work is on the branch."""
    described: str = ""

    handled: list[str] = Field(default_factory=list)
    inbox: Inbox = Field(default_factory=Inbox)
    outbox: list[Post] = Field(default_factory=list)
    pause_s: float = 0
    warnings: list[str] = Field(default_factory=list)
    refusals: tuple[Refusal, ...] = ()

    @property
    def number(self) -> int:
        assert self.opened is not None
        return self.opened.number

    @property
    def unfinished(self) -> bool:
        """Whether the last dispatch ended in a way that another round mends by itself."""
        return bool(self.last and self.last.error and self.last.error.code in ("budget", "conflict"))

    @property
    def budget_left(self) -> Budget | None:
        """What the next or the running dispatch may spend. None once a limit is reached."""
        budget = self.budget
        left = {name: round(bound - self.usage.towards(name), 10) for name, bound in budget.bounds.items()}
        left = {name: amount if name == "usd" else int(amount) for name, amount in left.items()}
        left |= {"turns": budget.turns - self.turns} if budget.turns else {}
        if any(amount <= 0 for amount in left.values()):
            return None
        if budget.on_incomplete == "stop" and not self.usage.complete:
            return None
        return Budget(**dict(budget) | left)

    @property
    def limit(self) -> Literal["rounds", "budget"] | None:
        """What keeps the agent from going back to work."""
        if self.starved or self.budget_left is None:
            return "budget"
        return "rounds" if self.rounds >= self.pull_request.max_rounds else None

    def first_request(self, brief: str) -> Request:
        assert self.prepared is not None
        branch = self.options.branch
        if not (branch.base or self.options.continuation):
            branch = branch.model_copy(update={"base": self.prepared.base})
        return self._request(brief, self.options.model_fields_set, branch=branch)

    def next_request(self, brief: str) -> Request:
        """A round starts from the branch as people have left it, unless earlier work still has to get there."""
        assert self.last is not None and self.prepared is not None
        stranded = {"conflict": RESCUE, "workspace": UNPUSHED}.get(
            self.last.error.code if self.last.error else ""
        )
        has_stranded_work = stranded and (self.last.branch or "").startswith(f"{stranded}/")
        changes: dict[str, object] = {
            "branch": Branch(base=None if has_stranded_work else self.branch, on_conflict="merge"),
            "continuation": Continuation(dispatch=self.dispatch_id),
        }
        if self.last.turns and self.last.agent != self.prepared.agent:
            changes["agent"] = None  # A fallback has the conversation, and keeps it.
        if self.options.idempotency_key:
            changes["idempotency_key"] = f"{self.writer}-{self.rounds}"
        return self._request(brief, self.options.model_fields_set - _OF_THE_FIRST_DISPATCH, **changes)

    def _request(self, brief: str, kept: set[str], **changes: Any) -> Request:
        assert self.prepared is not None
        keys = {name: getattr(self.options, name) for name in sorted(kept)} | dict(self.prepared.entries)
        return Request(**keys | {"brief": brief, "budget": self.budget_left} | changes)

    def record(self, result: Result[Any]) -> None:
        """Take in the end of a dispatch: its spend, its work, and the steers that it read."""
        self.usage, self.turns = self.usage + result.usage, self.turns + result.turns
        self.starved = bool(result.error and result.error.code == "budget")
        for delivery in ("injected", "resumed"):
            read = {each.id for each in result.steering if each.delivery == delivery}
            numbers = [each.number for each in self.inbox.pending if self.steer_id(each.number) in read]
            self.inbox.settle(numbers, delivery)
        self.last = result.model_copy(update={"audit": [], "steering": [], "text": cut(result.text, 32_000)})
        if result.branch and not result.branch.startswith((f"{RESCUE}/", f"{UNPUSHED}/")):
            self.landed, self.branch = self.last, result.branch

    def steer_id(self, number: int) -> str:
        """The id under which a steer is passed on to a dispatch."""
        return f"pull-request-{number + 1}"

    def settle(self, feedback: Feedback, result: Result[Any]) -> None:
        """Report a round that `record` has taken in. If it is `unfinished`, the next has the same feedback."""
        if self.unfinished:
            return
        self.handled += feedback.keys
        self.inbox.settle(
            [each.number for each in feedback.steers], "resumed" if result.turns else "undelivered"
        )
        self.outbox += feedback.reports(self.number, self.rounds, result, self.branch or "")
        if result.error:
            self.warn(f"Round {self.rounds} failed. {result.error.message}")

    def tell_limit(self, limit: Literal["rounds", "budget"]) -> str | None:
        """Say on the pull request that a limit is reached, and return those words. None if that has been said."""
        subject = "rounds" if limit == "rounds" else f"budget-{self.budgets_set}"
        if subject == self.limit_told:
            return None
        if limit == "rounds":
            text = (
                f"The agent has used all its rounds ({self.rounds}), and acts on no more comments or checks."
            )
        else:
            text = "The agent's budget is spent. It acts on no more comments or checks until that is raised."
        why = self.cut_short() if self.unfinished else []
        self.limit_told = subject
        self.outbox.append(Post(number=self.number, subject=subject, text="\n\n".join([text, *why])))
        return text

    def cut_short(self) -> list[str]:
        """Why the last dispatch did not finish, and what it pushed all the same, which may be half an edit."""
        assert self.last is not None
        return [*trouble(self.last), *facts_of(self.last, self.branch or "")]

    def description(self) -> str:
        assert self.landed is not None
        paragraphs = [describe(self.landed, answer=self.answer, usage=self.usage)]
        if self.rounds:
            times = "once" if self.rounds == 1 else f"{self.rounds} times"
            paragraphs.append(f"The agent has gone back to work {times} since those words. See its comments.")
        if self.opened and self.opened.has_earlier_commits:
            paragraphs.append(
                "The branch also has earlier commits, which those words and that cost may not cover."
            )
        paragraphs.append(f"Dispatch {code_span(self.dispatch_id)}.")
        if issue := self.pull_request.issue:
            paragraphs.append(f"Closes #{issue}")
        return "\n\n".join(paragraphs)

    def refuse(self, signal: str, id: str | None, message: str) -> None:
        self.warn(message)
        number = self.refusals[-1].number + 1 if self.refusals else 1
        refusal = Refusal(number=number, signal=signal, id=id, message=cut(message, 1000))
        self.refusals = (*self.refusals[1 - _MAX_REFUSALS :], refusal)

    def warn(self, warning: str) -> None:
        """The latest warnings are kept, since a pull request may be open for long."""
        if (warning := cut(warning, 1000)) not in self.warnings:
            self.warnings = [*self.warnings[1 - _MAX_WARNINGS :], warning]
