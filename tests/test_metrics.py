"""The metrics that an operator alerts on, each provoked for real, and the example rules that name them."""

import asyncio
import os
import re
import subprocess
import sys
import time

import httpx2
import pytest
import yaml
from temporalio.client import Client
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.worker import Worker

from outpost_temporal.domain.errors import Retry
from outpost_temporal.gateway.records import Door
from outpost_temporal.gateway.sockets import short_path
from outpost_temporal.testing import Fault
from tests.rig.attributes import register_attributes
from tests.rig.gateway import Gateway, kill_gateway
from tests.rig.rig import DONE, MODEL, Rig, shell
from tests.rig.server import free_port, start_server
from tests.rig.waiting import status_when, until
from tests.rig.worker import ROOT, write_config

ASK = {"model": MODEL, "max_tokens": 10, "stream": True, "messages": [{"role": "user", "content": "Hello."}]}
HEADERS = {"anthropic-version": "2023-06-01", "connection": "close"}


class Page:
    """A `/metrics` on a free port."""

    def __init__(self, http):
        self.port, self._http = free_port(), http

    async def samples(self):
        """By name and `reason`."""
        try:
            text = (await self._http.get(f"http://127.0.0.1:{self.port}/metrics")).text
        except httpx2.TransportError:
            return {}
        found = re.findall(r'^(outpost_\w+)(?:\{(?:.*reason="(\w+)")?.*\})? (\S+)$', text, re.M)
        return {(name, reason or None): float(value) for name, reason, value in found}

    async def until(self, name, reason=None, holds=lambda value: value > 0):
        async def check():
            await asyncio.sleep(0.1)
            value = (await self.samples()).get((name, reason))
            return value is not None and holds(value)

        await until(check, 45)


@pytest.fixture
async def http():
    async with httpx2.AsyncClient(trust_env=False, timeout=30) as http:
        yield http


async def serve_with_own_runtime(rig, page, agent=None, **settings):
    metrics = PrometheusConfig(bind_address=f"127.0.0.1:{page.port}")
    runtime, plugin = (
        Runtime(telemetry=TelemetryConfig(metrics=metrics)),
        rig.plugin(agent, sweep_s=0.3, **settings),
    )
    client = await Client.connect(rig.address, runtime=runtime, plugins=[plugin])
    return Worker(client, task_queue=rig.queue, build_id="test")


async def test_a_worker_reports_a_wait_that_began_before_it_started_and_then_its_end(rig, http):
    page, agent = Page(http), rig.agent(requires_approval=True)
    async with await serve_with_own_runtime(rig, Page(http), agent):
        run = await rig.start([shell("true"), DONE], budget={"total": 1, "on_exhausted": "pause"})
        began = (await status_when(run, phase="awaiting_approval")).waiting_for.since.timestamp()
    await until(lambda: time.time() > began + 2)

    async with await serve_with_own_runtime(rig, page, agent):
        await page.until("outpost_waiting", "approval")
        assert (await page.samples())["outpost_longest_wait_seconds", "approval"] >= 2
        approved = time.time()
        await run.approve()
        await page.until("outpost_waiting", "budget")
        samples = await page.samples()
        assert samples["outpost_longest_wait_seconds", "budget"] <= time.time() - approved + 1
        assert (
            samples["outpost_waiting", "approval"] == samples["outpost_longest_wait_seconds", "approval"] == 0
        )
        await run.cancel()
        await page.until("outpost_waiting", "budget", lambda number: number == 0)


@pytest.mark.needs("temporal")
async def test_waits_are_found_in_a_namespace_that_has_the_search_attributes(tmp_path, http):
    async with await start_server() as server, Rig(server.client, tmp_path) as rig:
        await register_attributes(rig.client)
        page, agents = Page(http), {"single": rig.agent(max_concurrent=1), "other": rig.agent()}
        await rig.enter_async_context(await serve_with_own_runtime(rig, page, agents=agents, capacity=1))
        rig.model.script = [Fault(429, headers={"retry-after": "3600"})]
        for agent, reason in (("single", "quota"), ("single", "rate_limit"), ("other", "host")):
            await rig.start(agent=agent)
            await page.until("outpost_longest_wait_seconds", reason)
            assert (await page.samples())["outpost_waiting", reason] == 1


