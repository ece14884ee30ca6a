"""Passing a worker's counters and waits on to the SDK's metrics, wherever its runtime sends those."""

import time
from collections import Counter
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from temporalio.client import Client
from temporalio.common import MetricMeter
from temporalio.runtime import Runtime

from outpost_temporal.activities.census import Census, Waiters
from outpost_temporal.activities.stalls import stalled_since
from outpost_temporal.domain import counters
from outpost_temporal.gateway.counts import read_counts
from outpost_temporal.gateway.records import Folder
from outpost_temporal.host.host import Host

_OF_THE_WORKER = (counters.SWEEP_FAILURES, counters.STORE_ERRORS, counters.GATEWAY_UNREACHABLE)
_OF_ITS_GATEWAY = (counters.GATEWAY_RESTARTS, counters.GATEWAY_REFUSALS, counters.GATEWAY_UPSTREAM_ERRORS)

_reported: WeakKeyDictionary[Runtime, dict[str, Counter[str]]] = WeakKeyDictionary()
"""The totals that each runtime has been given, by source. So workers that share one count nothing twice."""


class Reporter:
    def __init__(self, client: Client, host: Host) -> None:
        runtime = client.service_client.config.runtime or Runtime.default()
        self._meter = runtime.metric_meter
        self._reported = _reported.setdefault(runtime, {})
        self._settings = host.settings
        self._labels = {"namespace": client.namespace, "task_queue": host.settings.task_queue}
        self._census = Census(client, host.settings.task_queue)

    @property
    def is_heard(self) -> bool:
        """Whether the runtime collects metrics at all."""
        return self._meter is not MetricMeter.noop

    async def report_own(self) -> None:
        """Report what this machine knows. It needs no server, and so goes on during an outage."""
        self._add("worker", _OF_THE_WORKER, counters.totals.copy())
        state, of_gateways = self._settings.state_dir, Counter[str]()
        for path in state.glob("gateway*"):
            of_gateways += read_counts(Folder(path))
        self._add(str(state), _OF_ITS_GATEWAY, of_gateways)
        stalls = stalled_since()
        self._set("stalled", Waiters(len(stalls), min(stalls, default=None)))

    async def report_waits(self) -> None:
        for reason, waiters in (await self._census.take()).items():
            self._set(reason, waiters)

    def _add(self, source: str, metrics: Iterable[counters.Metric], totals: Counter[str]) -> None:
        news = totals - self._reported.get(source, Counter())
        self._reported[source] = totals
        for metric in metrics:
            counter = self._meter.create_counter(metric.name, metric.description)
            for key, labels in metric.series():
                counter.add(news[key], labels)

    def _set(self, reason: str, waiters: Waiters) -> None:
        labels = self._labels | {"reason": reason}
        longest_s = max(0, time.time() - waiters.since) if waiters.since else 0
        self._meter.create_gauge("outpost_waiting", "Dispatches that wait now.").set(waiters.number, labels)
        self._meter.create_gauge("outpost_longest_wait_seconds", "The longest of their waits so far.").set(
            round(longest_s), labels
        )
