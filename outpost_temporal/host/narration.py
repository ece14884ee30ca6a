"""Getting events into the journal while they happen."""

import asyncio
from collections.abc import Sequence

from pydantic import JsonValue
from pydantic_core import to_json

from outpost_temporal.domain import events
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.text import cut
from outpost_temporal.host.hosted import Hosted

_MAX_TEXT = 16_000
_BATCH_S = 0.05


def shown(text: str, whole: str | None = None) -> str:
    """Text at the size of an event."""
    return cut(text, _MAX_TEXT, whole)


def shown_input(value: JsonValue) -> JsonValue:
    """A tool's input at the size of an event."""
    if len(to_json(value)) <= 2000:
        return value
    if isinstance(value, dict) and len(value) <= 10:
        return {
            key[:100]: item if isinstance(item, int) else cut(str(item), 1000) for key, item in value.items()
        }
    return cut(to_json(value).decode(), 2000)


async def tell_of_steers(dispatch: Hosted, steers: Sequence[Steer]) -> None:
    for steer in steers:
        await dispatch.journal.append(
            f"steer-{steer.number}", [events.Steered(text=shown(dispatch.mask(steer.text)))]
        )


class _Batches:
    """The events of one source, numbered in the order in which they are added."""

    def __init__(self, dispatch: Hosted, source: str, subagent: str | None) -> None:
        self._dispatch = dispatch
        self._source = source
        self._subagent = subagent
        self._told = 0
        self._events: list[events.Event] = []
        self._held = ""
        """The end of the streamed text, which may begin a secret."""

    async def flush(self) -> None:
        batch, self._events = self._events, []
        first, self._told = self._told, self._told + len(batch)
        await self._dispatch.journal.append(self._source, batch, first)


class Narrator(_Batches):
    """Journals one attempt at a model request, behind its back."""

    def __init__(self, dispatch: Hosted, source: str, subagent: str | None) -> None:
        super().__init__(dispatch, source, subagent)
        self._news = asyncio.Event()

    async def __aenter__(self) -> None:
        self._pump = asyncio.create_task(self._run())

    async def __aexit__(self, *_: object) -> None:
        self._pump.cancel()
        await self.flush()

    def tell(self, event: events.Event) -> None:
        self._events.append(event.model_copy(update={"subagent": self._subagent}))
        self._news.set()

    def stream(self, text: str) -> None:
        if text:
            self._held += text
            self._news.set()

    async def _run(self) -> None:
        while True:
            await self._news.wait()
            await asyncio.sleep(_BATCH_S)
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        self._news.clear()
        safe, self._held = self._dispatch.mask.split(self._held)
        pieces = (safe[at : at + _MAX_TEXT] for at in range(0, len(safe), _MAX_TEXT))
        self._events += [events.TextDelta(text=piece, subagent=self._subagent) for piece in pieces]
        await super().flush()


class Retelling(_Batches):
    """Journals a CLI's events, masked and at their size. The same events always get the same numbers."""

    def add(self, event: events.Event) -> None:
        mask = self._dispatch.mask
        if self._subagent:
            event = event.model_copy(
                update={"subagent": "/".join(filter(None, [self._subagent, event.subagent]))}
            )
        if isinstance(event, events.TextDelta):
            safe, self._held = mask.split(self._held + event.text)
            self._events += [
                event if safe == event.text == shown(safe) else event.model_copy(update={"text": shown(safe)})
            ]
            return
        if isinstance(event, events.Text):
            self._held = ""
        texts = {name: shown(mask(value)) for name, value in event if isinstance(value, str)}
        if isinstance(event, events.Tool):
            event = event.model_copy(update={"input": shown_input(mask.data(event.input))})
        elif isinstance(event, events.FileChange):
            event = event.model_copy(update={"paths": [cut(mask(path), 500) for path in event.paths[:100]]})
        self._events.append(event.model_copy(update=texts))
