"""Random work lands exactly, by the word of a judge that shares no code with the save. And that judge can say no."""

import copy
import shutil

import pytest

from outpost_temporal.domain.result import Failure
from tests.oracle.judge import Judge, kept_clone
from tests.oracle.trial import Trial
from tests.rig.rig import DONE, shell

PARTS, SEQUENCES = 4, 25


@pytest.mark.needs("docker")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", range(1, PARTS * SEQUENCES, SEQUENCES))
async def test_each_success_is_exact_and_each_failure_is_named_kept_and_rare(rig, first):
    trial = Trial(rig, docker_every=4)
    await trial.run(range(first, first + SEQUENCES), at_once=2)
    assert trial.breaches == []
    assert sum(bool(verdict.failure) for verdict in trial.verdicts) <= SEQUENCES // 5, trial.report()


class Forger:
    """Hands the judge a true outcome with one thing changed."""

    def __init__(self, judge):
        self._true = judge
        assert judge.breaches() == []

    def verdict(self, disk=lambda after: None, **result):
        true, after = self._true, copy.deepcopy(self._true.after)
        disk(after)
        judge = Judge(
            true.source,
            true.result.model_copy(update=result),
            {"files": true.before, "tips": true.known},
            after,
        )
        return "\n".join(judge.breaches())


async def judge_of(trial, seed, command):
    """Run a chosen command where the random ones would be."""
    look = trial.notes.command(str(seed), "", "look")
    trial.rig.model.script = lambda seen: DONE if seen.step else shell(f"{look}; {command}; {look}")
    return await trial.dispatch(seed)


def a_file(data):
    return {"mode": "100644", "data": data, "ctime": 0}


async def test_the_judge_sees_each_kind_of_false_success_and_of_bad_failure(rig):
    trial = Trial(rig, docker_every=0)
    work = "echo 1 > new; echo 2 >> calc.py; git init -q app; touch app/a hidden; echo hidden >> .gitignore"
    aside = "git checkout -qb side; git commit -qm Side --allow-empty; git checkout -q -"
    success = await judge_of(trial, 3, f"{aside}; {work}")
    verdict = Forger(success).verdict

    assert "'lost' is None on the branch" in verdict(lambda after: after["files"].update(lost=a_file("")))
    assert "'new' is (" in verdict(lambda after: after["files"].pop("new"))
    assert "'new' is (" in verdict(lambda after: after["files"]["new"].update(data="1\r\n"))
    assert "should be ('100755'" in verdict(lambda after: after["files"]["new"].update(mode="100755"))
    assert "should be ('120000'" in verdict(lambda after: after["files"]["new"].update(mode="120000"))
    assert "'new' is (" in verdict(lambda after: after.update(exclude="new"))
    untouched = {"calc.py": success.before["calc.py"]}
    assert "'calc.py' is (" in verdict(lambda after: after["files"].update(untouched))
    markers = a_file("<<<<<<< ours\n=======\n>>>>>>> theirs\n")
    assert "'new' has conflict markers" in verdict(lambda after: after["files"].update(new=markers))
    assert "in the middle" in verdict(lambda after: after.update(unfinished=True))
    assert "'new' is None on the branch" in verdict(branch=None)
    assert "not at the result's head" in verdict(head=success.result.base)
    root = rig.repo.git("commit-tree", "-m", "Root", f"{success.result.head}^{{tree}}").strip()
    rig.repo.git("branch", "unrelated", root)
    assert "no history in common" in verdict(branch="unrelated", head=root)
    for silence in ("is on no branch that the result names", "hides 'hidden'", "history of 'app' is gone"):
        assert silence in verdict(warnings=[])
    assert "without a reason" in verdict(outcome="failed", error=Failure(code="workspace", message="No."))

    failure = await judge_of(trial, 6, "echo 1 > new; echo 2 > .GIT")
    verdict, error = Forger(failure).verdict, failure.result.error
    vague = error.model_copy(update={"message": error.message.replace(".GIT", "something")})
    assert "does not name '.GIT'" in verdict(error=vague)
    assert "does not name 'new'" in verdict(branch=None)
    assert "does not name the unfinished" in verdict(lambda after: after.update(unfinished=True))
    assert "'.GIT' is not kept" in verdict(lambda after: after["files"][".GIT"].update(data="3\n"))
    shutil.rmtree(kept_clone(failure.result))
    assert "'.GIT' is not kept" in verdict()
