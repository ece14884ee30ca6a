"""Temporal's own reset, retry and signal-with-start give no false success, and lose no steer."""

import signal
import uuid
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from outpost_temporal import OutpostError, wire
from outpost_temporal.testing import Fault
from tests.rig.adapters import MYCLI
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.waiting import status_when, until
from tests.test_rounds import SECOND_TRY, checked, replay


async def reset_points(rig, run):
    """Every point to which the dispatch can be reset, as a run's id and an event's."""
    return [
        (history.run_id, event.event_id)
        for history in await rig.histories(run)
        for event in history.events
        if event.HasField("workflow_task_completed_event_attributes")
    ]


async def reset(rig, run, point):
    request = ResetWorkflowExecutionRequest(
        namespace=rig.client.namespace,
        workflow_execution=WorkflowExecution(workflow_id=run.id, run_id=point[0]),
        workflow_task_finish_event_id=point[1],
        request_id=str(uuid.uuid4()),
    )
    await rig.client.workflow_service.reset_workflow_execution(request)
    return rig.outpost.attach(run.id)


async def ending(run):
    try:
        return await run.result()
    except OutpostError as error:
        return error.result


def was_refused(result):
    return result.outcome == "failed" and "Temporal reset" in result.error.message


@pytest.mark.parametrize("history", [None, pytest.param(20, marks=pytest.mark.slow)])
async def test_a_reset_of_an_ended_dispatch_to_any_point_fails_at_once_or_repeats_its_result(rig, history):
    await rig.serve(repository=checked(rig), max_history_events=history)
    run = await rig.start(SECOND_TRY)
    first = await run.result()
    outcomes = []
    for point in await reset_points(rig, run):
        result = await ending(await reset(rig, run, point))
        assert was_refused(result) or result == first, point
        assert (result.branch, result.head) == (first.branch, first.head), point
        assert result.check is None or result.check.passed, point
        outcomes.append(result.outcome)

    # Only a run that had nothing left to do but close can succeed.
    assert outcomes == ["failed"] * (len(outcomes) - 1) + ["succeeded"]
    assert rig.repo.git("rev-parse", first.branch).strip() == first.head
    assert (len(rig.model.requests), rig.repo.branches(), rig.clones()) == (4, ["main", first.branch], [])
    await replay(rig, run)


@pytest.mark.parametrize(
    "at", [0, 3, -1, *(pytest.param(at, marks=pytest.mark.slow) for at in (1, 2, 4, 5, 6, 7, 8))]
)
async def test_a_reset_of_a_running_dispatch_stops_it_and_keeps_its_work_for_a_continuation(rig, at):
    latch = rig.latch()
    await rig.serve(repository=checked(rig))
    run = await rig.start([*SECOND_TRY[:2], shell(f"touch second; {latch.command}"), *SECOND_TRY[2:]])
    await latch.reached()
    tree, points = await rig.process_tree(run), await reset_points(rig, run)
    steers = ["Never heard."] if at else []  # With no signal, the first task of a run hides its reset best.
    for text in steers:
        await run.steer(text)
    again = await reset(rig, run, points[at])
    result = await ending(again)

    assert was_refused(result) and "continuation" in result.error.message
    assert await ending(run) == result
    assert [steer.text for steer in result.steering if steer.delivery == "undelivered"] == steers
    assert (result.check, rig.alive(tree)) == (None, [])
    assert {"first", "second"} < set(rig.repo.files(result.branch))
    await rig.assert_nothing_left(again)
    assert rig.repo.show((await rig.run(continuation=run.id)).branch, "calc.py") == FIXED
    assert latch.starts == 1


async def test_a_reset_does_not_wait_for_a_clis_turn(rig):
    latch = rig.latch()
    rig.spawn({"cli": "examples.mycli:MyCli", "binary": MYCLI, "requires_approval": False})
    run = await rig.start(brief=f"touch kept; {latch.command}")
    await latch.reached()
    await run.handle.signal(wire.WAKE_SIGNAL)  # For a point at which the turn is already running.
    await until(lambda: has_point_after_a_signal(rig, run))
    again = await reset(rig, run, (await reset_points(rig, run))[-1])
    result = await ending(again)
    assert was_refused(result) and not result.usage.complete and "kept" in rig.repo.files(result.branch)
    await rig.assert_nothing_left(again)


async def has_point_after_a_signal(rig, run):
    events = (await rig.histories(run))[-1].events
    signalled = any(event.HasField("workflow_execution_signaled_event_attributes") for event in events)
    return signalled and events[-1].HasField("workflow_task_completed_event_attributes")


