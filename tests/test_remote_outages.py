"""A remote that is silent, or down for a while."""

import os
import socket

import psutil
import pytest

from outpost_temporal import Repository
from outpost_temporal.workspace import mirror, patience
from outpost_temporal.workspace.mirror import Mirror
from tests.rig.git_server import TOKEN, git_server
from tests.rig.gitea import BIN
from tests.rig.lfs import commit_large
from tests.rig.repo import Repo
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.waiting import Gate, until

WORK = [shell("touch mine"), DONE]


@pytest.fixture
def remote(rig, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", TOKEN)
    monkeypatch.setattr(patience, "FIRST_PAUSE_S", 0.01)
    rig.repo.git("clone", "-q", "--bare", ".", "../remotes/shop.git")
    remote = Repo(rig.folder / "remotes/shop.git", create=False)
    remote.server = rig.enter_context(git_server(rig.folder / "remotes"))
    remote.repository = Repository(url=f"{remote.server.url}/shop.git", token_env="GIT_TOKEN")
    return remote


def hang(rig, remote, word):
    """Have the server take the requests whose path has `word`, and never answer them."""
    gate = Gate()
    rig.callback(gate.open)
    remote.server.fault = lambda method, path: word in path and (gate() or 500)
    return gate


def silent_ssh(rig, remote, monkeypatch):
    """Fetches run git's own server. For a push, the real ssh meets a listener that never says a word."""
    listener = rig.enter_context(socket.create_server(("127.0.0.1", 0)))
    (script := rig.folder / "ssh").write_text(
        '#!/bin/sh\ncase $2 in *upload-pack*) exec sh -c "$2" ;; esac\n'
        f'exec ssh -F /dev/null -p {listener.getsockname()[1]} 127.0.0.1 "$2"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("GIT_SSH", str(script))
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    return f"ssh://127.0.0.1{remote.path}"


def talking_to(remote):
    """The names of the live processes whose arguments name the remote."""
    return [
        process.info["name"]
        for process in psutil.process_iter(["name", "cmdline"])
        if any(
            str(remote.path) in word or f"{remote.server.url}/" in word
            for word in process.info["cmdline"] or ()
        )
    ]


def mirror_of(rig):
    (path,) = rig.state.glob("mirrors/*.git")
    return Repo(path, create=False)


@pytest.mark.parametrize("scheme", ["http", pytest.param("ssh", marks=pytest.mark.needs("ssh"))])
async def test_a_cancel_ends_a_push_that_is_never_answered_and_keeps_the_work(
    rig, remote, monkeypatch, scheme
):
    monkeypatch.setattr(patience, "STOPPED_SILENCE_S", 2)
    if scheme == "ssh":
        await rig.serve(repository=Repository(url=silent_ssh(rig, remote, monkeypatch)))
        run = await rig.start(WORK)
        await until(lambda: "ssh" in talking_to(remote) and rig.model.requests[1:])
    else:
        gate = hang(rig, remote, "receive-pack")
        await rig.serve(repository=remote.repository)
        run = await rig.start(WORK)
        await gate.reached()
    await run.cancel()
    result = await run.result()

    assert result.outcome == "cancelled" and "did not answer for 2 s" in result.model_dump_json()
    assert "mine" in mirror_of(rig).files(result.branch) and remote.branches() == ["main"]
    await until(lambda: not talking_to(remote), 10)


@pytest.mark.needs("gitea")
async def test_a_cancel_ends_an_lfs_upload_that_is_never_answered(rig, remote, monkeypatch):
    monkeypatch.setattr(patience, "STOPPED_SILENCE_S", 2)
    (rig.folder / "git-lfs").symlink_to(BIN / "git-lfs")
    monkeypatch.setenv("PATH", f"{rig.folder}:{os.environ['PATH']}")
    commit_large(rig.repo, {})
    rig.repo.git("push", "-q", "--no-verify", str(remote.path), "main")
    gate = hang(rig, remote, "/lfs/")
    await rig.serve(repository=remote.repository)
    run = await rig.start([shell("echo mine > new.bin"), DONE])
    await gate.reached()
    await run.cancel()

    assert "did not answer for 2 s" in (await run.result()).model_dump_json()
    assert (rig.clones()[0] / "workspace/new.bin").read_text() == "mine\n" and remote.branches() == ["main"]
    await until(lambda: not [it for it in psutil.process_iter(["name", "environ"]) if _is_our_lfs(it)], 10)


def _is_our_lfs(process):
    variables = process.info["environ"] or {}
    ours = variables.get("PYTEST_CURRENT_TEST") == os.environ["PYTEST_CURRENT_TEST"]
    return ours and process.info["name"] == "git-lfs"


@pytest.mark.needs("ssh")
async def test_a_killed_worker_leaves_no_push_behind(rig, remote, monkeypatch):
    url = silent_ssh(rig, remote, monkeypatch)
    variables = {name: os.environ[name] for name in ("GIT_SSH", "GIT_SSH_VARIANT")}
    worker = rig.spawn(repositories={"shop": url}, environment=variables)
    run = await rig.start(WORK)
    await until(lambda: "ssh" in talking_to(remote) and rig.model.requests[1:])
    await worker.stop()
    await until(lambda: not talking_to(remote), 20)
    await run.handle.terminate()


async def test_a_silent_push_is_timed_out_and_a_failing_one_outlasted(rig, remote, monkeypatch):
    gate, statuses = Gate(), [503, 502, 429, 500, 503, 504]
    rig.callback(gate.open)

    def fault(method, path):
        if "receive-pack" not in path or not statuses:
            return None
        if not gate.arrivals:
            monkeypatch.setattr(patience, "SILENCE_S", 1)
            gate()
        monkeypatch.setattr(patience, "SILENCE_S", 120)
        return statuses.pop() if statuses else 500

    remote.server.fault = fault
    await rig.serve(repository=remote.repository)
    result = await rig.run(WORK)
    assert "mine" in remote.files(result.branch) and (gate.arrivals, statuses) == (1, [])


async def test_an_outage_that_lasts_ends_the_dispatch_with_its_work_in_the_mirror(rig, remote, monkeypatch):
    monkeypatch.setattr(patience, "SAVE_RETRY_S", 0.5)
    remote.server.fault = lambda method, path: "receive-pack" in path and 503
    await rig.serve(repository=remote.repository)
    error = await rig.fail(WORK)
    assert error.code == "workspace" and "503" in error.message
    assert "mine" in mirror_of(rig).files(error.result.branch)


async def test_a_retried_push_does_not_bring_back_a_branch_that_was_deleted_meanwhile(rig, remote):
    def fault(method, path):
        if "receive-pack" in path and "topic" in remote.branches():
            remote.git("branch", "-D", "topic")
            return 503
        return None

    remote.git("branch", "topic")
    remote.server.fault = fault
    await rig.serve(repository=remote.repository)
    error = await failure_of(await rig.start(WORK, branch="topic"))
    assert error.code == "conflict" and "topic" not in remote.branches()


async def test_one_503_and_a_stale_lock_do_not_fail_a_fetch(rig, remote, monkeypatch):
    monkeypatch.setattr(mirror, "STALE_LOCK_S", 0.2)
    source, statuses = Mirror(rig.folder / "mirrors/shop.git", remote.repository.url, TOKEN), [503]
    remote.server.fault = lambda method, path: method == "POST" and statuses and statuses.pop()
    remote.git("branch", "gone")
    await source.verify()
    assert statuses == []

    latest = rig.repo.commit({"later": ""})
    rig.repo.git("push", "-q", str(remote.path), "main", ":gone")
    for name in ("refs/heads/main.lock", "packed-refs.lock"):
        (source.path / name).touch()
    await source.verify()
    assert (await source.resolve("main"), await source.resolve("gone")) == (latest, None)


async def test_a_stopped_save_does_not_wait_behind_another_dispatchs_hanging_fetch(rig, remote, monkeypatch):
    monkeypatch.setattr(patience, "STOPPED_SILENCE_S", 1)
    await rig.serve(repository=remote.repository)
    latch = rig.latch()
    run = await rig.start([shell(f"touch mine; {latch.command}"), DONE])
    await latch.reached()
    gate = hang(rig, remote, "upload-pack")
    other = await rig.start()
    await gate.reached()
    await run.cancel()
    assert "mine" in mirror_of(rig).files((await run.result()).branch) and gate.arrivals == 1
    await other.handle.terminate()
