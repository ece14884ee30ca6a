"""The SDK's own tracing and metrics, on a worker that has the plugin."""

import re

import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from temporalio.client import Client
from temporalio.contrib.opentelemetry import TracingInterceptor
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.worker import Worker

from outpost_temporal import Budget, Outpost
from tests.rig.rig import FIX
from tests.rig.server import free_port


async def test_one_trace_holds_a_span_for_each_activity_on_either_queue(rig):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = TracingInterceptor(provider.get_tracer(__name__))
    client = await Client.connect(rig.address, interceptors=[tracing], plugins=[rig.plugin()])
    rig.model.script = FIX
    async with Worker(client, task_queue=rig.queue, build_id="test"):
        run = await Outpost(client, task_queue=rig.queue).start("Fix the failing test.")
        await run.result()

    spans = exporter.get_finished_spans()
    (start,) = [span for span in spans if span.name == "StartWorkflow:OutpostDispatch"]
    names = [span.name for span in spans if span.context.trace_id == start.context.trace_id]
    assert names.count("RunActivity:OutpostMakePlan") == 1
    assert names.count("RunActivity:OutpostRunTool") == 4


async def test_prometheus_counts_tokens_dollars_and_outcomes_once_despite_replays(rig):
    address = f"127.0.0.1:{free_port()}"
    runtime = Runtime(telemetry=TelemetryConfig(metrics=PrometheusConfig(bind_address=address)))
    client = await Client.connect(rig.address, runtime=runtime, plugins=[rig.plugin(max_history_events=40)])
    async with Worker(client, task_queue=rig.queue, build_id="test", max_cached_workflows=0):
        spent = (await rig.run(FIX)).usage + (await rig.fail(budget=Budget(input=1))).result.usage
    async with httpx2.AsyncClient(trust_env=False) as http:
        page = (await http.get(f"http://{address}/metrics")).text

    def counted(name, label=""):
        samples = re.findall(rf"^{name}{{(.*)}} (\S+)$", page, re.MULTILINE)
        return sum(float(value) for labels, value in samples if label in labels and 'agent="coder"' in labels)

    served = rig.model.served
    assert counted("outpost_tokens", 'kind="input"') == served.input == 500
    assert counted("outpost_tokens", 'kind="cached"') == served.cached
    assert counted("outpost_tokens", 'kind="output"') == served.output
    assert counted("outpost_microdollars") == pytest.approx(spent.usd * 1e6, abs=5)
    assert counted("outpost_dispatches", 'outcome="succeeded"') == 1
    assert counted("outpost_dispatches", 'outcome="failed"') == 1
