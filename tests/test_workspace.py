"""The private clone, and how work comes back from it."""

import asyncio

import pytest

from outpost_temporal import Branch, Repository
from tests.rig.repo import Repo
from tests.rig.rig import DONE, failure_of, shell

WORK = [shell("echo 1 > a && git add a && git commit -qm 'Add a' && echo 2 > b"), DONE]


def write_the_brief(latch=None):
    wait = f"{latch.command}; " if latch else ""
    return lambda seen: DONE if seen.step else shell(f"{wait}touch {seen.prompts[0]}")


async def test_twenty_dispatches_share_one_repository(rig):
    before = rig.repo.checkout_state()
    await rig.serve()
    rig.model.script = write_the_brief()
    results = await asyncio.gather(*(rig.run(brief=f"file{number}") for number in range(20)))

    for number, result in enumerate(results):
        assert set(rig.repo.files(result.branch)) - set(rig.repo.files("main")) == {f"file{number}"}
    assert rig.repo.checkout_state() == before
    rig.repo.git("fsck", "--strict")


async def test_of_two_dispatches_on_one_branch_the_loser_gets_a_rescue_branch(rig):
    await rig.serve()
    latch = rig.latch()
    rig.model.script = write_the_brief(latch)
    runs = [await rig.start(brief=name, branch="shared") for name in ("one", "two")]
    await latch.reached(2)
    latch.open()
    endings = await asyncio.gather(*(run.result() for run in runs), return_exceptions=True)

    (loser,) = (ending for ending in endings if isinstance(ending, Exception))
    assert loser.code == "conflict" and loser.result.branch in loser.message
    assert {"one", "two"} <= {*rig.repo.files("shared"), *rig.repo.files(loser.result.branch)}


async def test_a_checked_out_branch_is_never_moved(rig):
    before = rig.repo.checkout_state()
    await rig.serve()
    error = await rig.fail(WORK, branch="main")
    assert error.code == "conflict" and "checked out" in error.message
    assert rig.repo.checkout_state() == before and "b" in rig.repo.files(error.result.branch)


async def test_an_existing_branch_is_continued_refused_or_kept_from_a_rewrite(rig):
    await rig.serve()
    first = await rig.run(WORK, branch="topic")
    second = await rig.run([shell("touch c"), DONE], branch="topic")
    assert (second.base, len(second.commits)) == (first.head, 1)

    assert (await rig.fail(branch=Branch(name="topic", if_exists="fail"))).code == "conflict"
    error = await rig.fail([shell("git commit -q --amend -m Rewritten"), DONE], branch="topic")
    assert error.code == "conflict" and rig.repo.git("rev-parse", "topic").strip() == second.head


async def test_a_reused_id_starts_afresh(rig):
    await rig.serve()
    id = f"Fix: the ~thing~ {rig.queue}..lock"
    first = await rig.run([shell("touch a"), DONE], id=id)
    second = await rig.run([shell("touch b"), DONE], id=id, brief="Something else.")
    assert first.branch == second.branch and {"a", "b"} <= set(rig.repo.files(second.branch))
    assert (rig.last.prompts, len(rig.model.requests)) == (["Something else."], 4)


