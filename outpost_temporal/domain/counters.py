"""Counting the faults that an operator alerts on, from any layer. See docs/metrics.md.

A count only adds to a total in memory. `activities/reporting.py` passes a worker's totals on to the SDK, and
`gateway/counts.py` gets a gateway's out of its process.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple


class Metric(NamedTuple):
    """A counter. If it has `reasons`, they are all the values of its label `reason`."""

    name: str
    description: str
    reasons: tuple[str, ...] = ()

    def key(self, reason: str | None) -> str:
        """The name of one of its series, as Prometheus writes it."""
        return f'{self.name}{{reason="{reason}"}}' if reason else self.name

    def series(self) -> Iterator[tuple[str, dict[str, str]]]:
        """The key and the labels of each. All are reported from the start, since `increase()` misses a first sample."""
        if not self.reasons:
            yield self.name, {}
        for reason in self.reasons:
            yield self.key(reason), {"reason": reason}


SWEEP_FAILURES = Metric("outpost_sweep_failures", "Chores of the sweep that failed.")
STORE_ERRORS = Metric("outpost_store_errors", "Requests to the store that failed.")
GATEWAY_UNREACHABLE = Metric("outpost_gateway_unreachable", "Times a worker needed a gateway and found none.")
GATEWAY_RESTARTS = Metric("outpost_gateway_restarts", "Gateways that took the place of one that had died.")
GATEWAY_REFUSALS = Metric(
    "outpost_gateway_refusals",
    "Requests that the gateway did not pass on.",
    ("token", "budget", "request", "egress", "unavailable"),
)
GATEWAY_UPSTREAM_ERRORS = Metric(
    "outpost_gateway_upstream_errors",
    "Requests that the gateway passed to a model's server, and that failed.",
    ("connection", "key", "rate_limit", "request", "server"),
)

totals: Counter[str] = Counter()
"""What this process has counted, by `Metric.key`."""


def count(metric: Metric, reason: str | None = None) -> None:
    totals[metric.key(reason)] += 1
