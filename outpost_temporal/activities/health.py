"""The worker's `health_port`: `/healthz`, `/readyz` and `/metrics`."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from http import HTTPStatus

import httpx2
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError
from temporalio.worker import Worker

from outpost_temporal.activities.metrics import Exporter
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.gateway.counts import PROMETHEUS_TEXT
from outpost_temporal.gateway.exchange import Exchange, serve

_TEMPORAL_TIMEOUT = timedelta(seconds=2)
_NOT_OURS = (
    "# The worker's client has a Runtime of your own, or was connected without the plugin.\n"
    "# Its metrics go wherever that runtime's TelemetryConfig sends them."
)


def listen(port: int) -> socket.socket:
    """A socket on all interfaces, with IPv6 where the machine has it."""
    both = socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            ("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both
        )
    except OSError as error:
        raise OutpostError(
            "configuration",
            f"The worker cannot listen on health_port {port}: {os.strerror(error.errno or 0)}. "
            "Give each worker of a machine a free port of its own.",
        ) from None


@asynccontextmanager
async def serving_health(port: int, worker: Worker, exporter: Exporter | None) -> AsyncIterator[None]:
    """Answer on the port within this block. It runs on the worker's event loop, so a blocked loop is silent."""
    pages = _Pages(worker, exporter)
    connections: set[asyncio.StreamWriter] = set()

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(writer)
        with suppress(asyncio.CancelledError):  # Python 3.11 logs a handler that the loop's end cancels.
            await serve(reader, writer, pages.answer)
        connections.discard(writer)

    server = await asyncio.start_server(attend, sock=listen(port))
    try:
        yield
    finally:
        server.close()
        for writer in connections:
            writer.close()


class _Pages:
    def __init__(self, worker: Worker, exporter: Exporter | None) -> None:
        self._worker = worker
        self._exporter = exporter

    async def answer(self, exchange: Exchange) -> None:
        async for _ in exchange.chunks():
            pass
        status, text = await self._page(exchange.target.partition("?")[0])
        await exchange.respond(
            status, [PROMETHEUS_TEXT], f"{text.rstrip()}\n".encode(), status.phrase.encode()
        )

    async def _page(self, path: str) -> tuple[HTTPStatus, str]:
        match path:
            case "/healthz":
                return HTTPStatus.OK, "ok"
            case "/readyz":
                reason = await self._why_not_ready()
                return (HTTPStatus.SERVICE_UNAVAILABLE, reason) if reason else (HTTPStatus.OK, "ok")
            case "/metrics":
                return await self._metrics()
        return HTTPStatus.NOT_FOUND, "There are /healthz, /readyz and /metrics."

    async def _why_not_ready(self) -> str | None:
        worker = self._worker
        # The SDK's `is_running` stays true while a stopping worker waits for its activities.
        if worker.is_shutdown or worker._shutdown_event.is_set():
            return "The worker is shutting down."
        if not worker.is_running:
            return "The worker is starting, and does not poll yet."
        try:
            await worker.client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=worker.client.namespace), timeout=_TEMPORAL_TIMEOUT
            )
        except RPCError as error:
            # Only the status, since anyone who reaches the port may read this.
            return f"Temporal does not answer ({error.status.name})."
        return None

    async def _metrics(self) -> tuple[HTTPStatus, str]:
        if (
            self._exporter is None
            or self._worker.client.service_client.config.runtime is not self._exporter.runtime
        ):
            return HTTPStatus.OK, _NOT_OURS
        try:
            return HTTPStatus.OK, await self._exporter.read()
        except httpx2.HTTPError as error:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"The SDK's exporter failed ({type(error).__name__})."