def with_rejecting_hooks(rig):
    for name in ("pre-commit", "reference-transaction"):
        hook = rig.repo.path / ".git/hooks" / name
        hook.parent.mkdir(exist_ok=True)
        hook.write_text("#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
    return rig.repo


def linked_worktree(rig):
    rig.repo.git("worktree", "add", "-q", "../linked")
    return Repo(rig.folder / "linked", create=False)


def cloned(name, *options):
    def make(rig):
        rig.repo.commit({"second": ""})
        origin = str(rig.repo.path) if "--shared" in options else rig.repo.path.as_uri()
        rig.repo.git("clone", "-q", *options, origin, f"../{name}")
        return Repo(rig.folder / name, create=False)

    return make


SOURCES = {
    "hooks": with_rejecting_hooks,
    "worktree": linked_worktree,
    "shallow": cloned("shallow", "--depth=1"),
    "bare": cloned("bare.git", "--bare"),
    "borrowing": cloned("borrowing", "--shared"),
    "odd path": cloned("my café's $HOME"),
}


@pytest.mark.parametrize("source", SOURCES)
async def test_work_comes_back_to_any_kind_of_source_with_no_git_identity(rig, source, monkeypatch):
    repo = SOURCES[source](rig)
    monkeypatch.setenv("HOME", str(rig.folder))
    await rig.serve(repository=repo.path, state_dir=rig.folder / "an 'odd' état")
    result = await rig.run(WORK)
    assert [commit.subject for commit in result.commits] == ["Add a", "Fix the failing test"]
    assert repo.show(result.branch, "b") == "2\n"


@pytest.mark.parametrize(
    "mess",
    [
        "printf '#!/bin/sh\\nexit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "touch .git/index.lock",
        "git checkout -q --detach",
        "git checkout -qb elsewhere",
        "git init -q deep",
        "rm -rf .git",
        "mkdir deep; chmod -w .git/objects/info",
    ],
)
async def test_work_comes_back_whatever_the_agent_did_to_its_clone(rig, mess):
    await rig.serve()
    run = await rig.start([shell(f"{mess}; mkdir -p deep; echo kept > deep/file"), DONE])
    result = await run.result()
    assert set(rig.repo.files(result.branch)) - set(rig.repo.files("main")) == {"deep/file"}
    await rig.assert_nothing_left(run)


async def test_commits_left_on_another_branch_or_in_the_stash_are_kept_too(rig):
    await rig.serve()
    aside = "git checkout -qb side && touch s && git add s && git commit -qm Side && git checkout -q -"
    result = await rig.run([shell(f"{aside} && echo x >> calc.py && git stash -q"), DONE])
    kept = [warning.split()[-1].rstrip(".") for warning in result.warnings]
    assert "s" in rig.repo.files(kept[0]) and rig.repo.show(kept[1], "calc.py").endswith("x\n")


async def test_every_stash_is_kept_however_many_there_are(rig):
    await rig.serve()
    result = await rig.run(
        [shell("for n in $(seq 23); do echo draft-$n. >> calc.py; git stash -q; done"), DONE]
    )
    kept = rig.repo.git("log", "--all", "-m", "-p")
    assert len(result.warnings) == 20 and all(f"+draft-{n}." in kept for n in range(1, 24))


@pytest.mark.parametrize(
    ("slip", "subjects"),
    [
        ("git stash -q --all", ["First"]),
        (
            "git add -f . && git commit -qm Slip && git commit -qm Last --allow-empty",
            ["First", "Slip", "Last"],
        ),
    ],
)
async def test_a_copied_file_is_in_no_commit_that_comes_back(rig, slip, subjects):
    (rig.repo.path / ".env").write_text("private")
    await rig.serve(repository=Repository(path=rig.repo.path, copy=[".env"]))
    first = "git commit -qm First --allow-empty && git rev-parse HEAD"
    result = await rig.run([shell(f"{first} && echo wanted > new && {slip}"), DONE])
    kept = rig.repo.git("log", "--all", "-m", "-p")
    assert "+private" not in kept and "+wanted" in kept and result.commits[0].oid == rig.last.results[0]
    assert [commit.subject for commit in result.commits] == subjects
    rig.repo.git("fsck", "--strict")


async def test_a_background_job_that_is_in_the_way_of_saving_is_stopped(rig):
    await rig.serve()
    # Until it is stopped, it keeps a file that git cannot add.
    job = "trap 'rm -r .GIT; exit' TERM; mkdir .GIT; touch .GIT/busy; while :; do sleep 0.05; done"
    result = await rig.run(
        [shell(f"touch kept; ({job}) & until [ -e .GIT/busy ]; do sleep 0.05; done"), DONE]
    )
    assert set(rig.repo.files(result.branch)) - set(rig.repo.files("main")) == {"kept"}


async def test_files_that_cannot_be_committed_stay_on_disk(rig):
    await rig.serve()
    error = await rig.fail([shell("mkdir .GIT; touch .GIT/precious"), DONE])
    (clone,) = rig.clones()
    assert error.code == "workspace" and str(clone / "workspace") in error.message
    assert (clone / "workspace/.GIT/precious").exists()


async def test_the_base_survives_the_sources_gc(rig):
    rig.repo.git("checkout", "-qb", "doomed")
    rig.repo.commit({"only-here": "content"})
    rig.repo.git("checkout", "-q", "main")
    await rig.serve()
    rig.repo.git("branch", "unrelated", rig.repo.git("commit-tree", "-m", "Gone", "main^{tree}").strip())
    latch = rig.latch()
    run = await rig.start([shell(f"{latch.command}; touch new"), DONE], branch=Branch(base="doomed"))
    await latch.reached()
    for command in ("branch -D doomed unrelated", "reflog expire --expire=now --all", "gc -q --prune=now"):
        rig.repo.git(*command.split())
    latch.open()
    assert rig.repo.show((await run.result()).branch, "only-here") == "content"


async def test_setup_copy_and_check_frame_the_work_without_entering_it(rig):
    (rig.repo.path / "local [1].cfg").write_text("private")
    repository = Repository(
        path=rig.repo.path,
        copy=["local [1].cfg", "absent"],
        setup=["cp local* .env"],
        check="touch by-check; cat .env; exit 4",
    )
    await rig.serve(repository=repository)
    result = await rig.run([shell("touch a; git add -A; git commit -qm A; git add -f local*"), DONE])

    assert (result.outcome, result.check.exit_code, result.check.output) == ("succeeded", 4, "private")
    assert set(rig.repo.files(result.branch)) - set(rig.repo.files("main")) == {"a"}
    assert "absent" in result.warnings[0]


async def test_a_failed_setup_shows_its_output_and_asks_no_model(rig):
    await rig.serve(
        repository=Repository(path=rig.repo.path, setup=["touch junk; echo no network >&2; exit 7"])
    )
    run = await rig.start()
    error = await failure_of(run)
    assert error.code == "workspace" and "exited with 7: no network" in error.message
    assert (error.result.branch, rig.model.requests) == (None, [])
    await rig.assert_nothing_left(run)


async def test_a_background_job_or_a_bare_cat_holds_up_nothing_and_outlives_nothing(rig):
    await rig.serve()
    run = await rig.start(
        [shell("sleep 600 & echo $! > pid; cat; echo back"), shell("kill -0 $(cat pid)"), DONE]
    )
    await run.result()
    assert rig.last.results == ["back", "(no output)"]
    await rig.assert_nothing_left(run)


async def test_a_dispatch_that_takes_the_id_of_a_terminated_one_starts_from_its_work(rig):
    await rig.serve()
    latch = rig.latch()
    run = await rig.start([shell(f"touch first; {latch.command}")])
    await latch.reached()
    await run.handle.terminate()
    result = await rig.run([shell("touch second"), DONE], id=run.id)
    assert {"first", "second"} < set(rig.repo.files(result.branch))
