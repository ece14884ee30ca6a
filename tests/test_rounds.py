"""What sends an agent back to work after its answer: a failed check, a late steer, an unfinished merge."""

import asyncio
import shutil
from datetime import timedelta

import pytest
from temporalio.client import ActivityFailureError
from temporalio.worker import Replayer

from outpost_temporal import Branch, Budget, Repository, wire
from outpost_temporal.domain.calls import Address, Save
from outpost_temporal.domain.errors import Retry
from outpost_temporal.host import rounds, saving
from outpost_temporal.host.rounds import save_round
from outpost_temporal.store.store import Store
from outpost_temporal.testing import Reply
from tests.rig.adapters import MYCLI
from tests.rig.attributes import register_attributes
from tests.rig.clis import CLAUDE, CODEX
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, Rig, failure_of, shell
from tests.rig.server import start_server
from tests.rig.waiting import Gate, status_when, until

TEST = "python3 -B test_calc.py"
MEND = "sed -i 's/a - b/a + b/' calc.py"
TRIED = Reply("Tried.")
SECOND_TRY = [shell("echo one > first"), TRIED, shell(MEND), Reply("Fixed.")]
CONFLICT = (
    "git checkout -qb side && echo side > calc.py && git commit -qam Side && git checkout -q - "
    "&& echo ours > calc.py && git commit -qam Ours && git {} side"
)


def checked(rig, check=TEST, rounds=2, **keys):
    return {"path": rig.repo.path, "check": check, "check_rounds": rounds, **keys}


def new_files(rig, result):
    return set(rig.repo.files(result.branch)) - set(rig.repo.files("main"))


async def verdict(run):
    return await (await run.handle.describe()).memo_value("outpost_check", None)


async def details(run):
    metadata = await run.handle.query("__temporal_workflow_metadata")
    return metadata.current_details


async def replay(rig, run):
    for history in await rig.histories(run):
        await Replayer(workflows=[], plugins=[rig.plugin()]).replay_workflow(history)


async def test_a_failed_check_goes_back_to_the_same_conversation_and_warm_workspace(rig):
    setups, gate = rig.folder / "setups", Gate()
    meddling = "touch by-check; echo '# by check' >> calc.py; rm first; git commit -qam 'By check'"
    check = f"{TEST}; code=$?; {meddling}; exit $code"
    await rig.serve(repository=checked(rig, check, setup=[f"echo >> {setups}; echo warm > .env"]))
    look = shell(f"cat .env first; git status --short; {MEND}", text="Again.", pause=gate)
    run = await rig.start([*SECOND_TRY[:2], look, Reply("Fixed.")])

    await gate.reached()
    status = await run.status()
    assert (status.phase, status.check.exit_code, status.check_round) == ("running", 1, 1)
    assert (
        "**Check: FAILED** with exit code 1 (check_rounds: 1 of 2 used): `AssertionError`"
        in await details(run)
    )
    assert await verdict(run) == "failed"
    gate.open()
    result = await run.result()

    assert TEST in rig.last.prompts[1] and "assert add(2, 3) == 5" in rig.last.prompts[1]
    assert (rig.last.results[1], setups.read_text()) == ("warm\none", "\n")
    assert (result.text, result.turns, result.usage.input, result.warnings) == ("Fixed.", 2, 400, [])
    assert (result.check.exit_code, result.check.output, await verdict(run)) == (0, "tests pass", "passed")
    assert (rig.repo.show(result.branch, "calc.py"), new_files(rig, result)) == (FIXED, {"first"})
    assert rig.repo.git("rev-list", "--reverse", f"main..{result.branch}").split() == [
        commit.oid for commit in result.commits
    ]
    assert len(result.commits) == 2
    assert ["goes back to the agent" in e.message async for e in run.events() if e.kind == "warning"] == [
        True
    ]
    await rig.assert_nothing_left(run)


async def test_a_check_that_stays_red_fails_with_limit_across_continue_as_new(rig):
    await rig.serve(repository=checked(rig, "cat tries; exit 3"), max_history_events=20)
    run = await rig.start([shell("echo try >> tries"), TRIED] * 3)
    error = await failure_of(run)
    result = error.result

    assert error.code == "limit" and "check_rounds (2) is used up" in error.message
    assert (result.check.exit_code, result.check.output) == (3, "try\ntry\ntry")
    assert (rig.repo.show(result.branch, "tries"), await verdict(run)) == ("try\n" * 3, "failed")
    assert len(rig.model.requests) == 6 and len(await rig.histories(run)) > 3
    await replay(rig, run)
    await rig.assert_nothing_left(run)

    rig.model.script = lambda seen: TRIED
    assert (await rig.fail(continuation=run.id)).result.conversation == result.conversation


