"""Landing on a branch that others use too, in a local repository and on a remote. These need no server."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from outpost_temporal import OutpostError
from outpost_temporal.domain.request import Branch
from outpost_temporal.workspace import landing, partial
from outpost_temporal.workspace.gitconfig import UserConfig
from outpost_temporal.workspace.landing import Delivery, land
from outpost_temporal.workspace.merging import merge
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.source import Source
from tests.rig import needs
from tests.rig.repo import Repo

RESCUE = "outpost-rescue/job"
LINES = "".join(f"{number}\n" for number in range(20))
LOCAL = pytest.mark.parametrize("scene", ["local"], indirect=True)
REMOTE = pytest.mark.parametrize("scene", ["remote"], indirect=True)


class Scene:
    """A shared repository with the branch `topic`, a person's clone of it, and an agent's."""

    def __init__(self, folder, kind):
        self.folder, self.shared = folder, Repo(folder / "the café")
        self.shared.commit({"lines": LINES})
        self.shared.git("branch", "topic")
        self.person, self.agent = self._clone("person"), self._clone("agent")
        self.source = Source(self.shared.path)
        if kind == "remote":
            self.source = Mirror(folder / "mirrors/shop.git", self.shared.path.as_uri(), None)

    def _clone(self, name):
        self.shared.git("clone", "-q", "-b", "topic", ".", str(self.folder / name))
        return Repo(self.folder / name, create=False)

    async def begin(self):
        await self.source.verify()
        self.base = await self.source.base(Branch(name="topic"))

    def push(self, files):
        commit = self.person.commit(files, "Theirs")
        self.person.git("push", "-q", "origin", "topic")
        return commit

    def tip(self, branch="topic"):
        return self.shared.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}").strip()

    async def merge(self, tip, work):
        return await merge(self.source, tip, work, "Merge", ("Zoë", "zoe@example.invalid"))

    async def land(self, files=None, **keys):
        async def do_nothing(tips):
            pass

        if files:
            self.agent.commit(files, "Mine")
        self.agent.git("update-ref", "refs/outpost/head", "HEAD")
        self.agent.git(
            "bundle", "create", "-q", "../work.bundle", "refs/outpost/head", f"^{self.base.commit}"
        )
        delivery = Delivery(self.folder / "work.bundle", self.base, "job", do_nothing, do_nothing, do_nothing)
        return await land(self.source, replace(delivery, **keys))

    def refuse_pushes(self):
        hook = self.shared.path / ".git/hooks/pre-receive"
        hook.write_text("#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
        return hook

    def assert_rescued(self, saved, why, tip):
        assert (saved.failure.code, saved.branch, self.tip()) == ("conflict", RESCUE, tip)
        assert why in saved.failure.message
        assert self.tip(RESCUE) == saved.head == self.agent.git("rev-parse", "HEAD").strip()


@pytest.fixture(params=["local", "remote"])
async def scene(request, tmp_path, monkeypatch):
    monkeypatch.setattr(landing, "_PAUSES_S", (0, 0))
    await (scene := Scene(tmp_path, request.param)).begin()
    return scene


async def test_a_clean_merge_lands_once_however_often_it_is_repeated(scene):
    theirs = scene.push({"lines": f"first\n{LINES}"})
    before = scene.shared.checkout_state()
    saved = await scene.land({"lines": f"{LINES}last\n"}, merge=scene.merge)

    assert (saved.failure, saved.branch, saved.head) == (None, "topic", scene.tip())
    assert scene.shared.show("topic", "lines") == f"first\n{LINES}last\n"
    assert scene.shared.git("log", "-1", "--format=%an %P", "topic").startswith(f"Zoë {theirs}")
    assert [commit.subject for commit in saved.commits] == ["Mine", "Merge"]
    assert await scene.land(merge=scene.merge) == saved
    assert scene.shared.checkout_state() == before


async def test_a_push_between_the_merge_and_the_move_is_merged_too(scene):
    scene.push({"one": ""})
    later = ["three", "two"]

    async def merge_and_lose_the_race(tip, work):
        if later:
            scene.push({later.pop(): ""})
        return await scene.merge(tip, work)

    saved = await scene.land({"mine": ""}, merge=merge_and_lose_the_race)
    assert (saved.failure, saved.head) == (None, scene.tip())
    assert {"one", "two", "three", "mine"} < set(scene.shared.files("topic"))


@LOCAL
async def test_a_branch_that_never_rests_is_given_up(scene):
    pushed = [scene.push({"theirs": ""})]

    async def always_lose(tip, work):
        pushed.append(scene.push({"theirs": tip}))
        return await scene.merge(tip, work)

    scene.assert_rescued(await scene.land({"mine": ""}, merge=always_lose), "kept moving", pushed[-1])


async def test_a_merge_with_conflicts_names_them_and_lands_no_markers(scene):
    theirs = scene.push({"naïve file": "theirs\n"})
    saved = await scene.land({"naïve file": "mine\n"}, merge=scene.merge)
    scene.assert_rescued(saved, "These files conflict: naïve file.", theirs)


@LOCAL
@pytest.mark.parametrize("attribute", ["merge=own", "filter=own", "-merge", "text"])
async def test_no_merge_driver_or_filter_runs_on_the_worker(scene, monkeypatch, attribute):
    theirs = scene.push({"lines": f"first\n{LINES}", ".gitattributes": f"lines {attribute}\n"})
    scene.agent.commit({"lines": f"{LINES}last\n"})
    (scene.shared.path / ".gitattributes").write_text(f"lines {attribute}\n")
    program = f"touch {scene.folder}/ran"
    settings = {"merge.default": "own", "merge.renormalize": "true", "merge.own.driver": program}
    for key, value in (settings | {"filter.own.clean": program, "filter.own.smudge": program}).items():
        scene.shared.git("config", key, value)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(scene.shared.path / ".git/config"))

    saved = await scene.land(merge=scene.merge)
    assert not (scene.folder / "ran").exists()
    if attribute == "text":
        assert scene.shared.show("topic", "lines") == f"first\n{LINES}last\n"
    else:
        scene.assert_rescued(saved, ": lines.", theirs)


@LOCAL
async def test_a_git_that_is_too_old_to_merge_says_so(scene, monkeypatch):
    theirs = scene.push({"theirs": ""})
    (old := scene.folder / "bin/git").parent.mkdir()
    old.write_text(
        '#!/bin/sh\ncase "$*" in *merge-tree*) echo "usage: git merge-tree <base-tree> <branch1> <branch2>" >&2\n'
        f'exit 129;; esac\nexec {shutil.which("git")} "$@"\n'
    )
    old.chmod(0o755)
    monkeypatch.setenv("PATH", f"{old.parent}:{os.environ['PATH']}")
    scene.assert_rescued(await scene.land({"mine": ""}, merge=scene.merge), "git 2.38 or later", theirs)


@LOCAL
@pytest.mark.needs("new-git")
async def test_a_recent_git_merges_and_reports_conflicts_alike(scene, monkeypatch):
    monkeypatch.setenv("PATH", f"{needs.TOOLS}/new-git/bin:{os.environ['PATH']}")
    scene.push({"lines": f"first\n{LINES}"})
    first = await scene.land({"lines": f"{LINES}last\n"}, merge=scene.merge)
    assert scene.shared.show("topic", "lines") == f"first\n{LINES}last\n"
    saved = await scene.land({"lines": f"other\n{LINES}"}, merge=scene.merge)
    scene.assert_rescued(saved, "These files conflict: lines.", first.head)


@pytest.mark.parametrize("option", ["--filter=blob:none", "--depth=1"])
async def test_a_partial_or_shallow_sha256_source_merges(tmp_path, monkeypatch, option):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    scene = Scene(tmp_path, "local")
    scene.shared.git("config", "uploadpack.allowFilter", "true")
    scene.shared.git("clone", "-q", "--bare", "-b", "topic", option, scene.shared.path.as_uri(), "../thin")
    thin, scene.source = Repo(tmp_path / "thin", create=False), Source(tmp_path / "thin")
    await scene.begin()
    await partial.complete(await UserConfig.of(scene.source), scene.base.commit)  # As making a clone does.
    scene.push({"lines": f"first\n{LINES}"})
    thin.git("fetch", "-q", "origin", "topic:topic")

    assert (await scene.land({"lines": f"{LINES}last\n"}, merge=scene.merge)).failure is None
    assert thin.show("topic", "lines") == f"first\n{LINES}last\n"


@pytest.mark.parametrize("change", ["deleted", "rewound"])
async def test_what_a_person_took_off_a_branch_does_not_come_back(scene, change):
    scene.shared.git("branch", *(["-D", "topic"] if change == "deleted" else ["-f", "topic", "topic~"]))
    tip = scene.tip()
    scene.assert_rescued(await scene.land({"mine": ""}, merge=scene.merge), change, tip)


async def test_a_history_that_the_agent_rewrote_is_not_merged(scene):
    scene.agent.git("reset", "-q", "--hard", "HEAD~")
    scene.assert_rescued(await scene.land({"mine": ""}, merge=scene.merge), "rewrote", scene.base.commit)


async def test_a_branch_that_is_checked_out_stays(scene):
    scene.shared.git("switch", "-q", "topic")
    scene.assert_rescued(await scene.land({"mine": ""}), "is checked out", scene.base.commit)


@LOCAL
@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("git rebase --exec false HEAD~", "being rebased"),
        ("git bisect start && git checkout --detach", "being bisected"),
        ("git switch -c real && git symbolic-ref refs/heads/topic refs/heads/real", "checked out"),
    ],
)
async def test_a_branch_that_another_worktree_depends_on_stays(scene, command, why):
    scene.shared.git("worktree", "add", "-q", "../other", "topic")
    subprocess.run(command, shell=True, cwd=scene.folder / "other", capture_output=True, check=False)
    scene.assert_rescued(await scene.land({"mine": ""}), why, scene.base.commit)


async def test_a_repeat_succeeds_though_a_person_has_built_on_the_first_attempt(scene):
    saved = await scene.land({"mine": ""})
    scene.person.git("pull", "-q")
    theirs = scene.push({"theirs": ""})
    assert (await scene.land(), scene.tip()) == (saved, theirs)


async def test_a_second_save_may_undo_the_first_and_lists_both(scene):
    first = await scene.land({"mine": ""})
    scene.agent.git("revert", "--no-edit", "HEAD")
    second = await scene.land(earlier=first)
    assert (second.failure, second.head, len(second.commits)) == (None, scene.tip(), 2)
    assert scene.shared.git("diff", scene.base.commit, "topic") == ""


async def test_a_second_save_does_not_bring_back_a_first_that_a_person_took_off(scene):
    first = await scene.land({"mine": ""})
    scene.shared.git("branch", "-f", "topic", scene.base.commit)
    scene.assert_rescued(await scene.land({"more": ""}, earlier=first), "rewound", scene.base.commit)


async def test_a_rescue_branch_moves_on_with_the_work_unless_a_person_has_used_it(scene):
    theirs = scene.push({"theirs": ""})
    first = await scene.land({"one": ""})
    scene.assert_rescued(second := await scene.land({"two": ""}, earlier=first), "moved", theirs)

    scene.shared.git("switch", "-q", RESCUE)
    used = scene.shared.commit({"by hand": ""})
    third = await scene.land({"three": ""}, earlier=second)
    assert (scene.tip(RESCUE), third.branch) == (used, f"{RESCUE}-{third.head[:8]}")
    assert "three" in scene.shared.files(third.branch)


@REMOTE
async def test_a_save_pushes_what_earlier_ones_could_not(scene):
    hook = scene.refuse_pushes()
    first = await scene.land({"one": ""})
    second = await scene.land({"two": ""}, earlier=first)
    assert (second.failure.code, second.branch) == ("workspace", "outpost-unpushed/job")
    assert await scene.source.resolve(second.branch) == second.head

    hook.unlink()
    third = await scene.land({"three": ""}, earlier=second)
    assert (third.failure, third.head, len(third.commits)) == (None, scene.tip(), 3)


@REMOTE
async def test_a_remote_that_is_gone_leaves_the_work_in_the_mirror(scene):
    scene.shared.path.rename(scene.folder / "away")
    saved = await scene.land({"mine": ""}, merge=scene.merge)
    assert (saved.failure.code, await scene.source.resolve(saved.branch)) == ("workspace", saved.head)


async def test_no_ref_moves_if_the_content_cannot_be_sent(scene):
    async def fail(tips):
        raise OutpostError("workspace", "The large files were refused.")

    before = scene.shared.git("for-each-ref")
    with pytest.raises(OutpostError, match="large files"):
        await scene.land({"mine": ""}, send_content=fail)
    assert scene.shared.git("for-each-ref") == before


@LOCAL
async def test_a_lock_that_git_left_behind_is_named(scene):
    (scene.shared.path / ".git/refs/heads/topic.lock").touch()
    scene.assert_rescued(await scene.land({"mine": ""}), "topic.lock", scene.base.commit)
