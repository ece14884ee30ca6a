"""The process that runs the server and the worker, and answers commands."""

import asyncio
import json
import os
import time
from contextlib import suppress
from typing import Self

import structlog
from temporalio.service import RPCError

from outpost_temporal import wire
from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.embedded.protocol import MAX_LINE_BYTES, Answer, Offer, Welcome, receive, send
from outpost_temporal.cli.embedded.registry import Registry
from outpost_temporal.cli.embedded.server import Server
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Failure
from outpost_temporal.host.identity import PLACE
from outpost_temporal.serve import set_up_logs, stop_on_signals

LINGER_S = 3
"""How long the pair must be idle before it goes. The server's count of running workflows lags a little."""
NOTICES_S = 15
"""How long it stays instead while a notice is undelivered. A dead receiver keeps it no longer."""

_TICK_S = 1
_QUERIES_S = 10
_log = structlog.get_logger()


class Pair:
    """Only for the holder of the folder's lock."""

    def __init__(self, folder: Folder, port: int | None = None) -> None:
        set_up_logs()
        # A copy of this folder has its own copy of the server, and so is no second host on the first one's queue.
        (folder.state / PLACE).unlink(missing_ok=True)
        self.server = Server(folder, port)
        self.registry = Registry(folder)
        self._folder = folder
        self._stopping = stop_on_signals()
        self._commands: set[asyncio.StreamWriter] = set()
        self._last_busy = time.monotonic()
        self._registering = asyncio.Lock()

    async def __aenter__(self) -> Self:
        try:
            await self.server.start()
        except BaseException:
            await self.server.stop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stopping.set()
        try:
            await asyncio.gather(*self._workers)
        finally:
            await self.server.stop()
            for writer in self._commands:
                writer.close()
            _log.info("server stopped")

    async def run(self, *, until_idle: bool) -> None:
        await self.registry.restore()
        await self._start_workers()
        listening = await asyncio.start_unix_server(
            self._attend, sock=self._folder.listen(), limit=MAX_LINE_BYTES
        )
        self._last_busy = time.monotonic()
        try:
            while not await self._told_to_stop():
                if not self.server.alive:
                    _log.warning("server died")
                    await self.server.start()
                if until_idle and await self._pull_requests_are_busy():
                    self._last_busy = time.monotonic()
                if await self._is_idle():
                    self.registry.forget()
                    if until_idle:
                        return
        finally:
            listening.close()

    @property
    def _workers(self) -> list[asyncio.Task[None]]:
        return [queue.working for queue in self.registry.queues.values() if queue.working]

    async def _start_workers(self) -> None:
        for queue in self.registry.queues.values():
            await queue.start(self.server.address, self._stopping)

    async def _told_to_stop(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), _TICK_S)
        return self._stopping.is_set() or any(worker.done() for worker in self._workers)

    async def _is_idle(self) -> bool:
        clones = any(queue.has_clones for queue in self.registry.queues.values())
        linger_s = NOTICES_S if await self._runs(wire.NOTICE_TYPE) else LINGER_S
        # Commands come last: one may attach while the server is being asked.
        if clones or await self._runs(wire.WORKFLOW_TYPE) or self._commands:
            self._last_busy = time.monotonic()
        return time.monotonic() - self._last_busy >= linger_s

    async def _runs(self, workflow_type: str) -> bool:
        if not self.registry.queues:
            return False
        queues = ", ".join(json.dumps(name, ensure_ascii=False) for name in self.registry.queues)
        query = f"WorkflowType = '{workflow_type}' AND ExecutionStatus = 'Running'"
        try:
            return (
                await self.server.client.count_workflows(f"{query} AND TaskQueue IN ({queues})")
            ).count > 0
        except RPCError as error:
            _log.warning("could not count dispatches", error=error.message)
            return True

    async def _pull_requests_are_busy(self) -> bool:
        """Whether one has yet to open, or to report a round. Merely to follow one keeps no process alive."""
        if self._commands or time.monotonic() - self._last_busy < _TICK_S:
            return False
        query = f"WorkflowType = '{wire.PULL_REQUEST_TYPE}' AND ExecutionStatus = 'Running'"
        with suppress(RPCError, TimeoutError, OutpostError):
            async with asyncio.timeout(_QUERIES_S):
                async for each in self.server.client.list_workflows(query):
                    queue = self.registry.queues.get(each.task_queue)
                    if queue and await queue.is_busy_with(each.id):
                        return True
        return False

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._commands.add(writer)
        server = self.server
        try:
            with suppress(EOFError, ConnectionError, asyncio.CancelledError):
                wanted = self.registry.wanted
                await send(
                    writer, Welcome(pid=os.getpid(), address=server.address, ui=server.ui, wanted=wanted)
                )
                await send(writer, await self._answer(reader))
                await reader.read()
        finally:
            self._commands.discard(writer)
            self._last_busy = time.monotonic()
            writer.close()

    async def _answer(self, reader: asyncio.StreamReader) -> Answer:
        try:
            offer = await receive(reader, Offer)
        except ValueError:
            problem = f"The embedded worker (pid {os.getpid()}) is of another release. End it, and try again."
            return Answer(failure=Failure(code="conflict", message=problem))
        try:
            async with self._registering:
                await self.registry.accept(offer)
                await self._start_workers()
        except OutpostError as error:
            return Answer(failure=Failure.of(error))
        except Exception as error:  # The config's own code, such as a client's factory, may raise anything.
            _log.exception("registration failed")
            problem = f"The embedded worker met {type(error).__name__}. See {self._folder.worker_log}."
            return Answer(failure=Failure(code="configuration", message=problem))
        return Answer(lacking=self.registry.wanted)
