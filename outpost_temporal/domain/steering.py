"""Instructions sent to a running dispatch. Each arrives once and in order, or is reported undelivered."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field
from pydantic_core import to_json

from outpost_temporal.domain.recorded import OR_LATER
from outpost_temporal.domain.text import cut, digest
from outpost_temporal.domain.values import Input, Name, Value

Delivery = Literal["pending", "injected", "resumed", "undelivered"]

MAX_STEERS = 1000
MAX_PENDING_BYTES = 256 * 1024
_SHOWN_BYTES = 128 * 1024
_SHOWN, _SHOWN_WHEN_FULL = 2000, 40
"""How many characters of an instruction the log keeps."""


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; say what the agent should do")
    return text


class SteerSignal(Input):
    text: Annotated[str, AfterValidator(_check_text)]
    id: Name | None = None


class Steer(Value):
    """An instruction on its way. `number` is its place among all that the dispatch received."""

    number: int
    text: str


class Steering(Value):
    """What became of an instruction."""

    id: str
    text: str
    delivery: Annotated[Delivery, OR_LATER]


class Inbox(BaseModel):
    log: list[Steering] = Field(default_factory=list)
    pending: list[Steer] = Field(default_factory=list)
    seen: list[str] = Field(default_factory=list)

    def receive(self, signal: SteerSignal) -> str | None:
        """Queue an instruction, unless its id was seen. Returns a warning when there is no room."""
        if signal.id is not None and digest(signal.id) in self.seen:
            return None
        number = len(self.log)
        name = signal.id or f"steer-{number + 1}"
        if number >= MAX_STEERS:
            return f"Steer {name!r} was not delivered: a dispatch takes at most {MAX_STEERS:,}."
        if signal.id is not None:
            self.seen.append(digest(signal.id))
        roomy = sum(len(to_json(entry.text)) for entry in self.log) < _SHOWN_BYTES
        shown = cut(signal.text, _SHOWN if roomy else _SHOWN_WHEN_FULL)
        waiting = sum(len(steer.text.encode()) for steer in self.pending)
        if waiting + len(signal.text.encode()) > MAX_PENDING_BYTES:
            self.log.append(Steering(id=name, text=shown, delivery="undelivered"))
            return f"Steer {name!r} was not delivered: at most 256 KiB of steering can wait. Send less."
        self.log.append(Steering(id=name, text=shown, delivery="pending"))
        self.pending.append(Steer(number=number, text=signal.text))
        return None

    def has_taken(self, signal: SteerSignal) -> bool:
        """Whether this repeats an instruction, with its id and its text, that has arrived or still may."""
        if signal.id is None or digest(signal.id) not in self.seen:
            return False
        shown = [cut(signal.text, limit) for limit in (_SHOWN, _SHOWN_WHEN_FULL)]
        return any(
            entry.id == signal.id and entry.text in shown and entry.delivery != "undelivered"
            for entry in self.log
        )

    def refusal(self, signal: SteerSignal) -> str | None:
        """Why `receive` would not queue this instruction. This changes nothing."""
        if signal.id is not None and digest(signal.id) in self.seen:
            return f"Steer id {signal.id!r} was used for another text, or went undelivered. Give a new id."
        trial = Inbox(log=list(self.log), pending=list(self.pending))
        return trial.receive(signal)

    def settle(self, numbers: Collection[int], delivery: Delivery) -> None:
        """Record the fate of those of `numbers` that are still pending."""
        for steer in self.pending:
            if steer.number in numbers:
                self.log[steer.number] = self.log[steer.number].model_copy(update={"delivery": delivery})
        self.pending = [steer for steer in self.pending if steer.number not in numbers]

    def close(self) -> None:
        self.settle([steer.number for steer in self.pending], "undelivered")
