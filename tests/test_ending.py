"""Everything ends: a wait shows its reason, and a cancel ends the workflow whatever hangs."""

import asyncio
import random
import subprocess

import pytest
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from outpost_temporal import Budget, wire
from outpost_temporal.activities import stalls
from outpost_temporal.testing import Fault, Reply
from outpost_temporal.workflows import cutoff
from tests.rig.rig import DONE, shell
from tests.rig.terminal import Terminal
from tests.rig.waiting import Gate, status_when, until
from tests.test_rounds import replay


async def waiting(run, words):
    async def matching():
        status = await status_when(run)
        return status.waiting_for and words in status.waiting_for.reason and status.waiting_for

    return await until(matching)


async def ui_details(run):
    from temporalio.api.sdk.v1 import WorkflowMetadata

    metadata = await run.handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    return metadata.current_details


async def signals_named(rig, run, name):
    events = [event for history in await rig.histories(run) for event in history.events]
    return [
        event for event in events if event.workflow_execution_signaled_event_attributes.signal_name == name
    ]


class Hanging(Interceptor):
    """Makes the activities with these names hang on a live worker, until they are taken out of `names`."""

    def __init__(self, *names):
        self.names, self.hung = set(names), 0

    def intercept_activity(self, next):
        outer = self

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                name = activity.info().activity_type.removeprefix("Outpost").removesuffix("Guarded")
                outer.hung += name in outer.names
                while name in outer.names:
                    activity.heartbeat()
                    await asyncio.sleep(0.1)
                return await super().execute_activity(input)

        return Inbound(next)

    async def serve(self, rig, agent=None, **settings):
        client = await Client.connect(rig.address, plugins=[rig.plugin(agent, **settings)])
        await rig.enter_async_context(
            Worker(client, task_queue=rig.queue, interceptors=[self], build_id="test")
        )
        rig.callback(self.names.clear)


@pytest.fixture
def short_cutoff(monkeypatch):
    monkeypatch.setattr(cutoff, "HOST_STEPS_S", 4)
    monkeypatch.setattr(cutoff, "RELEASES_S", 2)


async def test_a_wait_has_a_reason_that_lasts_through_continue_as_new_and_is_null_during_work(rig):
    latch = rig.latch()
    await rig.serve(rig.agent(requires_approval=True), max_history_events=20)
    run = await rig.start([shell(latch.command), DONE], budget=Budget(total=1, on_exhausted="pause"))
    asked = await waiting(run, "decision")
    while len(await rig.histories(run)) < 2:
        await run.handle.signal(wire.WAKE_SIGNAL)
    assert await waiting(run, "decision") == asked
    await run.approve()
    await latch.reached()
    assert (await run.handle.query("status"))["waiting_for"] is None
    assert "Waiting" not in await ui_details(run)
    latch.open()
    paused = await waiting(run, "budget")
    assert paused.since > asked.since

    async def ui_has_the_remedy():
        return paused.remedy in await ui_details(run)  # Not while it continues as new.

    await until(ui_has_the_remedy)
    await run.set_budget(Budget())
    await run.result()
    assert (await run.status()).waiting_for is None


async def test_status_says_that_a_restarted_worker_lacks_the_agent_until_it_is_back(rig):
    first, second = rig.latch(), rig.latch()
    worker = rig.spawn()
    run = await rig.start([shell(first.command), shell(second.command), DONE])
    await first.reached()
    await worker.stop()
    worker = rig.spawn(agents={"other": rig.table()})
    first.open()
    lacking = await waiting(run, "Agent coder is gone from the worker's config")
    assert "gone from the worker's config" in await ui_details(run)
    async with Terminal(rig.folder, rig.repo.path, rig.folder / "client") as cli:
        cli.env["TEMPORAL_ADDRESS"] = rig.address
        assert lacking.remedy in (await cli("status", run.id)).out
        await cli.spawn("watch", run.id).says("gone from the worker's config")
    assert (await waiting(run, "gone")).since == lacking.since
    assert len(await signals_named(rig, run, wire.STALL_SIGNAL)) <= 2  # However often it was tried.

    await worker.stop()
    rig.spawn()
    await second.reached()
    await status_when(run, waiting_for=None)
    second.open()
    assert (await run.result()).outcome == "succeeded"