async def test_an_agent_that_changed_nothing_is_sent_back_too(rig):
    await rig.serve(repository=checked(rig, rounds=1))
    error = await rig.fail([TRIED, TRIED])
    assert (error.result.branch, error.result.check.exit_code) == (
        None,
        1,
    ) and "changed nothing" in error.message
    assert rig.repo.show((await rig.run([TRIED, shell(MEND), DONE])).branch, "calc.py") == FIXED


async def test_a_round_is_on_the_same_budget_and_the_check_is_only_ever_of_the_branch(rig):
    await rig.serve(repository=checked(rig))
    for budget in (Budget(input=200), Budget(turns=1)):
        error = await rig.fail(SECOND_TRY, budget=budget)
        assert (error.code, error.result.check.exit_code, len(error.result.commits)) == ("budget", 1, 1)

    run = await rig.start(budget=Budget(input=300))
    error = await failure_of(run)
    assert (error.code, error.result.check, await verdict(run)) == ("budget", None, None)
    assert rig.repo.show(error.result.branch, "calc.py") == FIXED

    run = await rig.start(budget=Budget(input=200, on_exhausted="pause"))
    await status_when(run, phase="awaiting_budget", check_round=1)
    await run.set_budget(Budget(input=400))
    assert (await run.result()).check.passed


@pytest.mark.parametrize("ending", ["cancel", "terminate"])
async def test_a_dispatch_that_is_stopped_in_a_round_keeps_that_rounds_work(rig, ending):
    latch = rig.latch()
    await rig.serve(repository=checked(rig), sweep_s=0.2)
    run = await rig.start([*SECOND_TRY[:2], shell(f"touch second; {latch.command}")])
    await latch.reached()
    await getattr(run.handle, ending)()
    if ending == "cancel":
        result = await run.result()
        assert (result.outcome, result.check, await verdict(run)) == ("cancelled", None, None)
    await until(lambda: not rig.clones())
    assert {"first", "second"} < set(rig.repo.files(f"outpost/{run.id}"))


async def test_cancelling_during_a_later_check_reports_no_check_and_lands_nothing_of_it(rig):
    latch = rig.latch()
    await rig.serve(repository=checked(rig, f"touch by-check; {TEST} && {{ {latch.command}; }}"))
    run = await rig.start(SECOND_TRY)
    await latch.reached()
    await run.cancel()
    result = await run.result()
    assert (result.outcome, result.check, new_files(rig, result)) == ("cancelled", None, {"first"})
    await rig.assert_nothing_left(run)


async def test_each_rounds_answer_is_held_to_response_and_until(rig):
    await rig.serve(repository=checked(rig))
    response = {"schema": {"type": "integer"}, "repairs": 1}
    rig.model.script = [Reply("one"), Reply("1"), shell(MEND), Reply("two"), Reply("2")]
    request = {"brief": "Count.", "response": response}
    result = await rig.client.execute_workflow(
        wire.WORKFLOW_TYPE, request, id=rig.queue, task_queue=rig.queue
    )
    assert (result["value"], result["check"]["exit_code"]) == (2, 0)

    # The marker is taken back in the round, so the passes go on, each in a fresh conversation.
    replies = iter([TRIED, Reply("FINISHED"), TRIED, shell(MEND), Reply("FINISHED")])
    result = await rig.run(lambda seen: next(replies), passes=5, until="FINISHED")
    assert (result.marker, result.turns, result.check.passed, len(rig.last.prompts)) == (
        "FINISHED",
        4,
        True,
        1,
    )

    # The check waits for the last pass, and a round does not begin them again.
    replies = iter([TRIED, TRIED, shell(MEND), DONE])
    result = await rig.run(lambda seen: next(replies), passes=2)
    assert (result.turns, result.check.passed, len(rig.last.prompts)) == (3, True, 2)


async def test_an_agent_that_cannot_resume_fails_at_the_first_red_check(rig):
    table = {"cli": "examples.mycli:MyCli", "binary": MYCLI, "requires_approval": False}
    rig.spawn(table, repositories={"shop": checked(rig)})
    error = await rig.fail(brief="touch first; say Tried.")
    assert error.code == "limit" and "cannot resume" in error.message
    assert (error.result.turns, error.result.check.exit_code, new_files(rig, error.result)) == (
        1,
        1,
        {"first"},
    )


