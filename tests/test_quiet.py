"""A dispatch heartbeats and reports rarely, and still goes on at once after a kill."""

import asyncio
import signal

import pytest
from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from outpost_temporal import Budget, Usage
from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.calls import Progress
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.event_stream import EventStream
from outpost_temporal.file_watch import wait_for, watching
from outpost_temporal.host.settings import Settings
from tests.rig.rig import DONE, shell
from tests.rig.waiting import status_when, until


class Swallowing(Interceptor):
    """Keeps the result of the first attempt of one activity from the server."""

    def __init__(self, name):
        self._name = name

    def intercept_activity(self, next):
        name = self._name

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                output = await super().execute_activity(input)
                if (activity.info().activity_type, activity.info().attempt) == (name, 1):
                    activity.raise_complete_async()
                return output

        return Inbound(next)


async def pending(run):
    (only,) = (await run.handle.describe()).raw_description.pending_activities
    return only


@pytest.mark.parametrize("heir", ["started later", "already running"])
async def test_a_dead_workers_activity_is_retried_without_its_heartbeat_timeout(rig, heir):
    latch = rig.latch()
    first = rig.spawn(heartbeat_timeout_s=None)
    run = await rig.start([shell(latch.command), DONE])
    await latch.reached()
    assert (await pending(run)).activity_options.heartbeat_timeout.seconds == 150
    if heir == "started later":
        await first.stop()
    await rig.serve(sweep_s=0.1)
    if heir == "already running":
        await asyncio.sleep(1)  # Time for it to take a living worker's activity by mistake.
        assert (await pending(run)).attempt == 1
        await first.stop()

    await until(lambda: rig.has_retrying_activity(run))
    assert (await pending(run)).last_failure.message == "Its worker has stopped."
    latch.open()
    assert (await run.result()).outcome == "succeeded" and latch.starts == 1


async def test_an_activity_whose_result_was_lost_on_the_way_is_retried(rig):
    await rig.serve(sweep_s=0.1, interceptors=[Swallowing("OutpostRunTool")])
    run = await rig.start([shell("echo once >>made"), DONE])
    assert rig.repo.show((await run.result()).branch, "made") == "once\n"
    assert b"Its worker has stopped." in await rig.history_bytes(run)


@pytest.mark.slow
async def test_a_lost_host_is_left_after_host_timeout_s_and_no_sooner(rig):
    latch, config = rig.latch(), {"store": (rig.folder / "store").as_uri(), "host_timeout_s": 30}
    first = rig.spawn(heartbeat_timeout_s=None, **config)
    run = await rig.start([shell(latch.command), DONE])
    await latch.reached()
    await first.stop(signal.SIGKILL)
    await rig.serve(state_dir=rig.folder / "second", **config)
    await status_when(run, phase="awaiting_host")
    # Of the 30 s, the heartbeat timeout took 5 more than usual, and the wait for a worker 15.
    assert (await pending(run)).activity_options.schedule_to_close_timeout.seconds == 10


@pytest.mark.parametrize(
    ("settings", "timeout_s"),
    [
        ({}, 150),
        ({"heartbeat_timeout_s": 10}, None),
        ({"store": "file:///store", "host_timeout_s": 60}, 30),
        ({"store": "file:///store", "host_timeout_s": 1}, 10),
    ],
)
def test_heartbeats_are_rare_only_where_no_setting_asks_for_more(settings, timeout_s):
    assert Settings(**settings).quiet_heartbeat_timeout_s == timeout_s


def test_progress_is_urgent_only_for_a_person_a_steer_or_an_allowance_that_runs_low():
    def progress(tokens=100, injected=(), **keys):
        usage = Usage.of("model", Tokens(input=tokens))
        return Progress(dispatch="d", key=1, usage=usage, injected=list(injected), action=f"{tokens}", **keys)

    def is_urgent(now):
        return now.is_urgent_after(progress(), Allowance(bounds={"total": 1100}, renewable=True))

    assert not is_urgent(progress(599)) and is_urgent(progress(600))
    assert is_urgent(progress(injected=[0])) and is_urgent(progress(asks=(Approval(id="1", summary="ls"),)))


async def test_a_task_is_woken_when_its_file_is_made_grows_or_goes(tmp_path):
    file, news = tmp_path / "file", asyncio.Event()
    with watching([file], news):
        for change in (file.touch, lambda: file.write_text("more"), file.unlink):
            assert not await wait_for(news, 0.25)
            change()
            assert await wait_for(news, 60)


@pytest.mark.parametrize("where", ["the same machine", "another machine"])
async def test_a_watcher_hears_of_each_phase_as_it_begins(rig, monkeypatch, where):
    if where == "another machine":
        monkeypatch.setattr(EventStream, "_local_path", lambda *_: None)
    await rig.serve(rig.agent(requires_approval=True), watch_every_s=0.2)
    run = await rig.start([shell("true"), DONE], budget=Budget(input=100, on_exhausted="pause"))
    seen = []
    async for event in run.events():
        seen.append(event.phase if event.kind == "phase" else event.kind)
        if seen[-1] == "awaiting_approval":
            await run.approve()
        elif seen[-1] == "awaiting_budget":
            await run.set_budget(Budget(input=1000))

    shown = [each for each in seen if each in ("step", "running", "closing", "closed") or "awaiting" in each]
    assert shown == [
        "awaiting_approval",
        "running",
        "step",
        "awaiting_budget",
        "running",
        "step",
        "closing",
        "closed",
    ]


async def test_a_watcher_on_the_same_machine_needs_no_worker_once_it_has_found_the_journal(rig):
    latch = rig.latch()
    worker = rig.spawn()
    run = await rig.start([shell(latch.command), DONE])
    events = run.events()
    await anext(events)
    latch.open()
    await run.result()
    await worker.stop()
    assert [event.kind async for event in events][-1] == "closed"
