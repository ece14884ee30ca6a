"""What a command and the pair say over the socket, one JSON line each: welcome, offer, answer.

The command then holds the connection open, which is how each knows that the other lives.
"""

import asyncio

from pydantic import Field

from outpost_temporal.cli.embedded.registration import Registration
from outpost_temporal.domain.recorded import Model
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.values import Value

MAX_LINE_BYTES = 2**24


class Welcome(Value):
    pid: int
    address: str
    ui: str
    wanted: list[str]
    """The variables that were lost with an earlier worker."""


class Offer(Value):
    registration: Registration
    environ: dict[str, str] = Field(repr=False)


class Answer(Value):
    failure: Failure | None = None
    lacking: list[str] = Field(default_factory=list)


async def send(writer: asyncio.StreamWriter, message: Value) -> None:
    writer.write(f"{message.model_dump_json()}\n".encode())
    await writer.drain()


async def receive(reader: asyncio.StreamReader, kind: type[Model]) -> Model:
    """Raises `EOFError` or `ConnectionError` when the other side has gone."""
    return kind.model_validate_json(await reader.readuntil())
