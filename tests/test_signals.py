"""Steering, approvals, budgets and cancellation."""

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import RawValue
from temporalio.worker import Replayer

from outpost_temporal import Budget, Price, Repository, Tokens, tools
from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.waiting import Gate, status_when, until


def deliveries(result):
    return [(steer.text, steer.delivery) for steer in result.steering]


async def test_steers_arrive_once_and_in_order_and_keep_a_finishing_model_going(rig):
    latch, gate = rig.latch(), Gate()
    run = await rig.start([shell(latch.command), Reply("Nearly.", pause=gate), DONE])
    await run.steer("early")
    await rig.serve()
    await latch.reached()
    for text, id in [("one", "a"), ("one again", "a"), ("two", None)]:
        await run.steer(text, id=id)
    latch.open()
    await gate.reached()
    await run.handle.signal("steer", "late")
    gate.open()
    result = await run.result()

    assert rig.last.prompts[1:] == ["early", "one", "two", "late"]
    assert deliveries(result) == [(text, "injected") for text in ("early", "one", "two", "late")]
    assert (result.text, result.turns) == ("Done.", 1)


async def test_malformed_signals_become_warnings(rig):
    await rig.serve(rig.agent(requires_approval=True))
    run = await rig.start()
    garbage = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{nope"))
    malformed = [
        ("steer", [7]),
        ("steer", []),
        ("steer", [{"txt": "hello"}]),
        ("steer", [garbage]),
        ("steer", ["\ud800"]),
        ("approve", ["a", "b"]),
        ("approve", [{"id": "7.0"}]),
        ("set_budget", [{"usd": -1}]),
    ]
    for name, arguments in malformed:
        await run.handle.signal(name, args=arguments)
    status = await status_when(run, phase="awaiting_approval")
    await run.handle.signal("approve")

    assert len(status.warnings) >= 6 and any("did you mean 'text'" in warning for warning in status.warnings)
    result = await run.result()
    assert (result.outcome, result.steering) == ("succeeded", [])


async def test_an_agent_with_a_shell_on_the_host_waits_for_approval_before_anything_is_made(rig):
    agents = {
        "shell": rig.agent(requires_approval=None),
        "reader": rig.agent(requires_approval=None, tools=tools.files),
    }
    await rig.serve(agents=agents)
    assert (await rig.run(agent="reader")).outcome == "succeeded"

    run = await rig.start(agent="shell")
    status = await status_when(run, phase="awaiting_approval")
    assert [approval.id for approval in status.pending_approvals] == ["start"]
    assert rig.clones() == []
    await run.deny(by="ops", reason="Not today")

    error = await failure_of(run)
    assert error.code == "denied" and "by ops: Not today" in error.message
    assert len(rig.model.requests) == 1


async def test_an_approval_sent_before_any_worker_runs_counts(rig):
    run = await rig.start()
    await run.approve()
    await rig.serve(rig.agent(requires_approval=True))
    assert (await run.result()).outcome == "succeeded"


async def test_a_spent_budget_stops_the_next_request_but_returns_a_paid_answer(rig):
    await rig.serve(rig.agent(price=Price(input=1000, cached=0, output=4000)))
    error = await rig.fail(lambda seen: shell("echo >> ran"), budget=Budget(usd=0.2))

    assert error.code == "budget" and "usd is 0.2 of 0.2" in error.message
    assert rig.repo.show(error.result.branch, "ran") == "\n\n"
    assert (await rig.run([DONE], budget=Budget(total=1))).text == "Done."


async def test_failed_attempts_count_against_the_budget(rig):
    await rig.serve()
    attempts = iter([Reply("Cut", usage=Tokens(input=800), cut=True), shell("true", usage=Tokens(input=300))])
    error = await rig.fail(lambda seen: next(attempts), budget=Budget(input=1000))
    assert (error.code, error.result.usage.input, len(rig.model.requests)) == ("budget", 1100, 2)


async def test_retries_stop_when_they_have_spent_the_budget(rig):
    await rig.serve()
    error = await rig.fail([Reply("Cut", usage=Tokens(input=600), cut=True)], budget=Budget(input=1000))
    assert (error.code, error.result.usage.input) == ("budget", 1200)


async def test_unreported_usage_stops_a_budget_that_says_so(rig):
    await rig.serve()
    error = await rig.fail([shell("true", usage=None), DONE], budget=Budget(on_incomplete="stop"))
    assert (error.code, len(rig.model.requests)) == ("budget", 1)


async def test_budget_steering_and_approval_survive_continue_as_new_and_replay(rig):
    await rig.serve(rig.agent(requires_approval=True, budget=Budget(input=900)), max_history_events=20)
    run = await rig.start([*[shell("echo >> ran")] * 5, DONE], budget=Budget(input=300, on_exhausted="pause"))
    for number in range(8):
        await status_when(run, phase="awaiting_approval")
        await run.steer(f"steer {number}", id=str(number))
    assert len(await rig.histories(run)) > 1
    await run.approve()

    assert (await status_when(run, phase="awaiting_budget")).usage.input == 300
    await run.steer("a repeat", id="0")
    await run.steer("while paused")
    await run.set_budget(Budget(input=901))
    assert "ceiling" in (await status_when(run, phase="awaiting_budget")).warnings[0]
    await run.set_budget(Budget(input=900))
    result = await run.result()

    assert rig.last.prompts[1:] == [*(f"steer {number}" for number in range(8)), "while paused"]
    assert (result.usage.input, rig.repo.show(result.branch, "ran")) == (600, "\n" * 5)
    histories = await rig.histories(run)
    assert len(histories) > 4
    for history in histories:
        await Replayer(workflows=[], plugins=[rig.plugin()]).replay_workflow(history)


STUBBORN = "sh -c 'trap \"\" TERM; while :; do sleep 1; done' & setsid sleep 600 & env -i sleep 600 & "


async def test_cancelling_ends_the_whole_tree_keeps_the_work_and_spares_other_dispatches(rig):
    await rig.serve()
    mine, theirs = rig.latch(), rig.latch()
    commands = {
        "mine": f"touch kept; {STUBBORN} {mine.command}",
        "theirs": f"{theirs.command}; echo survived",
    }
    rig.model.script = lambda seen: DONE if seen.step else shell(commands[seen.prompts[0]])
    run, other = await rig.start(brief="mine"), await rig.start(brief="theirs")
    await mine.reached(), await theirs.reached()
    tree = await rig.process_tree(run)
    await run.steer("never heard")

    await run.cancel()
    result = await run.result()

    assert (await run.handle.describe()).status == WorkflowExecutionStatus.CANCELED
    assert (result.outcome, deliveries(result)) == ("cancelled", [("never heard", "undelivered")])
    assert "kept" in rig.repo.files(result.branch)
    assert len(tree) >= 5 and rig.alive(tree) == []
    theirs.open()
    await other.result()
    assert rig.last.results == ["survived"]
    await rig.assert_nothing_left(run)


async def test_cancelling_a_model_request_counts_what_it_had_spent(rig):
    await rig.serve()
    gate = Gate()
    run = await rig.start([Reply("Thinking aloud", pause=gate)])
    await anext(event async for event in run.events() if event.kind == "text-delta")
    await run.cancel()
    result = await run.result()
    gate.open()
    assert (result.outcome, result.usage.input, result.usage.complete) == ("cancelled", 100, False)


@pytest.mark.parametrize("stage", ["approval", "setup"])
async def test_cancelling_before_the_agent_starts_leaves_nothing(rig, stage):
    latch = rig.latch()
    repository = Repository(path=rig.repo.path, setup=[f"touch junk; {latch.command}"])
    await rig.serve(rig.agent(requires_approval=stage == "approval"), repository=repository)
    run = await rig.start()
    await (latch.reached() if stage == "setup" else status_when(run, phase="awaiting_approval"))
    await run.cancel()
    result = await run.result()
    assert (result.outcome, result.branch) == ("cancelled", None)
    await rig.assert_nothing_left(run)


async def test_the_sweep_saves_and_cleans_up_after_a_terminated_workflow_even_if_its_id_is_reused(rig):
    await rig.serve(sweep_s=0.2, max_history_events=20)
    first, second = rig.latch(), rig.latch()
    run = await rig.start([shell("true"), shell(f"touch kept; {first.command}")], id=f"swept-{rig.queue}")
    await first.reached()
    tree = await rig.process_tree(run)
    await run.handle.terminate()
    again = await rig.start([shell(second.command), DONE], id=run.id, branch="other")
    await second.reached()

    await until(lambda: len(rig.clones()) == 1)
    assert "kept" in rig.repo.files(f"outpost/{run.id}") and rig.alive(tree) == []
    second.open()
    assert (await again.result()).outcome == "succeeded"