async def test_a_retry_is_shown_until_an_attempt_gets_going(rig):
    gate, recovered = Gate(), []
    await rig.serve()
    run = await rig.start(lambda seen: Reply("Done.", pause=gate) if recovered else Fault(529, "Overloaded."))
    assert (await waiting(run, "Overloaded")).reason.startswith("Step 1: ask the model")
    recovered.append(True)
    await gate.reached()
    await status_when(run, waiting_for=None, phase="running")
    gate.open()
    await run.result()
    await replay(rig, run)


async def test_a_step_that_should_be_quick_and_hangs_is_named(rig, monkeypatch):
    monkeypatch.setattr(stalls, "OVERDUE_S", 0.1)

    async def ponder(request):
        await asyncio.Event().wait()

    await rig.serve(rig.agent(evaluators=[ponder]))
    run = await rig.start()
    await waiting(run, "Evaluate: It takes longer than usual")
    await run.cancel()
    assert (await run.result()).outcome == "cancelled"


@pytest.mark.parametrize(
    "step",
    ["Stop", "Close", *(pytest.param(step, marks=pytest.mark.slow) for step in ("Save", "Coordinate"))],
)
async def test_a_cancel_ends_a_dispatch_whichever_step_of_closing_hangs(rig, short_cutoff, step):
    latch, hanging = rig.latch(), Hanging()
    await hanging.serve(rig, rig.agent(max_concurrent=1), sweep_s=0.5)
    run = await rig.start([shell(f"touch kept; {latch.command}"), DONE])
    await latch.reached()
    (clone,) = rig.clones()
    hanging.names.add(step)
    await run.cancel()
    result = await run.result()

    warnings = " ".join(result.warnings)
    assert result.outcome == "cancelled" and "did not end in time" in warnings
    if step in ("Stop", "Save"):
        assert (
            result.branch is None and str(clone / "workspace") in warnings and f"outpost/{run.id}" in warnings
        )
    await until(lambda: not rig.clones())
    assert "kept" in rig.repo.files(f"outpost/{run.id}")
    await rig.assert_nothing_left(run)
    await replay(rig, run)


async def test_a_cancel_ends_a_closing_that_already_hangs(rig, short_cutoff):
    hanging = Hanging("Close")
    await hanging.serve(rig, sweep_s=0.5)
    run = await rig.start([shell("touch kept"), DONE])
    await until(lambda: hanging.hung)
    await run.cancel()
    result = await run.result()
    assert result.outcome == "succeeded" and "kept" in rig.repo.files(result.branch)
    assert "Close the workspace" in result.warnings[0]
    await until(lambda: not rig.clones())
    await replay(rig, run)


async def test_a_cancel_stops_the_agent_and_ends_while_the_store_is_down(rig, short_cutoff):
    latch, store = rig.latch(), rig.folder / "shared"
    await rig.serve(store=store.as_uri(), sweep_s=0.5)
    run = await rig.start([shell(f"touch kept; {latch.command}"), shell("ls kept"), DONE])
    await latch.reached()
    tree = await rig.process_tree(run)
    store.rename(rig.folder / "away")
    store.touch()
    await run.cancel()
    assert "not saved yet" in " ".join((await run.result()).warnings)
    assert rig.alive(tree) == []

    store.unlink()
    (rig.folder / "away").rename(store)
    again = await rig.start(brief="Go on.", continuation=run.id)
    assert "kept" in rig.repo.files((await again.result()).branch)
    assert "Sweep" in await rig.summaries(again)


