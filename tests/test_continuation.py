"""Going on with an ended dispatch of the built-in loop."""

import pytest

from outpost_temporal import Budget, Continuation, Pool
from outpost_temporal.testing import Fault
from tests.rig.clis import CLAUDE
from tests.rig.rig import DONE, failure_of, shell


def touch_what_was_last_said(seen):
    kind, text = seen.timeline[-1]
    return shell(f"touch {text}") if kind == "user" else DONE


async def test_a_resume_keeps_branch_and_conversation_and_a_fork_gets_its_own(rig):
    await rig.serve(agents={"coder": rig.agent(), "other": rig.agent()})
    rig.model.script = touch_what_was_last_said
    run = await rig.start(brief="one", agent="coder")
    first = await run.result()

    fork = await rig.run(brief="aside", continuation=Continuation(dispatch=run.id, fork=True))
    assert rig.last.prompts == ["one", "aside"]
    second = await rig.run(brief="two", continuation=run.id)
    assert rig.last.prompts == ["one", "two"]

    assert (second.branch, second.conversation, second.usage.input) == (first.branch, first.conversation, 200)
    assert fork.branch != first.branch and fork.conversation != first.conversation
    assert {"one", "two"} < set(rig.repo.files(second.branch)) and "aside" not in rig.repo.files(
        second.branch
    )
    assert {"one", "aside"} < set(rig.repo.files(fork.branch))
    assert "keeps its repository" in (await rig.fail(continuation=run.id, repository="other")).message
    assert (await rig.fail(continuation="never-was")).code == "conversation"


async def test_a_failed_dispatch_goes_on_with_all_that_it_was_told(rig):
    await rig.serve()
    id = f"again-{rig.queue}"
    assert (await rig.fail([Fault(401)], brief="Unheard.", id=id)).code == "provider"
    error = await rig.fail([shell("touch a")], brief="Again.", id=id, continuation=id, budget=Budget(input=1))
    assert error.code == "budget"

    result = await rig.run([None, DONE], brief="Finish.", id=id, continuation=id)
    assert rig.last.prompts == ["Unheard.", "Again.", "Finish."]
    assert (result.usage.input, result.base) == (100, error.result.head)


async def test_a_terminated_dispatch_goes_on_and_its_interrupted_call_is_not_repeated(rig):
    await rig.serve()
    latch = rig.latch()
    run = await rig.start([shell(f"touch kept; {latch.command}"), shell("ls kept"), DONE])
    await latch.reached()
    await run.handle.terminate()
    assert "Temporal ended" in (await failure_of(run)).message

    await rig.run(brief="Go on.", continuation=run.id)
    assert "interrupted" in rig.last.results[0] and (rig.last.results[1], latch.starts) == ("kept", 1)


async def test_signal_with_start_serves_a_comment_whether_the_dispatch_is_new_running_or_ended(rig):
    await rig.serve()
    id, latch = f"review-{rig.queue}", rig.latch()
    rig.model.script = [shell(latch.command), DONE, DONE]
    request = {"brief": "Address the review.", "continuation": {"dispatch": id, "if_missing": "start"}}

    async def comment(text):
        return await rig.client.start_workflow(
            "OutpostDispatch",
            request,
            id=id,
            task_queue=rig.queue,
            start_signal="steer",
            start_signal_args=[text],
        )

    await comment("first")
    await latch.reached()
    running = await comment("second")
    latch.open()
    await running.result()
    await (await comment("late")).result()
    assert rig.last.prompts == ["Address the review.", "first", "second", "Address the review.", "late"]


@pytest.mark.needs("agents")
async def test_a_fork_that_failed_before_its_first_reply_is_still_a_fork_when_it_is_continued(rig):
    CLAUDE.spawn(rig)
    budget = Budget(pool=Pool(name="small", input=100))
    parent = await rig.start([DONE, DONE], budget=budget)
    first = await parent.result()
    fork = await rig.start(
        brief="Aside.", continuation=Continuation(dispatch=parent.id, fork=True), budget=budget
    )
    assert (await failure_of(fork)).code == "budget"
    result = await rig.run(brief="Go on.", continuation=fork.id)
    assert result.conversation not in (None, first.conversation) and "Aside." in str(rig.last.timeline)
