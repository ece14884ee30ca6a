"""What an hour of a CLI dispatch is billed on Temporal Cloud, by the rules at docs.temporal.io/cloud/actions.

Each case has a server of its own, and all run at once. Calls are counted by the server's metrics, and the commands of
workflows in their histories.
"""

import asyncio
import re
import subprocess
import time
import urllib.request
from collections import Counter
from contextlib import AsyncExitStack

from benchmarks.bench import fresh_rig, report
from outpost_temporal import Budget, Pool
from tests.rig import needs
from tests.rig.clis import CLAUDE
from tests.rig.server import free_port
from tests.rig.terminal import Terminal
from tests.rig.waiting import status_when, until

SETTLE_S, WINDOW_S = 60, 300
STEP_S = 10

# An activity is billed for each attempt. Its attempts are counted as they end, standalone ones too.
BILLED_CALLS = {
    "RecordActivityTaskHeartbeat": "heartbeats",
    "QueryWorkflow": "queries",
    **dict.fromkeys(["SignalWorkflowExecution", "SignalWithStartWorkflowExecution"], "signals"),
    **dict.fromkeys(["UpdateWorkflowExecution", "ExecuteMultiOperation"], "updates"),
    **{f"RespondActivityTask{end}": "activities" for end in ("Completed", "Failed", "Canceled")},
}
BILLED_EVENTS = (
    "workflow_execution_started",
    "timer_started",
    "upsert_workflow_search_attributes",
    "signal_external_workflow_execution_initiated",
    "start_child_workflow_execution_initiated",
)


async def main():
    if reason := needs.missing(["agents"]):
        print(f"Actions were not measured. {reason}")
        return
    pool = Budget(pool=Pool(name="team", usd=50))
    cases = {
        "A working CLI": (_hourly(), 300),
        "  With a pool": (_hourly(budget=pool), None),
        "  Watched from another machine": (_hourly(watcher="remote"), 1500),
        "  Watched from the same machine": (_hourly(watcher="local"), 1500),
        "A CLI waiting for a person, watched from another machine": (
            _hourly(watcher="remote", asks=True),
            120,
        ),
    }
    counts = await asyncio.gather(*(measuring for measuring, _ in cases.values()))
    for (name, (_, target)), count in zip(cases.items(), counts, strict=True):
        parts = ", ".join(f"{kind} {number:.0f}" for kind, number in count.most_common())
        report(f"{name} ({parts})", count.total(), "actions an hour", at_most=target)


async def _hourly(*, budget=None, watcher=None, asks=False):
    async with fresh_rig(metrics_port := free_port(), keep=False) as rig, AsyncExitStack() as stack:
        # A process that waits costs more than one that was stopped, so this one is never stopped.
        rules = {"permissions": {"rules": [{"effect": "ask", "tools": ["shell"]}]}, "ask_wait_s": 3600}
        CLAUDE.spawn(rig, CLAUDE.table(rig, **rules if asks else {}), heartbeat_timeout_s=None)
        steps = []
        run = await rig.start(lambda seen: steps.append(seen.step) or _step(seen.step), budget=budget)
        await (status_when(run, phase="awaiting_approval") if asks else until(lambda: steps))
        if watcher:
            (own := rig.folder / "watcher").mkdir()
            watch = _watch(
                rig,
                await stack.enter_async_context(Terminal(own, own, rig.state)),
                run,
                watcher,
            )
            stack.callback(lambda: (watch.kill(), watch.wait()))
        await asyncio.sleep(SETTLE_S)
        before, began, steps_before = await _billed(rig, metrics_port), time.monotonic(), len(steps)
        await asyncio.sleep(WINDOW_S)
        billed, hours = await _billed(rig, metrics_port) - before, (time.monotonic() - began) / 3600
        assert asks or len(steps) - steps_before >= 0.8 * WINDOW_S / STEP_S, "the CLI did not keep working"
        assert not watcher or watch.poll() is None, "the watcher ended"
        await run.cancel()
        await run.result()
    return Counter({kind: number / hours for kind, number in billed.items()})


def _step(number):
    """Its text streams for half of a step, and its command takes the rest."""
    command, text = f"sleep {STEP_S / 2 - 0.3}; touch {number}", f"This is step {number} of the work. " * 10
    return CLAUDE.shell(command, text=text, pause=lambda: time.sleep(STEP_S / 2))


def _watch(rig, user, run, where):
    """`outpost-temporal watch`. To be on another machine, it has an empty folder mounted over the store."""
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', rig.state / "store"]
    return subprocess.Popen(
        [*(hiding if where == "remote" else []), *user.program, "watch", run.id],
        cwd=user.cwd,
        env=user.env | {"TEMPORAL_ADDRESS": rig.address},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


async def _billed(rig, metrics_port):
    """All actions so far, by kind."""
    page = await asyncio.to_thread(urllib.request.urlopen, f"http://127.0.0.1:{metrics_port}/metrics")
    billed = Counter()
    for labels, number in re.findall(r"^service_requests{(.*)} (\S+)", page.read().decode(), re.M):
        label = dict(re.findall(r'(\w+)="([^"]*)"', labels))
        if (label["service_name"], label.get("namespace")) == ("frontend", "default"):
            billed[BILLED_CALLS.get(label["operation"])] += float(number)
    assert billed["activities"], "the server's metrics were not understood"
    del billed[None]
    async for found in rig.client.list_workflows():
        async for event in rig.client.get_workflow_handle(
            found.id, run_id=found.run_id
        ).fetch_history_events():
            if (kind := event.WhichOneof("attributes").removesuffix("_event_attributes")) in BILLED_EVENTS:
                billed[kind] += 1
    return billed
