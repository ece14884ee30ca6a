"""What an agent made is on its branch, or else the dispatch fails, names it and keeps it."""

import pytest

from outpost_temporal import DockerSandbox, Repository
from tests.rig import docker, release
from tests.rig.repo import BROKEN, FIXED
from tests.rig.rig import DONE, shell

FIX = "sed -i 's/a - b/a + b/' calc.py"
MARKERS = f"{'<' * 7} ours\n{'=' * 7}\n{'>' * 7} theirs\n"
DIVERGE = (
    "git checkout -qb side && echo theirs > calc.py && git commit -qam Theirs && "
    "git checkout -q - && echo ours > calc.py && git commit -qam Ours"
)


def doing(command):
    """A model that runs one command, and then says that it is done, whatever it is told."""
    return lambda seen: DONE if seen.step else shell(command)


def changes(rig, branch):
    return rig.repo.git("diff", "--name-status", "main", branch).splitlines()


def warning_about(result, words):
    (warning,) = (warning for warning in result.warnings if words in warning)
    return warning


async def test_a_nested_repository_lands_as_its_files_and_not_as_a_link(rig):
    await rig.serve()
    inner = "git -C app add -A && git -C app -c user.name=T -c user.email=t@example.invalid commit -qm Start"
    outer = "git add app && git commit -qm 'Add the app'"
    result = await rig.run(doing(f"git init -q app && echo new > app/main.py && {inner} && {outer}"))

    assert changes(rig, result.branch) == ["A\tapp/main.py"]
    assert rig.repo.show(result.branch, "app/main.py") == "new\n"
    assert result.commits[0].subject == "Add the app"
    assert warning_about(result, "without their history").endswith(": app.")


@pytest.mark.needs("docker")
async def test_a_file_of_mode_000_is_named_and_kept_and_the_rest_is_rescued(rig):
    await rig.serve(rig.agent(sandbox=DockerSandbox(**docker.sandbox_table())))
    error = await rig.fail(doing(f"{FIX} && echo work > locked && chmod 000 locked"))

    (clone,) = rig.clones()
    assert error.code == "workspace" and ": locked." in error.message and str(clone) in error.message
    assert (clone / "workspace/locked").read_text() == "work\n"
    assert changes(rig, error.result.branch) == ["M\tcalc.py"]
    assert rig.repo.branches() == ["main", error.result.branch] and "rescue" in error.result.branch


@pytest.mark.parametrize("how", ["-b side", "--detach"])
async def test_files_left_in_a_worktree_outside_the_workspace_go_to_a_rescue_branch(rig, how):
    await rig.serve()
    add = f"git worktree add -q {how} '../side tree' && git worktree add -q --detach ../untouched"
    result = await rig.run(doing(f"{add} && cd '../side tree' && {FIX} && touch new .env"))

    (rescue,) = set(rig.repo.branches()) - {"main"}
    assert rescue in warning_about(result, "off its branch")
    assert changes(rig, rescue) == ["M\tcalc.py", "A\tnew"]


async def test_ignore_rules_that_cannot_be_read_let_nothing_out(rig):
    await rig.serve()
    error = await rig.fail(doing("echo private > .env && chmod 000 .gitignore"))
    assert error.code == "workspace" and "cannot be read: .gitignore." in error.message
    assert rig.repo.branches() == ["main"] and len(rig.clones()) == 1


@pytest.mark.parametrize("flag", ["assume-unchanged", "skip-worktree"])
async def test_an_edit_that_the_index_is_told_to_overlook_lands(rig, flag):
    await rig.serve()
    result = await rig.run(doing(f"git update-index --{flag} calc.py && {FIX} && git status --short"))
    assert rig.last.results == ["(no output)"] and rig.repo.show(result.branch, "calc.py") == FIXED


@pytest.mark.parametrize("command", ["cat data.csv", "touch data.csv"])
async def test_a_blob_that_its_attributes_would_convert_gives_no_branch_if_it_is_only_read(rig, command):
    rig.repo.commit({"data.csv": "a,b\r\n1,2\r\n"})
    (rig.repo.path / ".gitattributes").write_text("*.csv text eol=lf\n")
    rig.repo.git("add", ".gitattributes")
    rig.repo.git("commit", "-qm", "Add attributes")
    assert rig.repo.show("main", "data.csv") == "a,b\r\n1,2\r\n"
    await rig.serve()
    result = await rig.run(doing(command))
    assert (result.branch, rig.repo.branches()) == (None, ["main"])


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
async def test_an_unfinished_operation_never_succeeds_and_both_sides_are_kept(rig, operation):
    await rig.serve()
    error = await rig.fail(doing(f"{DIVERGE} && git rev-parse HEAD side && git {operation} side"))

    assert error.code == "workspace" and f"in the middle of a {operation}" in error.message
    assert "conflict markers: calc.py" in error.message
    rescues = [branch for branch in rig.repo.branches() if branch != "main"]
    assert all(
        branch.startswith("outpost-rescue/") and branch in " ".join([error.message, *error.result.warnings])
        for branch in rescues
    )
    both_sides = rig.last.results[0].split()[:2]
    assert set(both_sides) < set(rig.repo.git("rev-list", *rescues).split())
    (clone,) = rig.clones()
    assert "<<<<<<< " in (clone / "workspace/calc.py").read_text()


