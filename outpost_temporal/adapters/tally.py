"""What a turn's events add up to. It is pure, so reading the output again rebuilds it."""

from collections import Counter, deque
from collections.abc import Callable
from datetime import datetime

from outpost_temporal.domain import events
from outpost_temporal.domain.usage import Tokens, Usage

_MAX_TEXT = 16 * 2**20


class _Tail:
    """The end of a text that arrives in pieces."""

    def __init__(self) -> None:
        self._pieces: deque[str] = deque()
        self._size = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._size += len(text) + 64  # What a string costs beyond its characters.
        while self._size > _MAX_TEXT and len(self._pieces) > 1:
            self._size -= len(self._pieces.popleft()) + 64

    def __str__(self) -> str:
        return "".join(self._pieces)


class Tally:
    def __init__(
        self, price: Callable[[str | None, Tokens], Usage], baseline: Tokens | None, *, fork: bool
    ) -> None:
        """`baseline` is what the conversation had spent before this turn, or None if that is unknown."""
        self.conversation: str | None = None
        self.failure: str | None = None
        self.over_budget = False
        self.provider_down = False
        self.finished = False
        """Whether it has answered, and not gone back to work since, as a background job can make it."""
        self.answered = False
        """Whether it has said something since it was last spoken to, and since its last tool call."""
        self.quota: str | None = None
        self.reset_at: datetime | None = None
        self.active = False
        """Whether the model has said or done anything."""
        self.in_tool = False
        """Whether the latest thing that it did was to call a tool, so that another request will follow."""
        self.requests = 0
        """How many reports of usage began a new request."""
        self.totals = baseline
        self.totalled = False
        self._counted = Usage()
        self._provisional: dict[str | None, tuple[str | None, Tokens]] = {}
        self._cut: set[str | None] = set()
        """The models that have had a stream cut, and no `Spend` since. None stands for an unknown one."""
        self._measured_output: Counter[str | None] = Counter()
        self._subagent_totals: dict[str, Tokens] = {}
        self._price = price
        self._baseline = baseline
        self._fork = fork
        self._answer: str | None = None
        self._text = _Tail()
        self._deltas = _Tail()

    @property
    def text(self) -> str | None:
        return self._answer if self._answer is not None else str(self._text) or str(self._deltas) or None

    @property
    def usage(self) -> Usage:
        """Incomplete while it rests on provisional counts."""
        by_model: dict[str | None, Tokens] = {}
        for model, tokens in self._provisional.values():
            by_model[model] = by_model.get(model, Tokens()).plus(tokens)
        provisional = [self._price(model, tokens) for model, tokens in by_model.items()]
        return sum(provisional, self._counted + Usage(complete=not provisional))

    def take(self, event: events.Event) -> events.Event | None:
        """Returns the event as observers should see it, if they should."""
        match event:
            case events.TextDelta() if not event.subagent:
                self.active, self.in_tool, self.finished = True, False, False
                self.answered |= bool(event.text.strip())
                self._deltas.add(event.text)
            case events.Spend(cumulative=True, subagent=str(subagent)):
                return self._subagent_total(subagent, event)
            case events.Spend():
                return self._spend(event)
            case events.MessageUsage():
                self._note(event)
                return None
            case events.Tool():
                self.active = self.in_tool = True
                self.finished = self.finished and bool(event.subagent)
                self.answered &= bool(event.subagent)
            case _ if event.subagent:
                pass
            case events.Text():
                self.active, self.in_tool, self.finished = True, False, False
                self.answered |= bool(event.text.strip())
                self._text.add(event.text)
            case events.Answer():
                self._answer, self.answered = event.text, bool(event.text.strip())
            case events.Conversation():
                if event.id == self.conversation:
                    return None
                self.conversation = event.id
            case events.Failed():
                self.failure = self.failure or event.message
                self.over_budget |= event.over_budget
                self.provider_down |= event.provider_down
            case events.Quota():
                self.quota, self.reset_at = event.message, event.reset_at or self.reset_at
            case events.Finished():
                self.finished, self.in_tool = True, False
        return event

    def recount(self, totals: Tokens) -> Usage:
        """The whole turn's usage, from a total that overrules the events."""
        return self._gain(self._baseline, totals, None, first=True)

    def _reach(self, totals: Tokens, model: str | None) -> Usage:
        """Move the conversation's running total, and return what that adds."""
        gain = self._gain(self.totals, totals, model, first=not self.totalled)
        self.totals, self.totalled = totals, True
        return gain

    def _gain(self, before: Tokens | None, totals: Tokens, model: str | None, *, first: bool) -> Usage:
        if before is None:
            return Usage(complete=False)
        if first and self._fork and totals.total < before.total:
            before = Tokens()  # This CLI's forks do not inherit their parent's count.
        return self._price(model, totals.since(before))

    def _spend(self, event: events.Spend) -> events.Event | None:
        usage = self._reach(event.tokens, event.model) if event.cumulative else self._without_guesses(event)
        self._counted += usage
        self._provisional.clear()
        if not usage.total:
            return None
        self.requests += 1
        ((model, tokens),) = usage.by_model.items()
        return events.Spend(tokens=tokens, model=model)

    def _subagent_total(self, subagent: str, event: events.Spend) -> events.Event | None:
        """A subagent has a running total of its own. What that gains is the turn's, but not the conversation's."""
        gain = event.tokens.since(self._subagent_totals.get(subagent, Tokens()))
        self._subagent_totals[subagent] = event.tokens
        spent = self._spend(events.Spend(tokens=gain, model=event.model))
        return spent and spent.model_copy(update={"subagent": subagent})

    def _without_guesses(self, event: events.Spend) -> Usage:
        """After a cut stream, only the output that the API itself reported is sure to be a lower bound."""
        tokens, complete = event.tokens, not self._cut
        measured = self._measured_output.pop(event.model, 0)
        if event.model in self._cut:
            self._cut.remove(event.model)
            tokens = tokens.model_copy(update={"output": min(tokens.output, measured)})
        return self._price(event.model, tokens) + Usage(complete=complete)

    def _note(self, event: events.MessageUsage) -> None:
        model, known = self._provisional.get(event.message_id, (event.model, Tokens()))
        self._measured_output[model] += event.tokens.since(known).output
        if event.cut:
            self._cut.add(model)
            return
        if event.message_id not in self._provisional:
            self.requests += 1
        self._provisional[event.message_id] = (model, known.at_least(event.tokens))
