"""The rules of docs/upgrades.md that concern workers which differ, in release or in config."""

import asyncio
import json
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.worker import Worker

from outpost_temporal import Permissions, Rule, events
from outpost_temporal.activities import handlers
from outpost_temporal.domain import guards
from outpost_temporal.domain.calls import Address, Page, ReadJournal
from outpost_temporal.harness import prompt
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.harness.tools import shell as shell_tools
from outpost_temporal.wire import decode, terse
from tests.rig import release
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.waiting import status_when, until


async def worker(rig, identity, **settings):
    """A worker in this process, which the test starts and stops."""
    client = await Client.connect(rig.address, plugins=[rig.plugin(**settings)], identity=identity)
    return Worker(client, task_queue=rig.queue, build_id="test")


@pytest.mark.parametrize("state", ["state", "another"], ids=["one host", "two hosts"])
@pytest.mark.parametrize("entry", ["agent", "repository"])
async def test_an_entry_that_only_one_of_two_workers_has_runs_every_time(rig, entry, state):
    newer = {
        "agents": {"coder": rig.agent(), "new": rig.agent(evaluators=[lambda request: None])},
        "repositories": {"shop": rig.repo.path, "new": rig.repo.path},
    }
    await rig.enter_async_context(await worker(rig, "older", state_dir=rig.folder / state))
    await rig.enter_async_context(await worker(rig, "newer", **newer))
    names = {"agent": "coder", "repository": "shop", entry: "new"}
    results = await asyncio.gather(*(rig.run(**names) for _ in range(12)))
    assert [getattr(result, entry) for result in results] == ["new"] * 12


async def test_a_worker_with_no_peers_refuses_an_unknown_name_at_its_first_attempt(rig):
    await rig.serve()
    run = await rig.start(agent="codr")
    assert "did you mean 'coder'" in (await failure_of(run)).message
    (history,) = await rig.histories(run)
    assert max(event.activity_task_started_event_attributes.attempt for event in history.events) == 1


@pytest.fixture
def guarded(monkeypatch):
    """This process becomes a later release, whose plans all rely on a guard."""
    make_plan = handlers.make_plan

    async def plan_with_guard(*arguments, **options):
        return (await make_plan(*arguments, **options)).model_copy(update={"guards": ("airbag",)})

    monkeypatch.setattr(handlers, "make_plan", plan_with_guard)
    monkeypatch.setattr(guards, "SUPPORTED", guards.SUPPORTED | {"airbag"})


def identities(histories, event_type, attributes):
    found = [event for history in histories for event in history.events if event.event_type == event_type]
    return {getattr(event, attributes).identity.split()[0] for event in found}


OLDER_WORKERS = pytest.mark.parametrize(
    "spawn_older",
    [
        pytest.param(release.spawn, marks=pytest.mark.needs("release"), id="0.1.0"),
        pytest.param(lambda rig, **config: rig.spawn(**config), id="this-release"),
    ],
)


@OLDER_WORKERS
async def test_a_dispatch_with_a_guard_waits_for_a_worker_that_has_it(rig, guarded, spawn_older):
    latch, steps = rig.latch(), [shell(f"echo {number} >> steps") for number in range(5)]
    settings = {"heartbeat_timeout_s": 3, "max_history_events": 20}
    async with await worker(rig, "later", **settings):
        run = await rig.start([shell(latch.command), *steps, DONE])
        await latch.reached()
    older = spawn_older(rig, **settings)
    await run.steer("This gives the older worker a workflow task.")

    async def older_has_failed_a_task():
        last = (await rig.histories(run))[-1:]
        failed = EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED
        return identities(last, failed, "workflow_task_failed_event_attributes") - {"later"}

    await until(older_has_failed_a_task)
    latch.open()
    async with await worker(rig, "later", **settings):
        result = await run.result()

    assert older.process.poll() is None
    assert (rig.repo.show(result.branch, "steps"), latch.starts) == ("0\n1\n2\n3\n4\n", 1)
    histories = await rig.histories(run)
    assert len(histories) > 2
    for event_type, attributes in (
        (EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED, "workflow_task_completed_event_attributes"),
        (EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED, "activity_task_completed_event_attributes"),
    ):
        assert identities(histories, event_type, attributes) == {"later"}


