"""MCP servers, and a connection to one."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, ValidationError, model_validator

from outpost_temporal.domain.values import Input, Seconds, Url, Variable
from outpost_temporal.lines import Lines
from outpost_temporal.sandbox.process import Launch, Process

if TYPE_CHECKING:
    import mcp


class McpServer(Input):
    """A `command` that runs in the sandbox and speaks on stdio, or a `url` that the worker reaches."""

    command: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    """The worker's variables that the command gets."""
    url: Url | None = None
    token_env: Variable | None = None
    """The worker's variable that holds a bearer token for the URL."""
    headers_env: dict[str, Variable] = Field(default_factory=dict)
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    startup_s: Seconds = 60

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if (self.url and self.env) or (self.command and (self.token_env or self.headers_env)):
            raise ValueError("env is for a command; token_env and headers_env are for a url")
        return self

    @property
    def variables(self) -> list[str]:
        return [*self.env, *([self.token_env] if self.token_env else []), *self.headers_env.values()]

    def offers(self, tool: str) -> bool:
        included = not self.include or any(fnmatchcase(tool, glob) for glob in self.include)
        return included and not any(fnmatchcase(tool, glob) for glob in self.exclude)

    def transport(self, process: Process, environment: Mapping[str, str], secrets: Mapping[str, str]) -> Any:
        if self.url is None:
            return _stdio(
                process,
                Launch(f"exec {shlex.join(self.command)}", {**environment, **secrets}, live_input=True),
            )
        headers = {header: secrets[name] for header, name in self.headers_env.items()}
        return _http(
            self.url,
            headers | ({"Authorization": f"Bearer {secrets[self.token_env]}"} if self.token_env else {}),
        )


class Connection:
    """A client in a task of its own, since the SDK's must be left by the task that entered it."""

    def __init__(self, transport: AbstractAsyncContextManager[Any], process: Process) -> None:
        self._process = process
        self._client: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._hold(transport))

    @property
    def alive(self) -> bool:
        return not self._task.done() and self._process.exit is None

    async def client(self) -> "mcp.Client":
        """Raises what kept it from connecting."""
        either: list[asyncio.Future[Any]] = [self._client, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._task.done():
            self._task.result()
        return self._client.result()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _hold(self, transport: AbstractAsyncContextManager[Any]) -> None:
        import mcp

        async with mcp.Client(transport) as client:
            self._client.set_result(client)
            await asyncio.Event().wait()


@asynccontextmanager
async def _http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    # Loading the certificates takes a while. The tool's own timeout bounds reads.
    http = await asyncio.to_thread(
        httpx2.AsyncClient, headers=headers, timeout=httpx2.Timeout(None, connect=10)
    )
    async with http, streamable_http_client(url, http_client=http) as streams:
        yield streams


@asynccontextmanager
async def _stdio(process: Process, launch: Launch) -> AsyncIterator[Any]:
    import anyio
    from mcp.shared.message import SessionMessage
    from mcp.types import jsonrpc_message_adapter

    heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, said = anyio.create_memory_object_stream[SessionMessage]()

    async def listen() -> None:
        lines, offset = Lines(), 0
        async with heard:
            async for _ in process.follow():
                while process.size("out") > offset and (data := process.read("out", offset, 2**18)):
                    offset += len(data)
                    for line in lines.feed(data):
                        with suppress(ValidationError):  # A banner, or a log line.
                            await heard.send(
                                SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
                            )

    async def speak() -> None:
        number = 0
        async for sent in said:
            number += 1
            process.send(
                str(number), sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
            )

    await process.start(launch)
    async with incoming, outgoing, said, anyio.create_task_group() as pumps:
        pumps.start_soon(listen)
        pumps.start_soon(speak)
        yield incoming, outgoing
        pumps.cancel_scope.cancel()