@pytest.mark.parametrize(
    "slip",
    [
        "git cherry-pick side; git commit -qam Picked; git checkout -qb elsewhere",
        "git merge side; rm -rf .git",
        "git merge side; sed -i '/^[<=]/d' calc.py; git commit -qam 'Half resolved'",
        "echo 'calc.py conflict-marker-size=12' > .gitattributes; git merge side; git commit -qam Merged",
    ],
)
async def test_conflict_markers_never_succeed_though_git_has_forgotten_the_conflict(rig, slip):
    await rig.serve()
    error = await rig.fail(doing(f"{DIVERGE}; {slip}"))
    assert error.code == "workspace" and "conflict markers: calc.py." in error.message


async def test_markers_that_the_base_has_or_that_an_attribute_declares_land(rig):
    rig.repo.commit({"guide.md": MARKERS, "sample": MARKERS + "1\n"})
    await rig.serve()
    declare = "echo 'new conflict-marker-size=32' > .gitattributes"
    result = await rig.run(doing(f"echo more >> guide.md; mv sample moved; cp guide.md new; {declare}"))
    assert {"moved", "new"} < set(rig.repo.files(result.branch))


@pytest.mark.parametrize("restart", ["git checkout -q --orphan fresh", "rm -rf .git; git init -q"])
async def test_a_history_that_the_agent_began_anew_can_be_merged(rig, restart):
    await rig.serve()
    commit = "git add -A; git -c user.name=T -c user.email=t@example.invalid commit -qm Anew"
    result = await rig.run(doing(f"{restart}; {FIX}; {commit}"))
    rig.repo.git("merge", "-q", result.branch)
    assert result.commits[0].subject == "Anew" and rig.repo.show("main", "calc.py") == FIXED


async def test_a_deletion_lands_after_a_sparse_checkout_has_been_ended(rig):
    await rig.serve()
    sparse = "git sparse-checkout set src; git sparse-checkout disable"
    result = await rig.run(doing(f"{sparse}; git update-index --skip-worktree calc.py; rm calc.py"))
    assert changes(rig, result.branch) == ["D\tcalc.py"]


async def test_commits_in_a_damaged_git_folder_are_kept_or_their_loss_is_told(rig):
    await rig.serve()
    commit = f"{FIX}; git commit -qam Fix"
    result = await rig.run(doing(f"{commit}; rm .git/HEAD"))
    assert "Fix" in rig.repo.git("log", "--all", "--format=%s").splitlines()
    result = await rig.run(doing(f"{commit}; rm -rf .git"))
    assert changes(rig, result.branch) == ["M\tcalc.py"] and warning_about(
        result, "removed or broke its .git"
    )


async def test_a_file_that_leaves_the_branch_only_because_it_is_ignored_gets_a_warning(rig):
    rig.repo.commit({"kept.log": "tracked\n"})
    rig.repo.commit({".gitignore": "*.log\n"})
    await rig.serve()
    result = await rig.run(doing("git rm -rq --cached . && git add -A"))
    assert changes(rig, result.branch) == ["D\tkept.log"]
    assert warning_about(result, "no longer tracks").endswith(": kept.log.")


async def test_an_agent_that_deletes_its_git_folder_does_not_find_the_checkout_around_it(rig):
    (rig.repo.path / ".git/info").mkdir(exist_ok=True)
    (rig.repo.path / ".git/info/exclude").write_text("/state/\n")
    (rig.repo.path / "draft.txt").write_text("the user's own\n")
    head = rig.repo.git("rev-parse", "HEAD")
    await rig.serve(state_dir=rig.repo.path / "state")
    attempts = "git rev-parse --show-toplevel; git add -A; git commit -qm Oops; git stash -qu"
    result = await rig.run(doing(f"rm -rf .git; {FIX}; {attempts}"))

    assert rig.last.results[0].count("fatal: ") == 4
    assert (rig.repo.git("rev-parse", "HEAD"), rig.repo.git("status", "--short")) == (head, "?? draft.txt\n")
    assert (rig.repo.path / "calc.py").read_text() == BROKEN
    assert changes(rig, result.branch) == ["M\tcalc.py"]


async def test_files_that_setup_changed_or_that_the_agents_own_rule_hides_get_a_warning(rig):
    setup = ["echo pinned > deps.lock; echo made > .env"]
    await rig.serve(repository=Repository(path=rig.repo.path, setup=setup))
    hide = "echo 'lib/' >> .gitignore; mkdir lib __pycache__; touch lib/work.py __pycache__/calc.pyc"
    result = await rig.run(doing(f"{FIX}; {hide}"))

    assert changes(rig, result.branch) == ["M\t.gitignore", "M\tcalc.py", "A\tdeps.lock"]
    assert warning_about(result, "`setup` changed").endswith(": deps.lock.")
    assert warning_about(result, "own ignore rules").endswith(": lib.")
    assert len(result.warnings) == 2


@pytest.mark.needs("release")
async def test_a_clone_that_release_0_1_0_made_is_saved_exactly(rig):
    rig.repo.commit({"data.csv": "a,b\r\n", "gone.txt": "old\n", "job.bat": "echo\n"})
    (rig.repo.path / "link").symlink_to("calc.py")
    (rig.repo.path / ".gitattributes").write_text("*.csv text eol=lf\n*.bat text eol=crlf\n")
    rig.repo.git("add", ".gitattributes", "link")
    rig.repo.git("commit", "-qm", "Add attributes")
    old, latch = release.spawn(rig), rig.latch()
    work = f"git update-index --assume-unchanged calc.py; {FIX}; rm gone.txt; git init -q app; touch app/new"
    run = await rig.start(doing(f"{work}; {latch.command}"))
    await latch.reached()
    await old.stop()
    await rig.serve()
    latch.open()
    result = await run.result()

    assert changes(rig, result.branch) == ["A\tapp/new", "M\tcalc.py", "D\tgone.txt"]
    await rig.assert_nothing_left(run)
