"""What a dispatch has after its workspace was lost, and restored from a checkpoint."""

import pytest

from outpost_temporal import Budget
from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.waiting import Gate
from tests.test_fleet import Fleet


async def lose_after(rig, command, then, *, setup=(), **request):
    """Lose the host while the model gives its answer. `then` is what the model does once it is told."""
    fleet, gate = Fleet(rig, repositories={"shop": {"path": rig.repo.path, "setup": setup}}), Gate()
    first = fleet.host("first")
    run = await rig.start([shell(command), Reply("Done.", pause=gate), *then], **request)
    await gate.reached()
    await fleet.lose("first", first, run)
    gate.open()
    fleet.host("second")
    return run


async def test_the_second_setup_changes_nothing_that_lands(rig):
    rig.repo.commit({".gitignore": "built\n"})
    setup = ["echo generated | tee edited committed deleted built; echo setup >>calc.py"]
    work = "echo mine | tee edited committed; rm deleted; git add committed; git commit -qm Mine"
    run = await lose_after(rig, work, [shell("cat built; git log -1 --format=%s HEAD^"), DONE], setup=setup)
    result = await run.result()

    assert [rig.repo.show(result.branch, name) for name in ("edited", "committed")] == ["mine\n"] * 2
    assert "deleted" not in rig.repo.files(result.branch)
    assert rig.repo.show(result.branch, "calc.py").count("setup") == 1
    assert rig.last.results[-1].split() == ["generated", "Mine"]
    assert any("`setup` changed these files" in warning for warning in result.warnings)


async def test_a_second_setup_that_fails_changes_nothing_either(rig):
    setup = [f"echo generated >edited; mkdir '{rig.folder}/only-once'"]
    error = await failure_of(await lose_after(rig, "echo mine >edited", [], setup=setup))
    assert error.code == "workspace" and rig.repo.show(error.result.branch, "edited") == "mine\n"


async def test_branches_stashes_and_a_merge_in_progress_come_back(rig):
    work = """start=$(git branch --show-current)
git checkout -qb side && echo side >both && git add . && git commit -qm Side
git checkout -qb other $start && echo other >both && git add . && git commit -qm Other
for name in older newer; do echo $name >calc.py; git stash -q; done
git merge side; echo resolved >both"""
    look = "git branch --show-current; git show stash@{0}:calc.py stash@{1}:calc.py; git commit -qam Merged"
    result = await (await lose_after(rig, work, [shell(look), DONE])).result()

    assert rig.last.results[-1].split() == ["other", "newer", "older"]
    assert {"Side", "Other", "Merged"} == {commit.subject for commit in result.commits}
    assert len(rig.repo.git("branch", "--list", "outpost-rescue/*").splitlines()) == 2


@pytest.mark.parametrize("turns", [2, 1])
async def test_an_answer_from_before_the_loss_is_not_the_last_word(rig, turns):
    again = [shell("touch redone"), Reply("Checked.")]
    run = await lose_after(rig, "touch kept", again, budget=Budget(turns=turns))
    if turns == 1:
        error = await failure_of(run)
        assert "lost after the agent's answer" in error.message and "kept" in rig.repo.files(
            error.result.branch
        )
    else:
        result = await run.result()
        assert result.text == "Checked." and {"kept", "redone"} < set(rig.repo.files(result.branch))
        assert "was lost" in rig.last.prompts[-1]
