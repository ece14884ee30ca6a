"""Whole dispatches on branches that people share, and the continuations after them."""

import pytest

from outpost_temporal import Branch, Continuation, DockerSandbox, OutpostError, Repository
from outpost_temporal.workspace import landing
from outpost_temporal.workspace.clone import Workspace
from tests.rig import docker, release
from tests.rig.git_server import TOKEN, git_server
from tests.rig.repo import Repo
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.terminal import Terminal


def obey(seen):
    """Run the first line of the latest prompt."""
    kind, text = seen.timeline[-1]
    return shell(text.partition("\n")[0]) if kind == "user" else DONE


@pytest.fixture(autouse=True)
def _obedient(rig, monkeypatch):
    monkeypatch.setattr(landing, "_PAUSES_S", (0, 0))
    rig.model.script = obey


def commit_on(repo, branch, files):
    repo.git("switch", "-q", *([] if branch in repo.branches() else ["-c"]), branch)
    commit = repo.commit(files)
    repo.git("switch", "-q", "main")
    return commit


async def while_it_works(rig, command, meanwhile, **options):
    latch = rig.latch()
    run = await rig.start(brief=f"{command}; {latch.command}", **options)
    await latch.reached()
    meanwhile()
    latch.open()
    return run


@pytest.mark.parametrize("place", ["host", pytest.param("docker", marks=pytest.mark.needs("docker"))])
async def test_merge_takes_a_persons_commits_in_and_the_check_sees_both(rig, place):
    sandbox = {"sandbox": DockerSandbox(**docker.sandbox_table(rig))} if place == "docker" else {}
    check = "cat mine theirs && git rev-parse HEAD"
    await rig.serve(rig.agent(**sandbox), repository=Repository(path=rig.repo.path, check=check))
    run = await while_it_works(
        rig,
        "echo a > mine",
        lambda: commit_on(rig.repo, "topic", {"theirs": "b\n"}),
        branch=Branch(name="topic", on_conflict="merge"),
    )
    result = await run.result()
    assert (result.branch, result.head) == ("topic", rig.repo.git("rev-parse", "topic").strip())
    assert result.check.output.split() == ["a", "b", result.head]
    await rig.assert_nothing_left(run)


async def test_a_check_that_the_merge_breaks_goes_back_to_the_agent_and_the_next_save_merges_again(rig):
    check = "test ! -e theirs || test -e mended"
    await rig.serve(repository=Repository(path=rig.repo.path, check=check, check_rounds=1))
    latches = rig.latch(), rig.latch()
    script = [
        shell(f"touch mine; {latches[0].command}"),
        DONE,
        shell(f"touch mended; {latches[1].command}"),
        DONE,
    ]
    run = await rig.start(script, branch=Branch(name="topic", on_conflict="merge"))
    for latch, name in zip(latches, ("theirs", "later"), strict=True):
        await latch.reached()
        commit_on(rig.repo, "topic", {name: ""})
        latch.open()
    result = await run.result()
    assert (result.check.exit_code, result.head) == (0, rig.repo.git("rev-parse", "topic").strip())
    assert {"mine", "theirs", "mended", "later"} < set(rig.repo.files("topic"))
    assert [commit.subject.startswith("Merge") for commit in result.commits] == [False, True, False, True]


async def test_the_clone_is_kept_if_its_content_cannot_be_sent(rig, monkeypatch):
    async def refuse(self, tips):
        raise OutpostError("workspace", "The large files were refused.")

    monkeypatch.setattr(Workspace, "send_content", refuse)
    await rig.serve()
    error = await rig.fail(brief="touch mine")
    (clone,) = rig.clones()
    assert "refused" in error.message and str(clone) in error.message
    assert (clone / "workspace/mine").exists() and rig.repo.branches() == ["main"]


