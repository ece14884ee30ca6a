"""Repositories that are given by URL."""

import asyncio

import pytest

from outpost_temporal import Repository
from tests.rig.git_server import TOKEN, git_server
from tests.rig.repo import Repo
from tests.rig.rig import DONE, failure_of, shell


@pytest.fixture
async def remote(rig, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", TOKEN)
    monkeypatch.setenv("STALE_TOKEN", "stale-0123456789")
    rig.repo.git("clone", "-q", "--bare", ".", "../remotes/shop.git")
    remote = Repo(rig.folder / "remotes/shop.git", create=False)
    remote.server = rig.enter_context(git_server(rig.folder / "remotes"))
    url = f"{remote.server.url}/{{name}}.git"
    tokens = {"acme/*": "GIT_TOKEN", "stale/*": "STALE_TOKEN", "unset/*": "UNSET_TOKEN"}
    await rig.serve(
        repositories={name: Repository(url=url, token_env=token) for name, token in tokens.items()}
    )
    return remote


async def test_branches_are_pushed_from_a_mirror_that_keeps_up_and_the_token_stays_out(rig, remote):
    script = [shell("touch new; env; cat .git/config"), DONE]
    runs = [await rig.start(script, repository="acme/shop") for _ in range(3)]
    for result in await asyncio.gather(*(run.result() for run in runs)):
        assert result.repository == "acme/shop" and "new" in remote.files(result.branch)

    latest = rig.repo.commit({"later": ""})
    rig.repo.git("push", "-q", str(remote.path), "main")
    assert (await rig.run(repository="acme/shop")).base == latest
    assert len(list(rig.state.glob("mirrors/*.git"))) == 1 and "TOKEN" not in rig.last.results[0]
    assert not any(TOKEN.encode() in path.read_bytes() for path in rig.state.rglob("*") if path.is_file())


async def test_a_branch_that_moved_on_the_remote_is_never_forced(rig, remote):
    latch = rig.latch()
    run = await rig.start(
        [shell(f"touch mine; {latch.command}"), DONE], repository="acme/shop", branch="topic"
    )
    await latch.reached()
    theirs = rig.repo.commit({"theirs": ""})
    rig.repo.git("push", "-q", str(remote.path), "main:topic")
    latch.open()
    error = await failure_of(run)
    assert (error.code, remote.git("rev-parse", "topic").strip()) == ("conflict", theirs)
    assert "mine" in remote.files(error.result.branch)


async def test_a_push_that_fails_loses_nothing(rig, remote):
    remote.server.read_only = True
    run = await rig.start([shell("touch precious"), DONE, DONE], repository="acme/shop")
    error = await failure_of(run)
    (mirror,) = rig.state.glob("mirrors/*.git")
    assert error.code == "workspace" and str(mirror) in error.message

    remote.server.read_only = False
    result = await rig.run([None, None, shell("touch more"), DONE], continuation=run.id)
    assert "precious" in Repo(mirror, create=False).files(error.result.branch)
    assert {"precious", "more"} < set(remote.files(result.branch))


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("acme/absent", "could not be fetched"),
        ("stale/shop", "token_env"),
        ("unset/shop", "lacks UNSET_TOKEN"),
        ("acme/../shop", "unknown repository"),
        ("acme/..", "unknown repository"),
        ("acme/*", "is a pattern"),
    ],
)
async def test_a_wrong_name_or_token_is_refused_before_any_work(rig, remote, name, complaint):
    assert complaint in (await rig.fail(repository=name)).message
    assert (rig.model.requests, rig.clones()) == ([], [])
