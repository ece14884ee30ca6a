"""Rounds under the death of a worker, the loss of a host, and a worker of 0.1.0."""

import signal

import pytest
from temporalio.api.enums.v1 import EventType

from tests.rig import docker, release
from tests.rig.repo import FIXED, Repo
from tests.rig.rig import DONE, shell
from tests.rig.waiting import until
from tests.test_fleet import Fleet
from tests.test_rounds import MEND, SECOND_TRY, TEST, checked, new_files, replay

STEPS = ["Save", "RunCheck", "Reopen"]


def counted(rig):
    """A check that leaves a file behind, and a line for each run."""
    return f"echo >> '{rig.folder}/checks'; touch by-check; {TEST}"


def assert_one_clean_round(rig, result, repo=None):
    repo = repo or rig.repo
    assert (result.check.passed, result.turns, len(result.commits)) == (True, 2, 2)
    assert (len(rig.model.requests), result.usage.input) == (4, 400)
    assert sum("AssertionError" in prompt for prompt in rig.last.prompts) == 1
    assert repo.git("rev-parse", result.branch).strip() == result.head
    assert repo.show(result.branch, "calc.py") == FIXED
    assert set(repo.files(result.branch)) - set(repo.files("main")) == {"first"}


async def test_a_worker_that_dies_after_each_step_of_a_round_repeats_nothing(rig):
    config = {"repositories": {"shop": checked(rig, counted(rig))}}
    run = await rig.start(SECOND_TRY)
    # Each worker dies at its first such step, so the next one finds the step done, and Temporal unaware of it.
    for step in [*STEPS, "RunTool", "Save", "RunCheck"]:
        worker = rig.spawn(environment={"DIE_AFTER": f"Outpost{step}Guarded"}, **config)
        assert await until(worker.process.poll) == -signal.SIGKILL
    rig.spawn(**config)
    assert_one_clean_round(rig, await run.result())
    assert (rig.folder / "checks").read_text() == "\n\n"
    await rig.assert_nothing_left(run)


@pytest.mark.parametrize(
    ("step", "remote"),
    [
        pytest.param(step, remote, marks=() if (step, remote) == ("RunCheck", True) else pytest.mark.slow)
        for step in STEPS
        for remote in (False, True)
    ],
)
async def test_a_round_goes_on_from_the_saved_work_on_another_host(rig, step, remote):
    repository, repo = checked(rig, counted(rig)), rig.repo
    if remote:
        rig.repo.git("clone", "-q", "--bare", ".", str(rig.folder / "remote.git"))
        repo = Repo(rig.folder / "remote.git", create=False)
        del repository["path"]
        repository["url"] = repo.path.as_uri()
    dying = Fleet(rig, repositories={"shop": repository}, environment={"DIE_AFTER": f"Outpost{step}Guarded"})
    first, run = dying.host("first"), await rig.start(SECOND_TRY)
    await until(first.process.poll)
    await dying.lose("first", first, run)
    Fleet(rig, repositories={"shop": repository}).host("second")
    assert_one_clean_round(rig, await run.result(), repo)


@pytest.mark.slow
async def test_a_host_that_is_lost_in_the_middle_of_a_round_loses_neither_rounds_work(rig):
    latch, fleet = rig.latch(), Fleet(rig, repositories={"shop": checked(rig, counted(rig))})
    first = fleet.host("first")
    run = await rig.start([*SECOND_TRY[:2], shell(MEND), shell(latch.command), DONE])
    await latch.reached()
    await fleet.lose("first", first, run)
    fleet.host("second")
    result = await run.result()
    assert (result.check.passed, len(result.commits), new_files(rig, result)) == (True, 2, {"first"})


@pytest.mark.slow
@pytest.mark.needs("docker")
async def test_a_round_in_a_container(rig):
    check = "touch by-check; grep 'a + b' calc.py || { echo AssertionError; exit 1; }"
    rig.spawn(
        repositories={"shop": checked(rig, check)},
        sandbox=docker.sandbox_table(rig, user="54321"),
        environment=docker.environment(),
    )
    assert_one_clean_round(rig, await rig.run(SECOND_TRY))


@pytest.mark.needs("release")
async def test_0_1_leaves_a_dispatch_that_went_back_for_a_steer_to_a_newer_worker(rig):
    checking, working = rig.latch(), rig.latch()
    config = {"repositories": {"shop": {"path": rig.repo.path, "check": checking.command}}}
    older = release.spawn(rig, **config)
    run = await rig.start([*SECOND_TRY[:2], shell(f"touch late; {working.command}"), DONE])
    await checking.reached()
    await older.stop()
    newer = rig.spawn(**config)
    await run.steer("One more thing.")
    checking.open()
    await working.reached()
    await newer.stop()

    older = release.spawn(rig, **config)
    await run.steer("This gives the older worker a workflow task.")

    async def has_failed_a_task():
        (history,) = await rig.histories(run)
        return any(event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED for event in history.events)

    await until(has_failed_a_task)
    await older.stop()
    working.open()
    rig.spawn(**config)
    result = await run.result()
    assert (new_files(rig, result), working.starts, checking.starts) == ({"first", "late"}, 1, 2)


@pytest.mark.slow
@pytest.mark.needs("release")
async def test_a_late_steer_that_0_1_left_undelivered_replays(rig):
    latch = rig.latch()
    release.spawn(rig, repositories={"shop": {"path": rig.repo.path, "check": f"{latch.command}; false"}})
    run = await rig.start([DONE])
    await latch.reached()
    await run.steer("Too late for 0.1.0.")
    latch.open()
    assert (await run.result()).steering[0].delivery == "undelivered"
    await replay(rig, run)