async def test_a_reset_of_a_dispatch_that_never_had_a_workspace_runs_it(rig):
    await rig.serve(rig.agent(requires_approval=True), max_history_events=20)
    run = await rig.start([shell("touch new"), DONE])
    await status_when(run, phase="awaiting_approval")
    await run.steer("Kept.")
    await run.cancel()
    await run.result()

    again = await reset(rig, run, (await reset_points(rig, run))[0])
    await again.approve()
    result = await again.result()
    assert (result.outcome, rig.last.prompts[1:]) == ("succeeded", ["Kept."])
    assert "new" in rig.repo.files(result.branch)


async def test_a_cancel_is_not_lost_behind_signals_that_make_the_history_long(rig):
    settings = {"table": rig.table(requires_approval=True), "max_history_events": 40}
    worker = rig.spawn(**settings)
    run = await rig.start([shell("touch new"), DONE])
    await anext(event async for event in run.events() if event.kind == "phase" and "approval" in event.phase)
    await worker.stop(signal.SIGTERM)
    for number in range(40):
        await run.steer(f"Note {number}.")
    await run.cancel()

    rig.spawn(**settings)
    assert ((await run.result()).outcome, rig.model.requests) == ("cancelled", [])


async def start_with(rig, request={"brief": "Fix it."}, **options):  # noqa: B006
    await rig.client.start_workflow(
        wire.WORKFLOW_TYPE, request, id=rig.queue, task_queue=rig.queue, **options
    )
    return rig.outpost.attach(rig.queue)


RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=1), maximum_attempts=5)


async def test_a_retry_policy_does_not_repeat_a_failure(rig):
    await rig.serve()
    rig.model.script = [shell("touch kept"), Fault(401, "No.")]
    error = await failure_of(await start_with(rig, retry_policy=RETRY))
    assert "kept" in rig.repo.files(error.result.branch) and len(rig.model.requests) == 2


@pytest.mark.slow  # It waits for a timeout of Temporal's.
@pytest.mark.parametrize("history", [None, 20], ids=["from the request", "from carried state"])
async def test_the_retry_of_a_run_that_timed_out_fails_and_its_work_is_kept(rig, history):
    latch = rig.latch()
    await rig.serve(max_history_events=history, sweep_s=0.2)
    rig.model.script = [shell("touch first"), shell(f"touch second; {latch.command}"), DONE]
    run = await start_with(rig, retry_policy=RETRY, run_timeout=timedelta(seconds=30))
    await latch.reached()
    await run.steer("A retry would not know this.")
    error = await failure_of(run)

    assert (error.code, error.result.usage.complete) == ("timeout", False) and "retried" in error.message
    await until(lambda: not rig.clones())
    assert {"first", "second"} < set(rig.repo.files(f"outpost/{run.id}"))
    assert (latch.starts, len(rig.model.requests)) == (1, 2)


async def test_signal_with_start_at_each_stage_is_heard_once_or_reported(rig):
    """Each comment is sent from inside another kind of activity, before the workflow hears that it has ended."""
    request = {"brief": "Address the review.", "continuation": {"dispatch": rig.queue, "if_missing": "start"}}
    stages = ["Locate", "MakePlan", "Open", "AskModel", "Save", "Reopen", "RunCheck", "Close"]
    unsent = set(stages)

    async def comment(text):
        return await start_with(rig, request, start_signal="steer", start_signal_args=[text])

    class Commenting(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            output = await super().execute_activity(input)
            stage = activity.info().activity_type.removeprefix("Outpost").removesuffix("Guarded")
            if stage in unsent:
                unsent.remove(stage)
                await comment(stage)
            return output

    class Reviewer(Interceptor):
        def intercept_activity(self, next):
            return Commenting(next)

    client = await Client.connect(
        rig.address, plugins=[rig.plugin(repository=checked(rig, "true", rounds=0))]
    )
    await rig.enter_async_context(
        Worker(client, task_queue=rig.queue, interceptors=[Reviewer()], build_id="test")
    )
    rig.model.script = lambda seen: DONE
    result = await (await comment("first")).result()

    assert rig.last.prompts[1:] == ["first", *stages[:-1]]
    assert [steer.text for steer in result.steering if steer.delivery != "injected"] == ["Close"]
    assert "steers undelivered" in result.warnings[0]
    await (await comment("after")).result()
    assert rig.last.prompts[-1] == "after"
