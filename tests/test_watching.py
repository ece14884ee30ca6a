"""The event stream, and those who observe it."""

import asyncio
import signal
from datetime import timedelta

import pytest
from temporalio.service import RPCError

from examples.mycli import MyCli
from outpost_temporal import Agent
from tests.rig.adapters import MYCLI
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import until


async def first(run, kind):
    return await anext(event async for event in run.events() if event.kind == kind)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
async def test_a_restart_neither_loses_nor_repeats_events_for_a_client_or_an_observer(rig, how):
    log, latch = rig.folder / "events", rig.latch()
    config = {"observe": ["tests.rig.user_code:log_event"], "environment": {"EVENT_LOG": str(log)}}
    worker = rig.spawn(**config)
    write = calls(("write_file", {"path": "new", "content": ""}))
    run = await rig.start([write, shell(f"echo before; {latch.command}; echo after; sleep 0.5"), DONE])

    async def collect():
        return [event async for event in run.events()]

    watching = asyncio.create_task(collect())
    output = await first(run, "tool-output")
    await until(lambda: log.exists() and f" {output.cursor}\n" in log.read_text())
    await worker.stop(how)
    rig.spawn(**config)
    latch.open()
    await run.result()
    history, events = await rig.history_bytes(run), await watching

    assert events == await collect() and history == await rig.history_bytes(run)
    call = [event for event in events if event.kind == "tool"][1]
    assert (
        "".join(
            event.text for event in events if event.kind == "tool-output" and event.call_id == call.call_id
        )
        == "before\nafter\n"
    )
    assert [event.paths for event in events if event.kind == "file-change"] == [["new"]]
    await until(lambda: not list(rig.state.glob("observers/*")))
    assert log.read_text().splitlines() == [f"{run.id} {event.cursor}" for event in events]


async def test_events_wait_for_a_worker_that_has_yet_to_start(rig, monkeypatch):
    run, refusals = await rig.start([DONE]), []
    query = run.handle.query

    async def impatient(*arguments, **options):
        try:
            return await query(*arguments, **options, rpc_timeout=timedelta(seconds=2))
        except RPCError as error:
            refusals.append(error)
            raise

    monkeypatch.setattr(run.handle, "query", impatient)
    watching = asyncio.create_task(first(run, "text"))
    await until(lambda: refusals)
    await rig.serve()
    assert (await watching).text == "Done."


async def test_a_slow_or_failing_observer_changes_nothing_and_holds_up_no_other(rig):
    seen, release = [], asyncio.Event()

    async def slow(dispatch_id, event):
        await release.wait()

    await rig.serve(observe=[slow, lambda *_: 1 / 0, lambda dispatch_id, event: seen.append(event.kind)])
    assert (await rig.run()).outcome == "succeeded"
    await until(lambda: "closed" in seen)
    release.set()


@pytest.mark.parametrize("verbose", [False, True])
async def test_whole_requests_and_every_raw_line_appear_only_when_verbose(rig, verbose):
    agents = {"loop": rig.agent(), "cli": Agent(MyCli(binary=MYCLI), requires_approval=False)}
    await rig.serve(agents=agents, verbose=verbose)
    loop, cli = (
        await rig.start(agent="loop"),
        await rig.start(agent="cli", brief="echo Welcome; say Hi; printf oops >&2"),
    )

    exchanges = [event async for event in loop.events() if event.kind.startswith("model-")]
    assert [event.kind for event in exchanges] == ["model-request", "model-response"] * verbose
    assert not verbose or exchanges[0].body["messages"][0]["blocks"][0]["text"] == "Fix the failing test."
    events = [event async for event in cli.events()]
    assert [event.line for event in events if event.kind == "raw"] == [
        "Welcome",
        *['{"type":"message","text":"Hi"}'] * verbose,
    ]
    assert [event.text for event in events if event.kind == "stderr"] == ["oops"]