@pytest.mark.needs("agents")
@pytest.mark.parametrize(
    "cli", [CLAUDE, pytest.param(CODEX, marks=pytest.mark.slow)], ids=lambda cli: cli.name
)
async def test_a_cli_is_resumed_with_the_failed_check_and_then_with_a_late_steer(rig, cli):
    latch = rig.latch()
    cli.spawn(rig, repositories={"shop": checked(rig, f"{TEST} && {{ {latch.command}; }}")})
    run = await rig.start(
        [cli.shell("touch first"), TRIED, cli.shell(MEND), DONE, cli.shell("touch late"), DONE]
    )
    await latch.reached()
    await run.steer("One more thing.")
    latch.open()
    result = await run.result()

    told = "\n".join(rig.last.prompts)
    assert told.index("Fix the failing test.") < told.index("AssertionError") < told.index("One more thing.")
    assert (result.turns, result.usage.output, result.steering[0].delivery) == (3, 60, "resumed")
    assert (result.check.passed, new_files(rig, result), latch.starts) == (True, {"first", "late"}, 2)


async def test_a_steer_during_the_check_reaches_the_agent_with_no_setting(rig):
    latch = rig.latch()
    check = f"touch by-check; {latch.command}; ls late"
    await rig.serve(repository=Repository(path=rig.repo.path, check=check), max_history_events=30)
    run = await rig.start([*SECOND_TRY[:2], shell("touch late"), DONE])
    await latch.reached()
    await run.steer("One more thing.")
    latch.open()
    result = await run.result()

    assert (rig.last.prompts[1:], result.steering[0].delivery) == (["One more thing."], "injected")
    assert (result.check.output, new_files(rig, result), result.warnings) == ("late", {"first", "late"}, [])
    await replay(rig, run)


@pytest.fixture
def held_save(monkeypatch):
    """Holds each save on its worker, until the test opens the gate."""
    gate, save = Gate(), saving.save

    async def held(*arguments):
        await asyncio.to_thread(gate)
        return await save(*arguments)

    monkeypatch.setattr(saving, "save", held)
    yield gate
    gate.open()


async def test_a_steer_during_the_save_reaches_the_agent(rig, held_save):
    await rig.serve()
    run = await rig.start([*SECOND_TRY[:2], shell("touch late"), DONE])
    await held_save.reached()
    await run.steer("One more thing.")
    held_save.open()
    result = await run.result()
    assert (rig.last.prompts[1:], new_files(rig, result)) == (["One more thing."], {"first", "late"})


async def test_a_late_steer_that_the_budget_cannot_pay_for_is_reported_and_spoils_nothing(rig, held_save):
    await rig.serve()
    run = await rig.start(SECOND_TRY, budget=Budget(turns=1))
    await held_save.reached()
    await run.steer("One more thing.", id="late")
    held_save.open()
    result = await run.result()
    assert (result.outcome, result.steering[0].delivery) == ("succeeded", "undelivered")
    assert result.warnings == [
        "The dispatch ended with steers undelivered. Send them to a continuation: late."
    ]


@pytest.mark.parametrize("operation", ["merge", "rebase"])
async def test_an_unfinished_merge_or_rebase_is_told_once(rig, operation):
    await rig.serve(max_history_events=20)
    finish = f"echo both > calc.py; git add -A; GIT_EDITOR=true git {operation} --continue"
    result = await rig.run([shell(CONFLICT.format(operation)), TRIED, shell(finish), DONE])
    assert operation in rig.last.prompts[1] and rig.repo.show(result.branch, "calc.py") == "both\n"
    assert rig.clones() == []

    run = await rig.start([shell(CONFLICT.format(operation)), TRIED, TRIED])
    error = await failure_of(run)
    assert (error.code, len(rig.last.prompts)) == ("workspace", 2)
    assert f"outpost/{run.id}" not in rig.repo.branches()
    journal = (await run.status()).journal
    assert {"Ours", "Side"} < set(rig.repo.git("log", "--format=%s", f"--branches=*{journal}*").split("\n"))
    (clone,) = rig.clones()
    assert str(clone) in error.message
    await replay(rig, run)


async def test_a_save_from_a_round_that_is_over_is_refused(rig):
    latch = rig.latch()
    await rig.serve(repository=checked(rig))
    run = await rig.start([*SECOND_TRY[:2], shell(f"{latch.command}; {MEND}"), DONE])
    await latch.reached()
    status = await run.status()
    with pytest.raises(ActivityFailureError) as refusal:
        await rig.client.execute_activity(
            Save.activity(),
            args=[wire.terse(Save(answer="Tried.")), wire.terse(Address(name=status.journal))],
            id=rig.queue,
            task_queue=status.host,
            schedule_to_close_timeout=timedelta(seconds=60),
        )
    assert "gone back to work" in str(refusal.value.cause)
    latch.open()
    assert rig.repo.show((await run.result()).branch, "calc.py") == FIXED


async def test_a_workspace_that_is_gone_at_the_save_is_a_failure(rig, monkeypatch):
    async def cleaned_first(*arguments):
        for clone in rig.clones():
            shutil.rmtree(clone)
        return await save_round(*arguments)

    monkeypatch.setattr(rounds, "save_round", cleaned_first)
    await rig.serve()
    error = await rig.fail(SECOND_TRY)
    assert (error.code, error.result.branch) == ("workspace", None) and "is gone" in error.message


