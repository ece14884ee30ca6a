"""The SDK's metrics as Prometheus text, for the health port.

The SDK collects metrics in a `Runtime`, and offers them only on an HTTP port of that runtime's own. So the
runtime listens on loopback, and the health port passes its page on.
"""

import functools
import socket
from dataclasses import dataclass

import httpx2
from temporalio.common import MetricMeter
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig

_READ_TIMEOUT_S = 5


@dataclass(frozen=True)
class Exporter:
    """A runtime that collects metrics, and the loopback address at which it offers them."""

    runtime: Runtime
    address: str

    async def read(self) -> str:
        # Without `verify=False`, each scrape would load the CA certificates, which plain HTTP has no use for.
        async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=_READ_TIMEOUT_S) as http:
            return (await http.get(f"http://{self.address}/metrics")).raise_for_status().text


def exporter_unless_users(given: Runtime | None) -> Exporter | None:
    """The exporter for a client that was `given` this runtime. None if the user has a runtime of their own."""
    if given or Runtime.default().metric_meter is not MetricMeter.noop:
        return None
    return _exporter()


@functools.cache
def _exporter() -> Exporter:
    """One for the process, since a runtime has threads of its own and cannot be closed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    telemetry = TelemetryConfig(metrics=PrometheusConfig(bind_address=address))
    return Exporter(Runtime(telemetry=telemetry), address)
