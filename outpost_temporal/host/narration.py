"""Writing an agent's events to the journal as they happen, masked and cut to size."""

import asyncio
from collections.abc import Sequence

from pydantic import JsonValue
from pydantic_core import to_json

from outpost_temporal.domain import events
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.text import cut
from outpost_temporal.host.instructions import keep_steers
from outpost_temporal.host.records import Records

_MAX_TEXT = 16_000
_BATCH_S = 0.05


def text_for_event(text: str, whole: str | None = None) -> str:
    """Cut a text to the size that an event may have. `whole` names the full text in the store."""
    return cut(text, _MAX_TEXT, whole)


def input_for_event(value: JsonValue) -> JsonValue:
    """Cut a tool's input to the size that an event may have."""
    if len(to_json(value)) <= 2000:
        return value
    if isinstance(value, dict) and len(value) <= 10:
        return {
            key[:100]: item if isinstance(item, int) else cut(str(item), 1000) for key, item in value.items()
        }
    return cut(to_json(value).decode(), 2000)


async def journal_steers(records: Records, steers: Sequence[Steer]) -> None:
    await keep_steers(records, steers)
    for steer in steers:
        await records.journal.append(
            f"steer-{steer.number}", [events.Steered(text=text_for_event(records.mask(steer.text)))]
        )


class _Batches:
    """Collects the events of one source. They are numbered, so that the journal can drop a retry's repeats."""

    def __init__(self, records: Records, source: str, subagent: str | None) -> None:
        self._records = records
        self._source = source
        self._subagent = subagent
        self._count = 0
        self._events: list[events.Event] = []
        self._held = ""
        """The end of the streamed text, which may begin a secret."""

    async def flush(self) -> None:
        batch, self._events = self._events, []
        first, self._count = self._count, self._count + len(batch)
        await self._records.journal.append(self._source, batch, first)


class ReplyRecorder(_Batches):
    """Journals the streamed reply of one model request, from a background task so that it never slows the stream."""

    def __init__(self, records: Records, source: str, subagent: str | None) -> None:
        super().__init__(records, source, subagent)
        self._has_more = asyncio.Event()

    async def __aenter__(self) -> None:
        self._pump = asyncio.create_task(self._run())

    async def __aexit__(self, *_: object) -> None:
        self._pump.cancel()
        await self.flush()

    def add(self, event: events.Event) -> None:
        self._events.append(event.model_copy(update={"subagent": self._subagent}))
        self._has_more.set()

    def stream(self, text: str) -> None:
        if text:
            self._held += text
            self._has_more.set()

    async def _run(self) -> None:
        while True:
            await self._has_more.wait()
            await asyncio.sleep(_BATCH_S)
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        self._has_more.clear()
        safe, self._held = self._records.mask.split(self._held)
        pieces = (safe[at : at + _MAX_TEXT] for at in range(0, len(safe), _MAX_TEXT))
        self._events += [events.TextDelta(text=piece, subagent=self._subagent) for piece in pieces]
        await super().flush()


class CliRecorder(_Batches):
    """Journals a CLI's events. The same output always gives the same numbers, so reading it again adds nothing."""

    def add(self, event: events.Event) -> None:
        mask = self._records.mask
        if self._subagent:
            event = event.model_copy(
                update={"subagent": "/".join(filter(None, [self._subagent, event.subagent]))}
            )
        if isinstance(event, events.TextDelta):
            safe, self._held = mask.split(self._held + event.text)
            self._events += [
                event
                if safe == event.text == text_for_event(safe)
                else event.model_copy(update={"text": text_for_event(safe)})
            ]
            return
        if isinstance(event, events.Text):
            self._held = ""
        texts = {name: text_for_event(mask(value)) for name, value in event if isinstance(value, str)}
        if isinstance(event, events.Tool):
            event = event.model_copy(update={"input": input_for_event(mask.data(event.input))})
        elif isinstance(event, events.FileChange):
            event = event.model_copy(update={"paths": [cut(mask(path), 500) for path in event.paths[:100]]})
        self._events.append(event.model_copy(update=texts))