async def test_after_a_conflict_a_continuation_returns_to_the_named_branch(rig):
    await rig.serve()
    rig.repo.git("branch", "topic")
    run = await while_it_works(
        rig, "touch mine", lambda: rig.repo.git("switch", "-q", "topic"), branch="topic"
    )
    assert (await failure_of(run)).code == "conflict"
    commit_on(rig.repo, "topic", {"theirs": ""})

    second = await rig.start(brief="ls mine theirs", continuation=run.id)
    result = await second.result()
    assert (result.branch, result.commits, rig.last.results[-1].split()) == ("topic", [], ["mine", "theirs"])
    assert {"mine", "theirs"} < set(rig.repo.files("topic"))

    third = await rig.run(brief="true", continuation=second.id)
    assert (third.branch, third.head, third.commits) == ("topic", result.head, [])
    fork = await rig.run(brief="true", continuation=Continuation(dispatch=run.id, fork=True))
    assert fork.branch != "topic" and "mine" in rig.repo.files(fork.branch)


async def test_the_agent_is_asked_to_resolve_what_git_cannot_and_fails_until_it_does(rig):
    await rig.serve()
    run = await while_it_works(
        rig, "echo mine > file", lambda: commit_on(rig.repo, "topic", {"file": "theirs\n"}), branch="topic"
    )
    await failure_of(run)
    theirs = rig.repo.git("rev-parse", "topic").strip()

    second = await rig.start(brief="touch more", continuation=run.id)
    error = await failure_of(second)
    assert f"git merge {theirs}" in rig.last.prompts[-1] and "file" in error.result.warnings[0]
    assert error.code == "conflict" and "did not merge" in error.message

    resolve = f"git merge {theirs}; echo both > file; git commit -qam Resolve"
    assert (await rig.run(brief=resolve, continuation=second.id)).branch == "topic"
    assert rig.repo.show("topic", "file") == "both\n" and "more" in rig.repo.files("topic")


async def test_a_continuation_whose_setup_fails_passes_the_rescued_work_on(rig):
    broken = rig.folder / "broken"
    await rig.serve(repository=Repository(path=rig.repo.path, setup=[f"test ! -e {broken}"]))
    run = await while_it_works(
        rig, "touch mine", lambda: commit_on(rig.repo, "topic", {"theirs": ""}), branch="topic"
    )
    await failure_of(run)
    broken.touch()
    await rig.fail(brief="true", continuation=run.id, id=run.id)
    broken.unlink()
    assert (await rig.run(brief="true", continuation=run.id)).branch == "topic"
    assert {"mine", "theirs"} < set(rig.repo.files("topic"))


class Hosts:
    """Hosts that share a store and a remote. Each has its own task queue, so that a test can choose one."""

    def __init__(self, rig):
        self._rig = rig
        rig.repo.git("clone", "-q", "--bare", ".", "../remotes/shop.git")
        self.remote = Repo(rig.folder / "remotes/shop.git", create=False)
        self.server = rig.enter_context(git_server(rig.folder / "remotes"))
        self.store = rig.folder / "shared"

    async def use(self, name):
        """Start a host, and send the rig's dispatches to it."""
        rig = self._rig
        rig.queue += name
        rig.outpost = type(rig.outpost)(rig.client, task_queue=rig.queue)
        repository = Repository(url=f"{self.server.url}/shop.git", token_env="GIT_TOKEN")
        await rig.serve(repository=repository, state_dir=rig.folder / name, store=self.store.as_uri())


