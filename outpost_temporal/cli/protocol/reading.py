"""What a rehearsal's model says, and whether an adapter finds all of it in a CLI's output."""

from collections.abc import Sequence

from outpost_temporal.adapters.contract import Adapter, Heard, Turn, decode
from outpost_temporal.adapters.tally import Tally
from outpost_temporal.cli.protocol.tested import WORD, Rehearsal
from outpost_temporal.domain import events
from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.testing.script import Reply, Seen

_ANSWER = "Rehearsed."
_USAGE = Tokens(input=100, cached=40, output=10)
_SPENT = _USAGE.plus(_USAGE)
"""One request gets the tool call, and one the answer."""


def scripted_reply(rehearsal: Rehearsal, seen: Seen) -> Reply:
    if not seen.tools:  # A side request, as for a title. Not every CLI reports those.
        return Reply(_ANSWER, usage=Tokens())
    return Reply(_ANSWER, usage=_USAGE) if seen.results else Reply(calls=[rehearsal.call], usage=_USAGE)


class Reading:
    """A rehearsal's output, recorded or live, read by the adapter as in a dispatch."""

    def __init__(self, adapter: Adapter, turn: Turn) -> None:
        self.lines: list[str] = []
        self.unknown: list[str] = []
        """The lines of JSON that the adapter has no use for, and does not expect."""
        self._adapter = adapter
        self._session = adapter.live_input(turn) if turn.live else None
        self._tally = Tally(lambda model, tokens: Usage.of(model or "", tokens), Tokens(), fork=False)
        self._events: list[events.Event] = []
        self._confirmed = False
        self._fault: str | None = None

    @property
    def is_over(self) -> bool:
        """Whether there is nothing more to wait for. A CLI whose stdin is closed exits by itself."""
        return bool(self._fault or self._tally.failure or (self._session and self._tally.finished))

    def take(self, text: str) -> Sequence[str]:
        """Read one line, and return what to write to the CLI in answer."""
        self.lines.append(text)
        try:
            heard = self._session.read(text) if self._session else Heard()
            found = [*heard.events, *self._adapter.events(text)]
            is_known = found or heard != Heard() or self._adapter.is_routine(text)
        except Exception as error:
            self._fault = self._fault or f"the adapter raised {error!r} at line {len(self.lines)}"
            return ()
        self._confirmed |= heard.consumed > 0
        self._events += found
        for event in found:
            self._tally.take(event)
        if decode(text) and not is_known:
            self.unknown.append(text)
        return heard.replies

    def problem(self) -> str | None:
        """What a dispatch would get wrong, given this output."""
        if self._fault:
            return self._fault
        if self._tally.failure:
            return f"the turn failed with {line(self._tally.failure, 300)!r}"
        if not self.lines:
            return "it printed nothing"
        if missing := self._missing():
            return f"the adapter did not find {', '.join(missing)}"
        return None

    def _missing(self) -> list[str]:
        tally, usage = self._tally, self._tally.usage
        results = [event.preview for event in self._events if isinstance(event, events.ToolResult)]
        counts = (usage.input, usage.cached, usage.output)
        found = {
            "the conversation's id": tally.conversation or not self._adapter.resumable,
            "the prompt's confirmation": self._confirmed or not self._session,
            "the tool call": any(isinstance(event, events.Tool) for event in self._events),
            "the tool's output": any(WORD in result for result in results),
            "the answer": (tally.text or "").strip() == _ANSWER,
            f"the right usage (it read {usage}, of {Usage.of('', _SPENT)})": (
                usage.complete and counts == (_SPENT.input, _SPENT.cached, _SPENT.output)
            ),
            "the turn's end": tally.finished or not self._adapter.requires_finished,
        }
        return [what for what, is_found in found.items() if not is_found]
