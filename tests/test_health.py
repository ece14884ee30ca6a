"""The worker's `health_port`."""

import asyncio
import signal
import socket
from datetime import timedelta

import httpx2
import pytest
from temporalio import activity
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Worker

from outpost_temporal import OutpostError, OutpostPlugin
from tests.rig.rig import FIX
from tests.rig.server import free_port, start_server
from tests.rig.terminal import Terminal
from tests.rig.waiting import until
from tests.rig.worker import write_config


class Port:
    def __init__(self, http):
        self.number, self._http = free_port(), http

    async def get(self, path, timeout=10):
        """The page's status and text, or None if nothing answers."""
        try:
            response = await self._http.get(f"http://127.0.0.1:{self.number}{path}", timeout=timeout)
        except httpx2.TransportError:
            return None
        return response.status_code, response.text.strip()

    async def until(self, path, status):
        """The page's text, once it has this status."""

        async def text():
            page = await self.get(path)
            return page and page[0] == status and page[1]

        return await until(text, 60)


@pytest.fixture
async def port():
    async with httpx2.AsyncClient(trust_env=False) as http:
        yield Port(http)


async def test_a_worker_is_ready_and_serves_its_own_and_the_sdks_metrics(rig, port):
    worker = rig.spawn(health_port=port.number)
    await port.until("/readyz", 200)
    await rig.run(FIX)

    metrics = await port.until("/metrics", 200)
    assert "\noutpost_tokens{" in metrics and "\ntemporal_activity_execution_latency_count{" in metrics
    assert await port.get("/healthz?from=probe") == (200, "ok")
    assert (await port.get("/"))[0] == 404
    assert await worker.stop(signal.SIGTERM) == 0
    assert "Traceback" not in worker.log.read_text()


@pytest.mark.needs("temporal")
async def test_an_outage_of_temporal_fails_readiness_and_not_liveness(tmp_path, port):
    where = {"port": free_port(), "database": str(tmp_path / "temporal.db")}
    plugin = OutpostPlugin(state_dir=tmp_path / "state", health_port=port.number)
    async with await start_server(**where):
        client = await Client.connect(f"127.0.0.1:{where['port']}", plugins=[plugin])
        worker = Worker(client, task_queue=plugin.task_queue, build_id="test")
        running = asyncio.create_task(worker.run())
        await port.until("/readyz", 200)

    assert "Temporal does not answer" in await port.until("/readyz", 503)
    assert await port.get("/healthz") == (200, "ok")
    async with await start_server(**where):
        await port.until("/readyz", 200)
        await worker.shutdown()
        await running
    assert await port.get("/healthz") is None


async def test_a_worker_that_waits_for_an_activity_to_end_is_alive_and_not_ready(rig, port):
    began, may_end = asyncio.Event(), asyncio.Event()

    @activity.defn
    async def linger():
        began.set()
        try:
            await may_end.wait()
        except asyncio.CancelledError:
            await may_end.wait()

    worker = await rig.serve(activities=[linger], health_port=port.number)
    await rig.client.start_activity(
        linger, id=rig.queue, task_queue=rig.queue, start_to_close_timeout=timedelta(minutes=1)
    )
    await began.wait()
    stopping = asyncio.create_task(worker.shutdown())
    try:
        assert await port.until("/readyz", 503) == "The worker is shutting down."
        assert await port.get("/healthz") == (200, "ok")
    finally:
        may_end.set()
        await stopping


async def test_a_runtime_of_the_users_own_is_kept(rig, port):
    runtime = Runtime(telemetry=TelemetryConfig())
    client = await Client.connect(rig.address, runtime=runtime, plugins=[rig.plugin(health_port=port.number)])
    assert client.service_client.config.runtime is runtime
    assert await port.get("/healthz") is None  # A client alone opens no port.
    async with Worker(client, task_queue=rig.queue, build_id="test"):
        assert "a Runtime of your own" in await port.until("/metrics", 200)


async def test_a_port_that_is_taken_stops_the_worker_at_once(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OutpostError) as raised:
        await rig.serve(health_port=taken.getsockname()[1])
    assert "cannot listen on health_port" in raised.value.message
    assert "Address already in use" in raised.value.message


async def test_the_embedded_worker_leaves_the_port_to_the_deployed_one(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = {"health_port": taken.getsockname()[1], "agents": {"coder": rig.table()}}
        path = write_config(rig.folder / "outpost.toml", config)
        async with Terminal(rig.folder, rig.repo.path, rig.state) as cli:
            ran = await cli("run", "Say done.", "--config", str(path))
    assert "Done." in ran.out + ran.err
