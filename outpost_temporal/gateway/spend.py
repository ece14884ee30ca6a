"""A turn's spend record. The gateway appends to it, and both the gateway and the worker add it up."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.domain.values import Value
from outpost_temporal.gateway.meter import Meter


class Entry(Value):
    """What a request costs if no later entry says otherwise. So a gateway that dies has already charged it."""

    request: str
    usage: Usage = Usage()
    final: bool = True
    over_budget: bool = False
    """Whether it was refused because the allowance was spent."""
    provider_down: bool = False
    """Whether the provider could not be reached, broke off, or answered that it cannot serve for now."""
    cut_off: bool | None = None
    """Whether a limit on tokens or a filter stopped the model. None for a side call."""
    reset_at: float | None = None
    """When to try again, if the provider named a time so far off that it counts as a spent quota."""


class SpendRecord(ABC):
    """The sums of a turn's entries. A subclass knows where those are kept."""

    def __init__(self) -> None:
        self.finished = Usage()
        """The sum of the requests that have ended."""
        self.requests = 0
        """How many those are."""
        self.over_budget = False
        """Whether a request has been refused for that reason."""
        self.provider_down = False
        """As in the entry of the last request to end."""
        self.cut_off = False
        """Likewise, side calls apart."""
        self.reset_at: float | None = None
        """The same."""
        self.was_ever_cut_off = False
        self._unfinished: dict[str, Usage] = {}

    @abstractmethod
    def append(self, entry: Entry) -> None: ...

    @abstractmethod
    async def flush(self) -> None:
        """Return once others can read all that was appended."""

    @abstractmethod
    async def catch_up(self) -> None:
        """Take in what others have appended since the last call."""

    @property
    def is_settled(self) -> bool:
        """Whether every request that was seen to begin has ended."""
        return not self._unfinished

    def total(self, in_flight: Collection[str] = ()) -> Usage:
        """All that is charged, but for the requests that are known to be still `in_flight`."""
        cut = (usage for request, usage in self._unfinished.items() if request not in in_flight)
        return sum(cut, self.finished)

    def _take_lines(self, lines: Iterable[bytes]) -> None:
        for line in filter(None, lines):
            with suppress(ValidationError):  # The request's earlier entry then stands.
                self._take(read_recorded(Entry, line))

    def _take(self, entry: Entry) -> None:
        if entry.over_budget:
            self.over_budget = True
        elif entry.final:
            self._unfinished.pop(entry.request, None)
            self.finished += entry.usage
            self.requests += 1
            self.provider_down = entry.provider_down
            if entry.cut_off is not None:
                self.cut_off, self.reset_at = entry.cut_off, entry.reset_at
                self.was_ever_cut_off |= entry.cut_off
        else:
            self._unfinished[entry.request] = entry.usage


class SpendFile(SpendRecord):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._offset = 0

    def append(self, entry: Entry) -> None:
        # The first newline ends any line that a full disk has cut short.
        with self._path.open("ab") as file:
            file.write(f"\n{entry.model_dump_json(exclude_defaults=True)}\n".encode())

    async def flush(self) -> None:
        pass

    async def catch_up(self) -> None:
        self.refresh()

    def total(self, in_flight: Collection[str] = ()) -> Usage:
        self.refresh()
        return super().total(in_flight)

    def refresh(self) -> None:
        with suppress(FileNotFoundError):
            if self._path.stat().st_size == self._offset:
                return
            with self._path.open("rb") as file:
                file.seek(self._offset)
                lines, end, _ = file.read().rpartition(b"\n")
            self._offset += len(lines) + len(end)
            self._take_lines(lines.split(b"\n"))


class Charge:
    """One request's entries in the spend record."""

    def __init__(self, record: SpendRecord, meter: Meter, *, free: bool, is_step: bool) -> None:
        self.id = uuid.uuid4().hex
        self.meter = meter
        self.provider_down = False
        self.reset_at: float | None = None
        self._record = record
        self._noted: Tokens | None = None
        self._settled = free
        self._is_step = is_step

    async def flush(self) -> None:
        await self._record.flush()

    def update(self) -> None:
        """Record any new count. It is called before a chunk is passed on, so no client is ahead of the record."""
        if self.meter.exact:
            self.settle(self.meter.usage())
        elif not self._settled and (self._noted is None or self._noted.input != self.meter.tokens.input):
            self._noted = self.meter.tokens
            self._record.append(Entry(request=self.id, usage=self.meter.usage(), final=False))

    def settle(self, usage: Usage) -> None:
        if not self._settled:
            self._settled = True
            cut_off = self.meter.is_cut_off if self._is_step else None
            with suppress(OSError):  # The earlier entry then stands.
                self._record.append(
                    Entry(
                        request=self.id,
                        usage=usage,
                        provider_down=self.provider_down,
                        cut_off=cut_off,
                        reset_at=self.reset_at,
                    )
                )
