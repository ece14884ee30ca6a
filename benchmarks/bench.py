"""What the benchmarks share."""

import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from tests.rig.rig import DONE, Rig, calls
from tests.rig.server import start_server


@asynccontextmanager
async def fresh_rig(metrics_port=None, **options):
    """A server with Temporal's default limits, and a rig on it."""
    with tempfile.TemporaryDirectory() as folder:
        async with (
            await start_server(metrics_port=metrics_port) as server,
            Rig(server.client, Path(folder), **options) as rig,
        ):
            yield rig


async def seconds(work):
    began = time.monotonic()
    await work
    return time.monotonic() - began


def blob_steps(count):
    """A script of `count` steps, each with one tool call that returns 8,192 distinct characters."""
    return lambda seen: DONE if seen.step >= count else calls(("blob", {"number": seen.step}))


def blob_table(rig):
    return rig.table(
        provider="openai",
        base_url=f"{rig.model.url}/v1",
        model="gpt-5.5",
        tools=["tests.rig.user_code:blob"],
        limits={"max_steps": 10_000},
    )


def report(figure, value, unit, *, at_most=None, at_least=None):
    verdict = ""
    if at_most is not None:
        verdict = f"  (target: at most {at_most:,g}; {'met' if value <= at_most else 'MISSED'})"
    if at_least is not None:
        verdict = f"  (target: at least {at_least:,g}; {'met' if value >= at_least else 'MISSED'})"
    print(f"{figure}: {value:,.2f} {unit}{verdict}", flush=True)
