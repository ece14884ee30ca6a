"""How a gateway's counters leave its process: in a file for its machine's worker, or as a page for Prometheus."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from outpost_temporal.domain import counters
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.domain.values import Value
from outpost_temporal.files import write_atomically
from outpost_temporal.gateway.exchange import Exchange, serve
from outpost_temporal.gateway.records import Folder

PROMETHEUS_TEXT = (b"content-type", b"text/plain; version=0.0.4; charset=utf-8")
"""Plain text, in the version by which Prometheus knows its format."""

_OF_THE_FLEET = (counters.GATEWAY_REFUSALS, counters.GATEWAY_UPSTREAM_ERRORS, counters.STORE_ERRORS)
_START_TIME = "outpost_gateway_start_time_seconds"


class _Counts(Value):
    totals: dict[str, int]


def read_counts(folder: Folder) -> Counter[str]:
    """What all the gateways of this folder have counted so far."""
    with suppress(OSError, ValueError):
        return Counter(read_recorded(_Counts, (folder.path / "counts").read_bytes()).totals)
    return Counter()


class CountsFile:
    """Adds this process's counts to those of the folder's earlier gateways. Use it only under the folder's lock."""

    def __init__(self, folder: Folder) -> None:
        self._path = folder.path / "counts"
        self._earlier = read_counts(folder)
        self._written = 0

    def save(self) -> None:
        if (total := counters.totals.total()) == self._written:
            return
        with suppress(OSError):  # A full disk must not end the gateway. The next call tries again.
            counts = _Counts(totals=self._earlier + counters.totals)
            write_atomically(self._path, counts.model_dump_json().encode())
            self._written = total


class MetricsPage:
    """The `/metrics` of the fleet's gateway, which has no worker beside it."""

    def __init__(self) -> None:
        self._started_at = time.time()

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await serve(reader, writer, self._answer)

    async def _answer(self, exchange: Exchange) -> None:
        async for _ in exchange.chunks():
            pass
        if exchange.target.partition("?")[0] == "/metrics":
            await exchange.respond(200, [PROMETHEUS_TEXT], self._text().encode())
        else:
            await exchange.respond(404, [PROMETHEUS_TEXT], b"There is only /metrics.\n")

    def _text(self) -> str:
        lines = [
            f"# HELP {_START_TIME} When the gateway's process started.",
            f"# TYPE {_START_TIME} gauge",
            f"{_START_TIME} {self._started_at:.3f}",
        ]
        for metric in _OF_THE_FLEET:
            lines += [f"# HELP {metric.name} {metric.description}", f"# TYPE {metric.name} counter"]
            lines += [f"{key} {counters.totals[key]}" for key, _ in metric.series()]
        return "\n".join(lines) + "\n"