@pytest.fixture
def hosts(rig, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", TOKEN)
    return Hosts(rig)


async def test_work_that_could_not_be_pushed_follows_its_continuations_to_other_hosts(rig, hosts):
    hosts.server.read_only = True
    await hosts.use("a")
    await failure_of(first := await rig.start(brief="touch one", branch="topic"))
    await hosts.use("b")
    await failure_of(second := await rig.start(brief="touch two", continuation=first.id))
    hosts.server.read_only = False

    await hosts.use("c")
    bundle = hosts.store / (await second.status()).journal / "work"
    bundle.rename(rig.folder / "lost")
    assert "not in this worker's repository" in (await rig.fail(brief="true", continuation=second.id)).message
    (rig.folder / "lost").rename(bundle)

    assert (await rig.run(brief="true", continuation=second.id)).branch == "topic"
    assert {"one", "two"} < set(hosts.remote.files("topic")) and hosts.remote.branches() == ["main", "topic"]


@pytest.mark.slow
async def test_a_merge_that_one_host_began_from_reaches_the_next(rig, hosts):
    def push():
        rig.repo.commit({"theirs": ""})
        rig.repo.git("push", "-q", str(hosts.remote.path), "main:topic")

    await hosts.use("a")
    await failure_of(first := await while_it_works(rig, "touch one", push, branch="topic"))
    hosts.server.read_only = True
    await failure_of(second := await rig.start(brief="touch two", continuation=first.id))
    hosts.server.read_only = False
    await hosts.use("b")
    await rig.run(brief="true", continuation=second.id)
    assert {"one", "two", "theirs"} < set(hosts.remote.files("topic"))


async def test_a_dispatch_that_has_not_saved_is_not_passed_over_for_an_older_one_of_its_id(rig, hosts):
    await hosts.use("a")
    await (first := await rig.start(brief="touch one")).result()
    latch = rig.latch()
    second = await rig.start(brief=f"touch two; {latch.command}", id=first.id, continuation=first.id)
    await latch.reached()
    assert "has not saved its work" in (await rig.fail(brief="true", continuation=first.id)).message

    await second.handle.terminate()
    await hosts.use("b")
    result = await rig.run(brief="true", continuation=first.id)
    assert {"one", "two"} < set(hosts.remote.files(result.branch))


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_a_kept_clone_stops_a_continuation_and_prune_removes_it_only_when_told(rig, shared):
    store = rig.folder / "shared" if shared else rig.state / "store"
    await rig.serve(**{"store": store.as_uri()} if shared else {})
    (rig.folder / "outpost.toml").write_text(f'store = "{store.as_uri()}"' if shared else "")
    run = await rig.start(brief="touch saved; mkdir x; touch x/.GIT", branch="topic")
    rescue = (await failure_of(run)).result.branch
    (clone,) = rig.clones()

    error = await rig.fail(brief="true", continuation=run.id)
    assert str(clone) in error.message and f"set branch.base to {rescue}" in error.message
    await rig.run(brief="true", continuation=run.id, branch=Branch(base=rescue))
    assert "saved" in rig.repo.files("topic")

    async with Terminal(rig.folder, rig.folder, rig.state) as cli:
        assert f"Kept the unsaved work of {run.id}" in (await cli("prune", "--older-than", 0)).out
        assert (await cli("prune", "--unsaved", "--json")).json["unsaved"] == [
            {"id": run.id, "folder": str(clone / "workspace"), "removed": False}
        ]
        assert "Would remove the" in (await cli("prune", "--older-than", 0, "--unsaved", "--dry-run")).out
        assert (clone / "workspace/x/.GIT").exists() and (store / clone.name).exists()
        assert clone.name in rig.repo.git("for-each-ref", "refs/outpost")

        await cli("prune", "--older-than", 0, "--unsaved")
        await cli("prune", "--older-than", 0)
    assert (rig.clones(), rig.repo.git("for-each-ref", "refs/outpost")) == ([], "")
    assert [path.name for path in store.iterdir() if path.is_dir()] == []


@pytest.mark.needs("release")
async def test_work_that_0_1_rescued_returns_to_the_named_branch(rig):
    old = release.spawn(rig)
    run = await while_it_works(
        rig, "touch mine", lambda: commit_on(rig.repo, "topic", {"theirs": ""}), branch="topic"
    )
    await failure_of(run)
    on_rescue = await rig.start(brief="touch more", continuation=run.id)
    assert (await on_rescue.result()).branch.startswith("outpost-rescue/")
    await old.stop()

    await rig.serve()
    assert (await rig.run(brief="true", continuation=on_rescue.id)).branch == "topic"
    assert {"mine", "more", "theirs"} < set(rig.repo.files("topic"))
