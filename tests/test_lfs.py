"""Git LFS: real content in the workspace, and pointers with their objects on the branch."""

import os
import re
import shutil
from pathlib import Path

import pytest

from outpost_temporal import Repository
from outpost_temporal.workspace import lfs
from tests.rig import release
from tests.rig.git_server import TOKEN, git_server
from tests.rig.gitea import BIN, gitea_server
from tests.rig.lfs import RULE, commit_large, oid, pointer, stored
from tests.rig.repo import Repo
from tests.rig.rig import DONE, shell
from tests.rig.sandboxes import IN_A_POD, IN_DOCKER, sandbox_of
from tests.test_fleet import Fleet

SANDBOXES = ["host", pytest.param("docker", marks=IN_DOCKER), pytest.param("pod", marks=IN_A_POD)]
BINARY = bytes(range(256)) * 1000


def agent_in(rig, sandbox):
    return rig.agent(sandbox=sandbox_of(rig, sandbox))


def kept(error):
    return Path(re.search(r"kept on the worker, in (.*/workspace)", error.message)[1])


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with gitea_server(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture
def with_git_lfs(monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git-lfs").symlink_to(BIN / "git-lfs")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def publish(gitea, repo, name):
    repo.git("remote", "add", "origin", gitea.url(name))
    gitea.git(repo.path, "push", "-q", "--no-verify", "origin", "main")
    gitea.git(repo.path, "lfs", "push", "--all", "origin", "main")


@pytest.mark.parametrize("sandbox", SANDBOXES)
async def test_files_are_real_and_changes_land_as_pointers_with_their_objects(rig, sandbox):
    files = {"é art/a b.bin": b"first\n", "big.bin": BINARY, "touched.bin": b"same\n", "edited.bin": b"old\n"}
    commit_large(rig.repo, files)
    before = rig.repo.checkout_state()
    await rig.serve(agent_in(rig, sandbox))
    work = (
        "echo stashed > edited.bin; git stash -q; cat edited.bin; "
        "echo draft > new.bin; git add new.bin; git commit -qm Draft; echo final > new.bin; "
        "echo more >> big.bin; touch touched.bin empty.bin"
    )
    result = await rig.run([shell("git status --short; cat */*.bin; sha256sum < big.bin"), shell(work), DONE])

    assert rig.last.results == [f"first\n{oid(BINARY)}  -", "old"]
    changed = rig.repo.git("diff", "--name-only", "main", result.branch).split()
    assert changed == ["big.bin", "empty.bin", "new.bin"] and rig.repo.show(result.branch, "empty.bin") == ""
    assert rig.repo.show(result.branch, "big.bin") == pointer(BINARY + b"more\n")
    assert rig.repo.show(f"{result.branch}~", "new.bin") == pointer(b"draft\n")
    for content in (BINARY + b"more\n", b"draft\n", b"final\n", b"stashed\n"):
        assert stored(rig.repo.path / ".git", content).read_bytes() == content
    assert rig.repo.checkout_state() == before and rig.clones() == []


async def test_files_can_be_moved_into_lfs_and_out_of_it(rig):
    rig.repo.commit({"in.dat": "in\n"})
    commit_large(rig.repo, {"out.bin": b"out\n"})
    await rig.serve()
    work = "sed -i s/bin/dat/ .gitattributes; git add --renormalize .; git commit -qm Move"
    result = await rig.run([shell(work), DONE])
    assert [rig.repo.show(result.branch, name) for name in ("in.dat", "out.bin")] == [
        pointer(b"in\n"),
        "out\n",
    ]
    assert ([commit.subject for commit in result.commits], result.warnings) == (["Move"], [])


async def test_what_cannot_be_had_is_a_warning_and_stays_as_it_was(rig, monkeypatch):
    monkeypatch.setattr(lfs, "MAX_BYTES", 1000)
    commit_large(rig.repo, {"huge.bin": BINARY, "fine.bin": b"fine\n", "rotten.bin": b"rotten\n"})
    stored(rig.repo.path / ".git", b"rotten\n").write_bytes(b"ROTTEN\n")
    commit_large(rig.repo, {"absent.bin": b"absent\n"}, keep=False)
    rig.repo.commit({".lfsconfig": f"[lfs]\nurl = file://{rig.folder}\n"})
    await rig.serve()
    result = await rig.run([shell("cat fine.bin rotten.bin; touch *.bin new; git status --short"), DONE])

    assert rig.last.results == ["fine\n" + pointer(b"rotten\n") + "?? new"]
    too_large, missing = result.warnings
    assert "at most" in too_large and too_large.endswith(": huge.bin.")
    assert "is not an https" in missing and missing.endswith(": absent.bin, rotten.bin.")
    assert rig.repo.git("diff", "--name-only", "main", result.branch) == "new\n"


async def test_with_lfs_off_nothing_is_fetched_and_a_new_file_is_still_kept(rig):
    commit_large(rig.repo, {"old.bin": b"old\n"})
    await rig.serve(repository=Repository(path=rig.repo.path, lfs=False))
    result = await rig.run([shell("cat old.bin; echo new > new.bin"), DONE])
    assert rig.last.results == [pointer(b"old\n").strip()]
    assert rig.repo.show(result.branch, "new.bin") == pointer(b"new\n")
    assert stored(rig.repo.path / ".git", b"new\n").read_bytes() == b"new\n"


async def test_a_pointer_with_no_intact_object_fails_unless_no_rule_covers_it(rig):
    await rig.serve()
    track, unknown = f"printf '{RULE}' > .gitattributes", pointer(b"unknown")
    result = await rig.run([shell(f"{track}; printf '{unknown}' > example.txt; echo 1 > one.bin"), DONE])
    assert rig.repo.show(result.branch, "one.bin") == pointer(b"1\n")

    error = await rig.fail([shell(f"{track}; printf '{unknown}' > forged.bin"), DONE])
    assert error.code == "workspace" and "forged.bin" in error.message and kept(error).is_dir()

    damage = "for file in ../output/lfs/objects/*/*/*; do chmod u+w $file; echo 3 > $file; done"
    commit = "echo 2 > two.bin; git add .; git commit -qm Two; rm two.bin"
    error = await rig.fail([shell(f"{track}; {commit}; {damage}"), DONE])
    assert oid(b"2\n") in error.message and not stored(rig.repo.path / ".git", b"2\n").exists()
    assert rig.repo.branches() == ["main", result.branch]


async def test_objects_outlive_their_host_and_what_a_checkpoint_cannot_hold_is_named(rig):
    commit_large(rig.repo, {"old.bin": b"old\n"})
    rig.repo.git("-c", "protocol.file.allow=always", "submodule", "add", Repo(rig.folder / "lib").path, "lib")
    rig.repo.git("commit", "-qm", "Add lib")
    fleet, latch = Fleet(rig), rig.latch()
    first = fleet.host("first")
    work = "echo 1 > new.bin; git add new.bin; git commit -qm One; echo 2 > new.bin; touch lib/edit"
    run = await rig.start([shell(work), shell(latch.command), shell("cat new.bin old.bin"), DONE, DONE])
    await latch.reached()
    await fleet.lose("first", first, run)
    fleet.host("second")
    result = await run.result()

    assert rig.last.results[-1] == "2\nold"
    assert [stored(rig.repo.path / ".git", it).read_bytes() for it in (b"1\n", b"2\n")] == [b"1\n", b"2\n"]
    assert any(
        "lost with an earlier host" in warning and "lib/edit" in warning for warning in result.warnings
    )


@pytest.mark.slow
async def test_a_continuation_on_a_host_with_a_checkout_of_its_own_gets_the_objects(rig):
    commit_large(rig.repo, {"old.bin": b"old\n"})
    other = shutil.copytree(rig.repo.path, rig.folder / "other")
    first = Fleet(rig).host("first")
    run = await rig.start([shell("echo new > new.bin"), DONE, shell("cat new.bin"), DONE])
    await run.result()
    await first.stop()
    Fleet(rig, repositories={"shop": other}).host("second")
    await rig.run(brief="More.", continuation=run.id)
    assert rig.last.results[-1] == "new" and stored(other / ".git", b"new\n").read_bytes() == b"new\n"


@pytest.mark.needs("release")
async def test_a_dispatch_that_0_1_0_began_with_pointers_and_an_empty_submodule_is_saved(rig):
    commit_large(rig.repo, {"old.bin": b"old\n"})
    rig.repo.git("-c", "protocol.file.allow=always", "submodule", "add", Repo(rig.folder / "lib").path, "lib")
    rig.repo.git("commit", "-qm", "Add lib")
    old, latch = release.spawn(rig), rig.latch()
    run = await rig.start([shell(f"ls lib; cat old.bin; echo new > new.bin; {latch.command}"), DONE])
    await latch.reached()
    await old.stop()
    rig.spawn()
    latch.open()
    result = await run.result()

    assert rig.last.results == [pointer(b"old\n").strip()]
    assert rig.repo.git("diff", "--name-only", "main", result.branch) == "new.bin\n"
    assert rig.repo.show(result.branch, "new.bin") == "new\n"  # No filter, so no object to lose.


@pytest.mark.needs("gitea")
@pytest.mark.parametrize("sandbox", SANDBOXES)
async def test_a_real_server_gives_and_takes_objects_and_the_token_stays_out(
    rig, gitea, with_git_lfs, monkeypatch, sandbox
):
    library = Repo(rig.folder / "library")
    commit_large(library, {"inner.bin": b"inner\n"})
    publish(gitea, library, f"library-{sandbox}")
    commit_large(rig.repo, {"big.bin": BINARY})
    publish(gitea, rig.repo, f"shop-{sandbox}")
    gitea.git(rig.repo.path, "submodule", "add", f"../library-{sandbox}.git", "library")
    rig.repo.git("commit", "-qm", "Add the library")
    gitea.git(rig.repo.path, "push", "-q", "origin", "main")
    monkeypatch.setenv("GIT_TOKEN", gitea.token)
    repository = Repository(url=gitea.url(f"shop-{sandbox}"), token_env="GIT_TOKEN")
    await rig.serve(agent_in(rig, sandbox), repository=repository)
    look = "git status --short; sha256sum < big.bin; cat library/inner.bin"
    search = f"env > ../home/env; grep -rlE '{gitea.token[:20]}[0-9a-f]{{20}}' . ../home ../control/*git*"
    work = "echo draft > new.bin; git add .; git commit -qm Draft; echo final > new.bin; echo more >> big.bin"
    result = await rig.run([shell(look), shell(f"{search}; {work}"), DONE])

    assert rig.last.results == [f"{oid(BINARY)}  -\ninner", "(no output)"] and result.warnings == []
    assert not any(
        gitea.token.encode() in file.read_bytes() for file in rig.state.rglob("*") if file.is_file()
    )
    gitea.git(rig.folder, "clone", "-q", "--branch", result.branch, repository.url, "theirs")
    theirs = rig.folder / "theirs"
    assert [(theirs / name).read_bytes() for name in ("big.bin", "new.bin")] == [
        BINARY + b"more\n",
        b"final\n",
    ]
    gitea.git(theirs, "checkout", "-q", "HEAD~")
    assert (theirs / "new.bin").read_bytes() == b"draft\n"


@pytest.mark.needs("gitea")
async def test_a_checkout_fetches_from_its_origin_what_it_lacks(rig, gitea, with_git_lfs):
    commit_large(rig.repo, {"far.bin": b"far\n"})
    publish(gitea, rig.repo, "checkout")
    shutil.rmtree(rig.repo.path / ".git/lfs")
    rig.repo.git("remote", "set-url", "origin", gitea.url("checkout").replace("//", f"//dev:{gitea.token}@"))
    before = rig.repo.checkout_state()
    await rig.serve()
    result = await rig.run([shell("cat far.bin"), DONE])
    assert (rig.last.results, result.warnings) == (["far"], []) and rig.repo.checkout_state() == before


@pytest.mark.parametrize("client", [pytest.param("present", marks=pytest.mark.needs("gitea")), "missing"])
async def test_a_branch_is_not_pushed_without_its_objects(rig, monkeypatch, request, client):
    commit_large(rig.repo, {"old.bin": b"old\n"})
    rig.repo.git("clone", "-q", "--bare", ".", "../remotes/shop.git")
    server = rig.enter_context(git_server(rig.folder / "remotes"))  # It does not speak LFS.
    monkeypatch.setenv("GIT_TOKEN", TOKEN)
    if client == "present":
        request.getfixturevalue("with_git_lfs")
    else:
        which = shutil.which
        monkeypatch.setattr(shutil, "which", lambda name, **more: name != "git-lfs" and which(name, **more))
    await rig.serve(repository=Repository(url=f"{server.url}/shop.git", token_env="GIT_TOKEN"))
    error = await rig.fail([shell("echo new > new.bin"), DONE])

    cause = "git-lfs failed" if client == "present" else "git-lfs is not on the worker's PATH"
    assert error.code == "workspace" and cause in error.message and cause in error.result.warnings[0]
    assert Repo(rig.folder / "remotes/shop.git", create=False).branches() == ["main"]
    (mirror,) = rig.state.glob("mirrors/*.git")
    assert stored(mirror, b"new\n").read_bytes() == (kept(error) / "new.bin").read_bytes()
