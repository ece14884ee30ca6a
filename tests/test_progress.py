"""Seeing how an agent gets on: its plan, and whether it is stuck."""

import pytest

from outpost_temporal import Limits, Subagent, Summarize, Tokens, tools
from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import Gate

FAIL = "echo 1 failed in 0.$RANDOM's'; absent-program"
TOLD = "times in a row"


async def test_the_plan_is_in_the_status_and_the_ui_and_crosses_continue_as_new(rig):
    gate = Gate()
    steps = [
        {"step": "Read `calc.py`", "status": "completed"},
        {"step": "Fix", "status": "in_progress"},
        "Test",
    ]
    await rig.serve(rig.agent(tools=[tools.plan, tools.shell]), max_history_events=30)
    run = await rig.start(
        [calls(("update_plan", {"steps": steps})), *[shell("true")] * 4, Reply("Done.", pause=gate)]
    )
    await gate.reached()
    assert [(each.step, each.status) for each in (await run.status()).plan] == [
        ("Read `calc.py`", "completed"),
        ("Fix", "in_progress"),
        ("Test", "pending"),
    ]
    metadata = await run.handle.query("__temporal_workflow_metadata")
    assert "  - `[x] Read 'calc.py'`\n  - `[>] Fix`\n  - `[ ] Test`" in metadata.current_details
    gate.open()
    await run.result()
    assert len(await rig.histories(run)) > 1


async def test_an_agent_is_told_at_the_third_same_failure_and_stopped_at_the_tenth_with_its_work_kept(rig):
    await rig.serve()
    error = await rig.fail(lambda seen: shell(FAIL if seen.step else "echo work >kept"))
    assert error.code == "limit" and "max_repeats" in error.message and "absent-program" in error.message
    assert [TOLD in result for result in rig.last.results] == [False] * 3 + [True] * 7
    assert rig.repo.show(error.result.branch, "kept") == "work\n"


@pytest.mark.parametrize(
    "step",
    [
        lambda number: shell("echo >>tries; wc -l <tries; false"),
        lambda number: calls(
            ("write_file", {"path": "a", "content": str(number)}), ("shell", {"command": FAIL})
        ),
        lambda number: shell(FAIL) if number % 2 else calls(("read_file", {"path": "calc.py"})),
        lambda number: shell("true"),
        lambda number: calls(
            ("shell", {"command": f"echo {number} >a; false"}), ("shell", {"command": FAIL})
        ),
    ],
    ids=["it fails differently", "an edit between", "a step between", "it works", "a failed change between"],
)
async def test_an_agent_that_gets_somewhere_is_left_alone(rig, step):
    await rig.serve(rig.agent(harness={"limits": Limits(max_repeats=3)}))
    await rig.run([*map(step, range(7)), DONE])
    assert TOLD not in str(rig.last.results)


async def test_repeats_of_a_refused_call_count_through_compactions(rig):
    def script(seen):
        return calls(("absent", {}), usage=Tokens(input=900)) if seen.tools else Reply("A summary.")

    harness = {"limits": Limits(max_repeats=4), "context": Summarize(trigger_tokens=500)}
    await rig.serve(rig.agent(harness=harness))
    assert "called 4 times" in (await rig.fail(script)).message
    assert [bool(seen.tools) for seen in rig.model.requests].count(True) == 4 < len(rig.model.requests)


async def test_a_stuck_subagent_is_an_error_for_its_parent(rig):
    helper = rig.agent(harness={"limits": Limits(max_repeats=2)}).harness
    await rig.serve(rig.agent(tools=[Subagent("helper", "Helps.", helper)]))
    await rig.run(
        lambda seen: (
            shell(FAIL)
            if "shell" in seen.tools
            else DONE
            if seen.step
            else calls(("helper", {"prompt": "Go"}))
        )
    )
    assert "max_repeats" in rig.last.results[0]


async def test_two_calls_that_fail_side_by_side_are_repeats_too(rig):
    await rig.serve(rig.agent(harness={"limits": Limits(max_repeats=3)}))
    error = await rig.fail(lambda seen: calls(("shell", {"command": "false"}), ("shell", {"command": FAIL})))
    assert "called 3 times" in error.message
