"""Run a program that prints JSON lines, and take them as typed events. This needs no Temporal."""

import asyncio
import inspect
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import cut, keep_tail
from outpost_temporal.domain.values import explain
from outpost_temporal.lines import Lines
from outpost_temporal.process_tree import ProcessTree, new_mark

__all__ = ["Completed", "Failed", "InvalidJson", "Invocation", "Stopped", "run"]

Event = TypeVar("Event")

_GRACE_S = 2


@dataclass(frozen=True)
class Invocation:
    """`environment` adds to the caller's own, or replaces it when `inherit_environment` is false."""

    command: str
    arguments: Sequence[str] = ()
    input: str = ""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    inherit_environment: bool = True


@dataclass(frozen=True)
class Completed:
    """It exited with 0."""


@dataclass(frozen=True)
class Stopped:
    """The callback returned False."""


@dataclass(frozen=True)
class Failed:
    """`code` is negative for a signal."""

    code: int
    stderr: str


class InvalidJson(OutpostError):
    """A line was not JSON, or not of the event type."""

    def __init__(self, line: str, cause: str) -> None:
        super().__init__("process", f"Invalid event ({cause}): {cut(line, 200)!r}")
        self.line = line
        self.cause = cause


async def run(
    invocation: Invocation,
    event_type: type[Event],
    on_event: Callable[[Event], Awaitable[bool | None] | bool | None],
    *,
    max_output_bytes: int = 2**20,
    strict: bool = False,
) -> Completed | Stopped | Failed:
    """Call `on_event` for each line of stdout, in order, until the program exits or it returns False.

    With `strict`, no value is converted to fit the type: `"1"` for an integer raises `InvalidJson`.

    Whatever happens, the program and its descendants are gone when this returns or raises. To find those that have
    left its session, it gets one more environment variable, whose name starts with `OUTPOST_TREE_`.
    """
    if not isinstance(max_output_bytes, int) or max_output_bytes < 0:
        raise OutpostError("configuration", "max_output_bytes must be a whole number, 0 or more.")
    decoder = TypeAdapter(event_type)
    mark = new_mark()
    child = await _start(invocation, mark)
    tree = ProcessTree(child.pid, mark)
    feeding = asyncio.create_task(_feed(child, invocation.input))
    stderr = asyncio.create_task(_stderr(child, tree, max_output_bytes))
    try:
        async for line in _lines(child, tree):
            try:
                event = decoder.validate_json(line, strict=strict or None)  # None leaves it to the type.
            except ValidationError as error:
                raise InvalidJson(line, explain(error)) from None
            verdict = on_event(event)
            if (await verdict if inspect.isawaitable(verdict) else verdict) is False:
                return Stopped()
        while child.returncode is None:
            await asyncio.sleep(0.005)
        return Failed(child.returncode, await stderr) if child.returncode else Completed()
    finally:
        feeding.cancel()
        stderr.cancel()
        await _end(child, tree)


async def _start(invocation: Invocation, mark: str) -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    environment = {**(os.environ if invocation.inherit_environment else {}), **invocation.environment}
    try:
        return await asyncio.create_subprocess_exec(
            invocation.command,
            *invocation.arguments,
            env={**environment, mark: "1"},
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
    except OSError as error:
        message = f"{invocation.command} could not be started: {error.strerror}. Check its path, and PATH."
        raise OutpostError("process", message) from None


async def _feed(child: asyncio.subprocess.Process, text: str) -> None:
    assert child.stdin is not None
    with suppress(ConnectionError):  # It need not read its input.
        child.stdin.write(text.encode())
        child.stdin.close()
        await child.stdin.wait_closed()


async def _chunks(
    child: asyncio.subprocess.Process, tree: ProcessTree, stream: asyncio.StreamReader | None
) -> AsyncIterator[bytes]:
    """Until the program has exited and its output is read: a descendant may keep the pipe open."""
    assert stream is not None
    while not stream.at_eof():
        exited = child.returncode is not None
        try:
            if chunk := await asyncio.wait_for(stream.read(2**16), 0.1):
                yield chunk
        except TimeoutError:
            if exited:
                return
        if exited:
            tree.send(signal.SIGKILL)


async def _lines(child: asyncio.subprocess.Process, tree: ProcessTree) -> AsyncIterator[str]:
    lines = Lines()
    async for chunk in _chunks(child, tree, child.stdout):
        for line in filter(str.strip, lines.feed(chunk)):
            yield line
    for line in filter(str.strip, lines.feed(b"")):
        yield line


async def _stderr(child: asyncio.subprocess.Process, tree: ProcessTree, limit: int) -> str:
    kept = bytearray()
    async for chunk in _chunks(child, tree, child.stderr):
        kept += chunk
        del kept[: -(limit + 4)]
    return keep_tail(kept.decode(errors="replace"), limit)


async def _end(child: asyncio.subprocess.Process, tree: ProcessTree) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        tree.send(how)  # With no wait before the first signal, a second cancellation cannot skip it.
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_S):
                while child.returncode is None or tree.is_running:
                    await asyncio.sleep(0.005)
    child._transport.close()  # type: ignore[attr-defined]  # asyncio has no public way to close the pipes.