async def test_a_worker_counts_store_errors_stalls_and_failures_of_its_sweep(rig, http):
    page, store = Page(http), rig.folder / "store"
    rig.spawn(health_port=page.port, sweep_s=0.3, store=store.as_uri())
    for name in ("outpost_store_errors", "outpost_sweep_failures"):
        await page.until(name, None, lambda count: count == 0)

    run = await rig.start([Fault(500, headers={"retry-after": "2"})])
    await page.until("outpost_longest_wait_seconds", "stalled")
    assert (await page.samples())["outpost_waiting", "stalled"] == 1
    rig.model.script = [DONE]
    await run.result()
    await page.until("outpost_waiting", "stalled", lambda number: number == 0)

    store.rename(rig.folder / "away")
    store.touch()
    await page.until("outpost_store_errors")
    await page.until("outpost_sweep_failures")


async def test_a_worker_reports_on_its_gateway_and_the_rules_name_only_what_is_served(rig, http):
    page, gateway = Page(http), rig.enter_context(Gateway(rig.state))
    await rig.enter_async_context(await serve_with_own_runtime(rig, page))

    async def ask(token, path="/v1/messages"):
        await http.post(gateway.url + path, json=ASK, headers=HEADERS | {"x-api-key": token})

    token, _ = await gateway.grant(rig.model.url, bounds={"total": 1})
    await ask("unknown")
    await ask(token, "/elsewhere")
    for status in (401, 429, 400, 500):
        rig.model.script = [Fault(status)]
        await ask(token)
    rig.model.script = [DONE]
    await ask(token)
    await ask(token)
    await ask((await gateway.grant(f"http://127.0.0.1:{free_port()}"))[0])

    door = Door(socket=rig.state / "door", hosts=(), refusals=rig.state / "refusals")
    gateway.folder.write("site.2", door)
    await gateway.grant(rig.model.url)
    with short_path(door.socket) as address:
        reader, writer = await asyncio.open_unix_connection(address)
    writer.write(f"GET {rig.model.url}/ HTTP/1.1\r\nhost: unlisted\r\n\r\n".encode())
    assert b" 403 " in await reader.readline()
    writer.close()
    await page.until("outpost_gateway_refusals", "egress")

    await kill_gateway(rig.state)
    await page.until("outpost_gateway_restarts")
    samples = await page.samples()
    counted = {
        key: value for key, value in samples.items() if re.search("refusals|upstream|restarts", key[0])
    }
    assert counted == dict.fromkeys(counted, 1) | {("outpost_gateway_refusals", "unavailable"): 0}

    with Gateway(rig.folder / "other") as other:
        (other.folder.path / "lock").mkdir(parents=True)  # No gateway can start.
        with pytest.raises(Retry):
            await other.grant(rig.model.url)
    before = samples["outpost_gateway_unreachable", None]
    await page.until("outpost_gateway_unreachable", None, lambda count: count > before)

    served = {*samples, *await _samples_of_a_fleets_gateway(rig, http)}
    groups = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    named = re.findall(r'(outpost_\w+)(?:\{reason[=!~]+"([\w|]+)"\})?', expressions)
    assert {name for name, _ in named} == {name for name, _ in served}
    assert {(name, each) for name, reasons in named if reasons for each in reasons.split("|")} <= served
    manual = (ROOT / "docs/metrics.md").read_text()
    assert [word for key in served for word in key if word and f"`{word}`" not in manual] == []


async def _samples_of_a_fleets_gateway(rig, http):
    """Those of an `outpost-temporal gateway` that has refused one request."""
    page, port = Page(http), free_port()
    config = write_config(
        rig.folder / "fleet.toml",
        {"store": (rig.folder / "store").as_uri(), "state_dir": rig.folder / "fleet"},
    )
    flags = ["--config", config, "--host", "127.0.0.1", "--port", str(port), "--metrics-port", str(page.port)]
    command = [sys.executable, "-m", "outpost_temporal.cli", "gateway", *flags]
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"]}) as process:
        try:
            await page.until("outpost_gateway_start_time_seconds")
            await http.post(f"http://127.0.0.1:{port}/v1/messages", json=ASK)
            await page.until("outpost_gateway_refusals", "token")
            assert (await http.get(f"http://127.0.0.1:{port}/metrics")).status_code == 404
            return await page.samples()
        finally:
            process.terminate()