@pytest.mark.needs("temporal")
@pytest.mark.parametrize("searchable", [False, True])
async def test_a_red_check_is_plain_to_see_without_rounds(tmp_path, searchable):
    async with await start_server() as server, Rig(server.client, tmp_path) as rig:
        if searchable:
            await register_attributes(server.client)
        await rig.serve(repository=checked(rig, rounds=0))
        run = await rig.start(SECOND_TRY)
        result = await run.result()
        assert (result.outcome, result.check.passed, await verdict(run)) == ("succeeded", False, "failed")
        assert "The check failed with exit code 1" in result.warnings[0]
        assert "**Check: FAILED** with exit code 1: `AssertionError`" in await details(run)
        # Only where there is no memo to add it to does it take a patch, which 0.1.0 cannot replay.
        assert (b"check-memo" in await rig.history_bytes(run)) == searchable
        await replay(rig, run)


async def test_what_a_check_leaves_running_is_stopped_before_the_agent_goes_on(rig):
    writer = "while :; do echo >> server.log; sleep 0.01; done >/dev/null 2>&1 &"
    await rig.serve(repository=checked(rig, f"{writer} {TEST}"))
    result = await rig.run(SECOND_TRY)
    assert new_files(rig, result) == {"first"}


@pytest.mark.parametrize(
    "meddling",
    [
        "echo by-check >> .gitignore; touch by-check",
        "echo by-check >> .git/info/exclude; touch by-check; git stash -qa; git stash apply -q",
        pytest.param(
            "git checkout -qb other; touch by-check; git add -A; git commit -qm Other", marks=pytest.mark.slow
        ),
        pytest.param("git init -q nested; touch nested/by-check", marks=pytest.mark.slow),
        pytest.param("rm first; mkdir first; touch first/by-check; chmod +x calc.py", marks=pytest.mark.slow),
    ],
)
async def test_nothing_that_a_check_did_lands_with_the_next_round(rig, meddling):
    await rig.serve(repository=checked(rig, f"{TEST} || {{ {meddling}; exit 1; }}"))
    result = await rig.run(SECOND_TRY)
    assert rig.repo.git("diff", "--name-only", "main", result.branch).split() == ["calc.py", "first"]
    assert (len(result.commits), result.warnings, len(rig.repo.branches())) == (2, [], 2)


async def test_the_check_of_each_round_runs_on_what_a_merge_took_in(rig):
    gates = Gate(), Gate()
    await rig.serve(repository=checked(rig, f"ls theirs-*; {TEST}"))
    script = [
        SECOND_TRY[0],
        Reply("Tried.", pause=gates[0]),
        shell(f"ls; {MEND}"),
        Reply("Fixed.", pause=gates[1]),
    ]
    run = await rig.start(script, branch=Branch(name="shared", on_conflict="merge"))
    for number, gate in enumerate(gates):
        await gate.reached()
        rig.repo.git("checkout", "-q", *(["shared"] if number else ["-b", "shared"]))
        rig.repo.commit({f"theirs-{number}": ""})
        rig.repo.git("checkout", "-q", "main")
        gate.open()
    result = await run.result()

    assert "theirs-0" in rig.last.prompts[1] and "theirs-0" in rig.last.results[1]
    assert result.check.output.split("\n") == ["theirs-0", "theirs-1", "tests pass"]
    assert rig.repo.git("rev-parse", "shared").strip() == result.head
    assert new_files(rig, result) == {"first", "theirs-0", "theirs-1"}


@pytest.mark.parametrize("ending", ["cancel", "retry"])
async def test_a_reopening_that_is_cut_short_loses_nothing(rig, monkeypatch, ending):
    """It is cut once the store has forgotten the save, and before the round is marked as begun."""
    delete, reached = Store.delete, asyncio.Event()

    async def cut_short(store, names):
        if reached.is_set() or not names[-1].endswith("/landing"):
            return await delete(store, names)
        await delete(store, names)
        reached.set()
        if ending == "cancel":
            await asyncio.Event().wait()
        raise Retry("The store went away.")

    monkeypatch.setattr(Store, "delete", cut_short)
    await rig.serve(repository=checked(rig, f"touch by-check; {TEST}"))
    run = await rig.start(SECOND_TRY)
    await reached.wait()
    if ending == "cancel":
        await run.cancel()
    result = await run.result()
    expected = {"cancel": ("cancelled", 1, 1), "retry": ("succeeded", 0, 2)}[ending]
    assert (result.outcome, result.check.exit_code, len(result.commits)) == expected
    assert new_files(rig, result) == {"first"}
    await rig.assert_nothing_left(run)