@pytest.mark.needs("release")
async def test_0_1_fails_only_its_task_on_a_guarded_plan_or_state_and_does_not_sweep_it(rig, guarded):
    latch = rig.latch()
    async with await worker(rig, "later", max_history_events=20):
        run = await rig.start([shell("touch work"), shell(latch.command)])
        await latch.reached()
    await run.handle.terminate()

    first, continued, *_ = await rig.histories(run)
    (rig.folder / "histories.json").write_text(json.dumps([first.to_json(), continued.to_json()]))
    replay = """
        import asyncio, json
        from temporalio.client import WorkflowHistory
        from temporalio.worker import Replayer
        for history in json.load(open(sys.argv[1])):
            replayer = Replayer(workflows=[], plugins=[outpost_temporal.OutpostPlugin()])
            replaying = replayer.replay_workflow(WorkflowHistory.from_json("x", history), raise_on_replay_failure=False)
            print(json.dumps(str(asyncio.run(replaying).replay_failure)))
    """
    printed = await release.python(replay, rig.folder / "histories.json")
    on_plan, on_state = (line for line in printed.splitlines() if line.startswith('"'))
    # Had it decided to fail the dispatch, the replay would report a command that the history lacks.
    assert "validation errors for Plan" in on_plan and "validation error for Request" in on_state

    older = release.spawn(rig)
    await until(lambda: "could not sweep" in older.log.read_text())
    assert rig.repo.branches() == ["main"]
    await rig.serve()
    await until(lambda: not rig.clones())
    assert "work" in rig.repo.files(f"outpost/{run.id}")


async def test_a_kind_of_event_that_0_1_lacks_goes_only_to_a_reader_that_asks(rig):
    await rig.serve()
    run = await rig.start([DONE])
    await run.result()
    status = await run.status()

    as_0_1_asks = [terse(ReadJournal(after=0, wait_s=0)), terse(Address(name=status.journal))]
    page = await rig.client.execute_activity(
        ReadJournal.activity(),
        args=as_0_1_asks,
        id=rig.queue,
        task_queue=status.host,
        result_type=RawValue,
        schedule_to_close_timeout=timedelta(seconds=60),
    )
    everything = [event async for event in run.events()]
    assert isinstance(everything[0], events.PhaseChanged)
    assert decode(Page, page).events == [event for event in everything if event.kind != "phase"]


def told(seen):
    return seen.system, seen.body["tools"]


@pytest.mark.needs("release")
async def test_a_conversation_begun_on_0_1_keeps_its_prompt_tools_and_shell(rig, monkeypatch):
    which_shell = shell('echo "${BASH_VERSION:+bash} $(readlink /proc/$$/exe)"')
    older = release.spawn(rig)
    await rig.run([which_shell, DONE], id="first")
    before = rig.last
    await older.stop()

    pretend_an_upgrade(monkeypatch)
    await rig.serve()
    await rig.run([None, None, which_shell, DONE], continuation="first")
    assert told(rig.last) == told(before)
    assert rig.last.results == before.results * 2


async def test_a_conversation_keeps_the_prompt_and_tools_that_it_began_with(rig, monkeypatch):
    await rig.serve()
    with monkeypatch.context() as release_of_the_day:
        pretend_an_upgrade(release_of_the_day)
        await rig.run([DONE], id="first")
    before = rig.last
    assert before.system.startswith("A later prompt.") and "A later description." in str(before.body["tools"])

    await rig.run([None, DONE], continuation="first")
    assert told(rig.last) == told(before)
    await rig.run([DONE])
    assert rig.last.system.startswith(prompt.GUIDANCE) and "later" not in str(rig.last.body["tools"])


def pretend_an_upgrade(monkeypatch):
    (tool,) = shell_tools
    monkeypatch.setattr(prompt, "GUIDANCE", "A later prompt.")
    monkeypatch.setattr(tool, "spec", ToolSpec(tool.name, "A later description.", tool.spec.schema))


async def test_a_refused_signal_is_in_the_status_as_data(rig):
    await rig.serve(
        rig.agent(tools=[*shell_tools], harness={"permissions": Permissions(rules=[Rule(effect="ask")])})
    )
    run = await rig.start([shell("true"), DONE])
    await status_when(run, phase="awaiting_approval")
    for _ in range(2):
        await run.approve("no-such-call")
    await run.handle.signal("set_budget", {"usdd": 1})
    refusals = (await run.status()).refusals
    assert [(each.number, each.signal, each.id) for each in refusals] == [
        (1, "approve", "no-such-call"),
        (2, "approve", "no-such-call"),
        (3, "set_budget", None),
    ]
    await run.cancel()
    await run.result()
