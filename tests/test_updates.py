"""The controls as updates: what is confirmed takes effect, and what is refused leaves no trace."""

import asyncio

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowUpdateFailedError
from temporalio.common import RawValue
from temporalio.worker import Replayer

from outpost_temporal import Budget, OutpostError, PullRequest, Repository, tools
from outpost_temporal.domain.steering import MAX_PENDING_BYTES
from outpost_temporal.workflow import start_dispatch
from tests.rig import release
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import status_when, until
from tests.test_mixed_fleet import worker
from tests.test_pull_requests import FIX, when

ASK = calls(("ask_user", {"question": "Which colour?"}))


async def refusal(sending):
    with pytest.raises(OutpostError) as raised:
        await sending
    return f"{raised.value.code}: {raised.value.message}"


async def replay(rig, histories):
    for history in histories:
        await Replayer(workflows=[], plugins=[rig.plugin()]).replay_workflow(history)


async def test_a_refused_update_says_why_and_changes_neither_state_nor_history(rig):
    await rig.serve(rig.agent(requires_approval=True, budget=Budget(input=900)))
    run = await rig.start()
    await status_when(run, phase="awaiting_approval")
    await run.steer("one", id="a", confirm=True)

    async def at_rest():
        described = (await run.handle.describe()).raw_description
        return not described.pending_activities and not described.HasField("pending_workflow_task")

    await until(at_rest)
    before = await run.status(), len((await run.handle.fetch_history()).events)

    assert "conflict: No approval '7.0'" in await refusal(run.approve("7.0", confirm=True))
    assert "is an approval" in await refusal(run.answer("Red", id="start", confirm=True))
    assert "configuration: budget.input" in await refusal(run.set_budget(Budget(input=901), confirm=True))
    assert "Give a new id" in await refusal(run.steer("another", id="a", confirm=True))
    assert "256 KiB" in await refusal(run.steer("x" * MAX_PENDING_BYTES, id="b", confirm=True))
    garbage = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{nope"))
    encoded = RawValue(Payload(metadata={"encoding": b"binary/unknown"}, data=b"?"))
    for arguments in ([7], [], [{"txt": "hello"}], [garbage], [encoded], ["\ud800"], ["a", "b"]):
        with pytest.raises(WorkflowUpdateFailedError) as raised:
            await run.handle.execute_update("steer", args=arguments)
        assert raised.value.cause.type == "configuration" and "steer update" in raised.value.cause.message
    assert (await run.status(), len((await run.handle.fetch_history()).events)) == before

    await run.deny(confirm=True)
    await status_when(run, phase="done")
    assert "conflict" in await refusal(run.steer("late", confirm=True))
    assert "does not exist" in await refusal(rig.outpost.attach("nobody").approve(confirm=True))


async def test_updates_share_ids_with_signals_and_survive_continue_as_new(rig):
    agent = rig.agent(tools=[tools.ask], requires_approval=True, budget=Budget(input=900))
    run = await rig.start([ASK, DONE], budget=Budget(input=1))
    before_the_plan = asyncio.create_task(run.set_budget(Budget(input=800), confirm=True))
    await rig.serve(agent, max_history_events=20)
    await before_the_plan
    assert (await run.status()).budget.input == 800

    for number in range(6):
        first, again = (True, False) if number % 2 else (False, True)
        for confirm in (first, again):
            await run.steer(f"steer {number}", id=str(number), confirm=confirm)
    await asyncio.gather(*(run.steer("at once", confirm=True) for _ in range(6)))
    await run.approve(confirm=True)

    async def asked():
        return (await run.status()).pending_questions

    await until(asked)
    assert "already decided" in await refusal(run.deny(confirm=True))
    await run.answer("Red", confirm=True)
    result = await run.result()

    assert rig.last.prompts[1:] == [*(f"steer {number}" for number in range(6)), *["at once"] * 6]
    assert "Red" in rig.last.results[0] and result.warnings == []
    histories = await rig.histories(run)
    assert len(histories) > 2
    await replay(rig, histories)


async def test_a_steer_or_a_denial_that_comes_too_late_is_not_confirmed(rig):
    check = rig.latch()
    await rig.serve(repository=Repository(path=rig.repo.path, check=check.command))
    run = await rig.start([shell("touch new"), DONE], budget=Budget(turns=1))
    await check.reached()
    assert "no further turn" in await refusal(run.steer("more", confirm=True))
    assert "Cancel it" in await refusal(run.deny(confirm=True))
    await run.cancel()
    assert "conflict" in await refusal(run.set_budget(Budget(turns=2), confirm=True))
    assert (await run.result()).steering == []


@workflow.defn(sandboxed=False)
class Confirming:
    @workflow.run
    async def run(self) -> list[str]:
        child = await start_dispatch("Fix it.")
        refused = await refusal(child.approve("7.0", confirm=True))
        await child.approve(confirm=True)
        return [refused, (await child.result()).outcome]


async def test_a_parent_workflow_can_ask_for_confirmation(rig):
    await rig.serve(rig.agent(requires_approval=True), workflows=[Confirming])
    refused, outcome = await rig.client.execute_workflow(Confirming.run, id=rig.queue, task_queue=rig.queue)
    assert "conflict: No approval '7.0'" in refused and outcome == "succeeded"


@pytest.mark.needs("gitea")
async def test_a_pull_request_confirms_only_what_its_dispatch_has_taken(rig, project):
    rig.model.script = [shell(FIX), DONE]
    agent = rig.agent(requires_approval=True, budget=Budget(input=9000))
    await rig.serve(agent, repository=Repository(**project.table()))
    run = await rig.outpost.start_pull_request("Fix add.", PullRequest(max_rounds=0))

    assert "No approval '7.0'" in await refusal(run.approve("7.0", confirm=True))
    assert "ceiling" in await refusal(run.set_budget(Budget(input=9001), confirm=True))
    await run.set_budget(Budget(input=8000), confirm=True)
    await run.steer("Be brief.", confirm=True)
    await run.approve(confirm=True)
    status = await when(run, lambda status: status.phase == "following")

    assert (status.budget.input, status.steering[0].delivery, status.refusals) == (8000, "injected", ())
    assert "No dispatch is running" in await refusal(run.answer("Red", confirm=True))
    assert "all its rounds" in await refusal(run.steer("More.", confirm=True))
    await replay(rig, [await run.handle.fetch_history()])
    await run.handle.terminate()


@pytest.mark.needs("release")
async def test_0_1_refuses_an_update_and_never_goes_on_without_one_that_was_accepted(rig):
    table, agent = rig.table(requires_approval=True), rig.agent(requires_approval=True)
    older = release.spawn(rig, table)
    run = await rig.start([DONE])
    await status_when(run, phase="awaiting_approval")
    with pytest.raises(WorkflowUpdateFailedError) as raised:
        await run.handle.execute_update("steer", "Never heard.")
    assert "expected but not found" in raised.value.cause.message

    steering = asyncio.create_task(run.steer("Be brief.", confirm=True))
    await older.stop()
    async with await worker(rig, "later", agent=agent):
        await steering
    older = release.spawn(rig, table)
    await run.approve()

    async def failed_tasks():
        events = (await run.handle.fetch_history()).events
        failed = [event.workflow_task_failed_event_attributes for event in events]
        return [each.failure.message for each in failed if each.identity not in ("", "later")]

    assert "Nondeterminism" in (await until(failed_tasks, 40))[0]
    assert rig.model.requests == []
    await older.stop()
    async with await worker(rig, "later", agent=agent):
        assert (await run.result()).outcome == "succeeded"
    assert rig.last.prompts[1:] == ["Be brief."]
