"""Where a continuation starts, after all that people may do to its branch. These need no server."""

import pytest

from outpost_temporal import OutpostError
from outpost_temporal.domain.plan import Entries, Previous
from outpost_temporal.domain.request import Branch
from outpost_temporal.workspace.resuming import Resumption
from outpost_temporal.workspace.source import Source
from tests.rig.repo import Repo

RESCUE = "outpost-rescue/job"
LINES = "".join(f"{number}\n" for number in range(20))


class Earlier(Repo):
    """A repository in which a dispatch has left two commits on `topic`."""

    def __init__(self, path):
        super().__init__(path)
        self.first = self.commit({"lines": LINES})
        self.git("branch", "topic")
        self.on("topic", {"one": "1\n"})
        self.work = self.on("topic", {"lines": f"{LINES}last\n"})
        self.left = {"branch": "topic", "head": self.work, "landed": True}

    def on(self, branch, files):
        self.git("switch", "-q", branch)
        commit = self.commit(files)
        self.git("switch", "-q", "main")
        return commit

    def rescued(self):
        self.git("branch", "-m", "topic", RESCUE)
        self.git("branch", "topic", self.first)
        self.left |= {"branch": RESCUE, "meant_for": "topic", "began_at": self.first, "tip": self.first}

    async def start(self, name="topic", **branch):
        talk = {"engine": "loop", "conversation": None, "transcript": None, "prompts": []}
        previous = Previous(entries=Entries(agent="a", repository="r"), **talk, **self.left)
        author = ("Outpost", "outpost@example.invalid")
        return await Resumption(Source(self.path), Branch(name=name, **branch), previous, author).start()

    async def refusal(self, **branch):
        with pytest.raises(OutpostError) as caught:
            await self.start(**branch)
        return caught.value


@pytest.fixture
def repo(tmp_path):
    return Earlier(tmp_path / "shop")


@pytest.mark.parametrize("how", ["merged", "squashed", "squashed and edited", "squashed beside an edit"])
async def test_a_branch_that_was_merged_and_deleted_starts_again_from_head(repo, how):
    repo.commit({"lines": LINES.replace("17\n", "near\n")} if "beside" in how else {"other": ""})
    repo.git("merge", "-q", "--no-commit", "--no-ff" if how == "merged" else "--squash", "topic")
    head = repo.commit({})
    if "edited" in how:
        head = repo.commit({"lines": f"{LINES}changed since\n"})
    repo.git("branch", "-D", "topic")
    base, carried = await repo.start()
    assert (base.commit, base.exists, carried.inherited, carried.warning) == (head, False, False, None)


@pytest.mark.parametrize("asked", [None, "main"])
async def test_a_branch_that_was_deleted_unmerged_is_made_again(repo, asked):
    repo.git("branch", "-D", "topic")
    base, carried = await repo.start(base=asked)
    assert (base.commit, carried.inherited) == (repo.work, True) and "was gone" in carried.warning


async def test_a_branch_that_was_rebased_goes_on_from_its_tip(repo):
    repo.commit({"other": ""})
    repo.git("rebase", "-q", "main", "topic")
    tip = repo.commit({"lines": f"{LINES}changed since\n"})
    base, carried = await repo.start()
    assert (base.commit, base.exists, carried.warning) == (tip, True, None)


async def test_a_branch_that_was_rewound_is_refused_and_both_ways_out_work(repo):
    repo.git("branch", "-f", "topic", "topic~")
    error = await repo.refusal(base="main")
    assert error.code == "conflict" and "set branch.base to topic" in error.message

    base, carried = await repo.start(base="topic")
    assert base.exists and repo.work in carried.warning
    assert (await repo.start(name="again"))[0].commit == repo.work


async def test_work_that_the_repository_lacks_is_never_passed_over(repo):
    repo.left["head"] = "1" * 40
    assert "not in this worker's repository" in (await repo.refusal()).message
    repo.git("branch", "-D", "topic")
    assert "give a new branch.name and a branch.base" in (await repo.refusal(base="main")).message
    assert "1" * 40 in (await repo.start(name="again", base="main"))[1].warning


async def test_rescued_work_is_merged_with_the_branch_and_with_what_a_person_added_to_it(repo):
    repo.rescued()
    theirs = repo.on("topic", {"theirs": ""})
    repo.on(RESCUE, {"by hand": ""})
    base, carried = await repo.start()
    assert {"one", "theirs", "by hand"} < set(repo.files(base.commit))
    assert (base.branch, carried.tip, repo.git("rev-parse", "topic").strip()) == ("topic", theirs, theirs)


async def test_rescued_work_that_a_person_has_merged_is_not_merged_again(repo):
    repo.rescued()
    tip = repo.on("topic", {"one": "1\n", "lines": f"{LINES}last\n"})
    assert (await repo.start())[0].commit == tip


async def test_rescued_work_is_not_merged_if_that_would_undo_a_rewrite(repo):
    repo.rescued()
    repo.git("branch", "-f", "topic", "topic~")
    assert "was rewound" in (await repo.refusal()).message

    later = repo.on("topic", {"dropped by the agent": ""})
    repo.left |= {"began_at": later, "tip": later}
    assert "rewrites the history" in (await repo.refusal()).message


async def test_another_branch_that_exists_gets_the_earlier_work_and_if_exists_holds(repo):
    repo.git("branch", "other")
    repo.on("other", {"theirs": ""})
    assert {"one", "theirs"} < set(repo.files((await repo.start(name="other"))[0].commit))
    assert "exists" in (await repo.refusal(name="other", if_exists="fail")).message


async def test_a_dispatch_that_only_read_does_not_mind_a_rewritten_branch(repo):
    repo.left["no_commits"] = True
    repo.git("branch", "-f", "topic", repo.first)
    base, carried = await repo.start()
    assert (base.commit, carried.inherited) == (repo.first, False)