@pytest.mark.needs("root")
@pytest.mark.parametrize("lacking", [pytest.param("bytes", marks=pytest.mark.slow), "inodes"])
async def test_a_cancel_ends_on_a_full_disk_and_the_work_is_saved_once_there_is_room(
    rig, short_cutoff, lacking
):
    rig.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,nr_inodes=600", "tmpfs", rig.state], check=True)
    rig.callback(subprocess.run, ["umount", "--lazy", rig.state])
    latch, ballast = rig.latch(), rig.state / "ballast"
    await rig.serve(sweep_s=0.5)
    run = await rig.start([shell(f"touch kept; {latch.command}"), DONE])
    await latch.reached()
    (clone,) = rig.clones()
    ballast.mkdir()
    fill = "cp /dev/zero all" if lacking == "bytes" else "seq 600 | xargs touch"
    subprocess.run(fill, shell=True, cwd=ballast, capture_output=True)
    await run.cancel()
    result = await run.result()
    assert result.outcome == "cancelled" and str(clone / "workspace") in " ".join(result.warnings)

    subprocess.run(["rm", "-r", ballast], check=True)
    await until(lambda: not rig.clones())
    assert "kept" in rig.repo.files(f"outpost/{run.id}")


async def test_a_cancel_waits_host_timeout_s_for_a_lost_host_and_says_where_the_work_is(rig):
    latch = rig.latch()
    worker = rig.spawn(host_timeout_s=6, heartbeat_timeout_s=2)
    run = await rig.start([shell(f"touch kept; {latch.command}"), DONE])
    await latch.reached()
    (clone,), host = rig.clones(), (await run.status()).host
    await worker.stop()
    await rig.serve(state_dir=rig.folder / "other")
    await waiting(run, f"No worker serves host {host}")
    await run.cancel()
    result = await run.result()

    assert (result.outcome, result.branch) == ("cancelled", None)
    assert f"on host {host}, in {clone / 'workspace'}" in result.warnings[-1]
    await replay(rig, run)
    await rig.serve()
    await until(lambda: not rig.clones())
    assert "kept" in rig.repo.files(f"outpost/{run.id}")


@pytest.mark.slow
async def test_work_is_saved_when_a_dispatch_ends_in_the_middle_of_a_takeover(rig, monkeypatch):
    from outpost_temporal.host import lifecycle

    latch, settings = rig.latch(), {"store": (rig.folder / "shared").as_uri(), "host_timeout_s": 5}
    worker = rig.spawn(**settings)
    run = await rig.start([shell("touch kept"), shell(latch.command), DONE])
    await latch.reached()
    await worker.stop()
    restore, restores = lifecycle.restore, []

    async def hang_once(dispatch):
        restores.append(dispatch)
        await (asyncio.Event().wait() if len(restores) == 1 else restore(dispatch))

    monkeypatch.setattr(lifecycle, "restore", hang_once)
    await rig.serve(state_dir=rig.folder / "other", sweep_s=0.5, **settings)
    await until(lambda: restores)
    await run.handle.terminate()
    await until(lambda: not list(rig.folder.glob("other/work/*/*")))
    assert "kept" in rig.repo.files(f"outpost/{run.id}")


async def test_steers_full_of_control_characters_cross_continue_as_new(rig):
    alphabet = [chr(code) for code in (*range(1, 8), *range(14, 28))]
    texts = ["".join(random.Random(seed).choices(alphabet, k=2048)) for seed in range(128)]
    await rig.serve(rig.agent(requires_approval=True), max_history_events=100)
    run = await rig.start([DONE])
    await status_when(run, phase="awaiting_approval")
    for text in texts:
        await run.steer(text)
    await status_when(run)
    runs = len(await rig.histories(run))
    while len(await rig.histories(run)) == runs:
        await run.handle.signal(wire.WAKE_SIGNAL)
        await status_when(run, phase="awaiting_approval")
    await run.approve()
    assert {steer.delivery for steer in (await run.result()).steering} == {"injected"}
    assert rig.last.prompts[1:] == texts
