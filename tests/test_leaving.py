"""What may leave: the branches that a request names, protected paths, and credentials in a push."""

import os

import pytest

from outpost_temporal import Anthropic, Repository
from outpost_temporal.domain.secrets import spellings
from outpost_temporal.workspace.history import History
from outpost_temporal.workspace.leaks import leaks
from outpost_temporal.workspace.protection import protected_changes
from outpost_temporal.workspace.source import Base, Source
from tests.rig.git_server import TOKEN, git_server
from tests.rig.gitea import BIN
from tests.rig.lfs import commit_large
from tests.rig.repo import Repo
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.terminal import Terminal

KEY = "sk-ant-0123456789abcdefghijklmn"
NPM = "npm_0123456789abcdef"
PROTECT = [".github/", "*.lock"]
HELD = "outpost-rescue/work"


@pytest.fixture
def remote(rig, monkeypatch):
    for name, value in {"GIT_TOKEN": TOKEN, "MODEL_KEY": KEY, "NPM_TOKEN": NPM}.items():
        monkeypatch.setenv(name, value)
    rig.repo.git("clone", "-q", "--bare", ".", "../remotes/shop.git")
    remote = Repo(rig.folder / "remotes/shop.git", create=False)
    remote.server = rig.enter_context(git_server(rig.folder / "remotes"))
    remote.keys = {"url": f"{remote.server.url}/shop.git", "token_env": "GIT_TOKEN"}
    return remote


def keyed(rig, **options):
    return rig.agent(provider=Anthropic(base_url=rig.model.url, api_key_env="MODEL_KEY"), **options)


def mirror_of(rig):
    (path,) = rig.state.glob("mirrors/*.git")
    return Repo(path, create=False)


async def test_a_request_may_name_only_the_listed_branches_or_none(rig):
    await rig.serve(repository=Repository(path=rig.repo.path, branches=["agent/*"]))
    for options in (
        {"branch": "release"},
        {"branch": "outpost/x"},
        {"branch": "main", "idempotency_key": "k"},
    ):
        error = await rig.fail(**options)
        assert error.code == "denied" and "agent/*" in error.message
    assert (rig.model.requests, rig.repo.branches()) == ([], ["main"])
    assert (await rig.run([shell("touch new"), DONE], branch="agent/a/b")).branch == "agent/a/b"
    assert (await rig.run(id="unnamed")).branch == "outpost/unnamed"


async def test_protected_work_is_rescued_and_stays_denied_until_a_person_takes_it(rig):
    await rig.serve(repository=Repository(path=rig.repo.path, protect=PROTECT))
    run = await rig.start([shell("mkdir .github; touch .github/ci.yml mine"), DONE], branch="topic")
    error = await failure_of(run)
    assert error.code == "denied" and ": .github/ci.yml." in error.message
    assert error.result.branch.startswith("outpost-rescue/") and "topic" not in rig.repo.branches()
    assert {".github/ci.yml", "mine"} < set(rig.repo.files(error.result.branch)) and rig.clones() == []

    as_base = await rig.fail(
        [shell("touch more"), DONE], branch={"name": "other", "base": error.result.branch}
    )
    assert as_base.code == "denied" and "other" not in rig.repo.branches()

    rig.repo.git("branch", "topic", error.result.branch)
    result = await rig.run([None, None, shell("touch more"), DONE], continuation=run.id)
    assert result.branch == "topic" and "more" in rig.repo.files("topic")


async def test_the_cancel_command_says_why_work_was_held_back(rig):
    latch = rig.latch()
    await rig.serve(repository=Repository(path=rig.repo.path, protect=PROTECT))
    run = await rig.start([shell(f"touch uv.lock; {latch.command}")])
    await latch.reached()
    async with Terminal(rig.folder, rig.repo.path, rig.folder / "client") as cli:
        assert "uv.lock" in (await cli("cancel", run.id, TEMPORAL_ADDRESS=rig.address)).err


async def test_a_merge_cannot_carry_an_edit_to_a_protected_path(rig):
    await rig.serve(repository=Repository(path=rig.repo.path, protect=PROTECT))
    rig.repo.git("branch", "topic")
    latch, branch = rig.latch(), {"name": "topic", "on_conflict": "merge"}
    run = await rig.start([shell(f"echo '# mine' >> calc.py; {latch.command}"), DONE], branch=branch)
    await latch.reached()
    rig.repo.git("mv", "calc.py", "calc.lock")
    rig.repo.git("branch", "-f", "topic", theirs := rig.repo.commit({}))
    latch.open()
    assert "protected paths: calc.lock" in (await failure_of(run)).message
    assert rig.repo.git("rev-parse", "topic").strip() == theirs


async def test_protected_work_on_a_side_branch_is_not_pushed_either(rig, remote):
    await rig.serve(repository=Repository(**remote.keys, protect=PROTECT))
    aside = "git switch -qc side; touch uv.lock; git add .; git commit -qm Lock; git switch -q -; touch mine"
    error = await rig.fail([shell(aside), DONE])
    assert error.code == "denied" and remote.branches() == ["main"]
    assert "mine" in mirror_of(rig).files(error.result.branch)


async def test_a_credential_blocks_every_push_until_it_is_out_of_the_history(rig, remote):
    setup = ['echo "token=$NPM_TOKEN" > ../home/npmrc']
    await rig.serve(keyed(rig), repository=Repository(**remote.keys, setup=setup, setup_env=["NPM_TOKEN"]))
    work = f"cp ../home/npmrc rc; echo {KEY} > key; git add .; git commit -qm 'With {TOKEN}'; "
    work += "git rm -q rc key; touch mine"
    run = await rig.start([shell(work), DONE], branch="topic")
    error = await failure_of(run)
    assert error.code == "denied" and remote.branches() == ["main"]
    for said in (
        "NPM_TOKEN, in: rc.",
        "MODEL_KEY, in: key.",
        "GIT_TOKEN, in: the message or author of commit",
    ):
        assert said in error.message
    assert not any(value in error.result.model_dump_json() for value in (KEY, NPM, TOKEN))

    again = await rig.start([None, None, DONE], continuation=run.id)
    assert (await failure_of(again)).code == "denied" and remote.branches() == ["main"]

    squash = shell("git reset -q --soft origin/main; git commit -qm Clean")
    result = await rig.run([None, None, None, squash, DONE], continuation=again.id)
    assert result.branch == "topic" and "mine" in remote.files("topic")
    assert NPM not in remote.git("log", "-p", "--all")


async def test_work_stays_refused_after_its_credential_has_been_replaced(rig, remote):
    table = remote.keys | {"setup_env": ["NPM_TOKEN"]}
    config, environment = {"repositories": {"shop": table}}, {"GIT_TOKEN": TOKEN, "NPM_TOKEN": NPM}
    worker = rig.spawn(environment=environment, **config)
    run = await rig.start([shell(f"echo {NPM} > npmrc"), DONE, shell("touch more"), DONE])
    assert (await failure_of(run)).code == "denied"
    await worker.stop()
    rig.spawn(environment=environment | {"NPM_TOKEN": "npm_fedcba9876543210"}, **config)
    error = await rig.fail(continuation=run.id)
    assert "NPM_TOKEN, in: npmrc." in error.message and remote.branches() == ["main"]


async def test_env_values_a_dummy_key_and_what_the_base_holds_are_pushed(rig, remote, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "sk-no-key-required")
    monkeypatch.setenv("SERVICE_TOKEN", "service-0123456789abcdefghij")
    rig.repo.commit({"npmrc": NPM})
    rig.repo.git("push", "-q", str(remote.path), "main")
    repository = Repository(**remote.keys, setup_env=["NPM_TOKEN"])
    await rig.serve(keyed(rig, env=["SERVICE_TOKEN"]), repository=repository)
    result = await rig.run([shell("echo $SERVICE_TOKEN sk-no-key-required $(cat npmrc) > all"), DONE])
    assert remote.show(result.branch, "all") == f"service-0123456789abcdefghij sk-no-key-required {NPM}\n"


@pytest.mark.needs("gitea")
async def test_a_large_file_with_a_credential_is_not_uploaded(rig, remote, monkeypatch):
    (rig.folder / "git-lfs").symlink_to(BIN / "git-lfs")
    monkeypatch.setenv("PATH", f"{rig.folder}:{os.environ['PATH']}")
    commit_large(rig.repo, {})
    rig.repo.git("push", "-q", "--no-verify", str(remote.path), "main")
    paths = []
    remote.server.fault = lambda method, path: paths.append(path)
    await rig.serve(keyed(rig), repository=Repository(**remote.keys))
    error = await rig.fail([shell(f"echo {KEY} > dump.bin"), DONE])
    assert error.code == "denied" and "MODEL_KEY, in: dump.bin." in error.message
    assert paths and not [path for path in paths if "lfs" in path or "receive-pack" in path]


async def history_after(repo, script):
    """The history of what `script` commits on a rescue branch, which starts from main."""
    base = Base(branch="topic", commit=repo.git("rev-parse", "main").strip(), exists=False)
    repo.git("switch", "-qc", HELD)
    repo.git("-c", f"alias.work=!set -e; save() {{ git add -A; git commit -qm Work; }}; {script}", "work")
    repo.git("switch", "-q", "main")
    return await History.of(Source(repo.path), [HELD], base, continues=False)


_OTHERS = "git switch -q {0}; echo new > a.lock; save; git switch -q " + HELD + "; touch mine; save"


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("touch mine lock.txt; save", []),
        ("git rm -q a.lock; save", ["a.lock"]),
        ("git mv a.lock b; save", ["a.lock"]),
        ("chmod +x a.lock; save", ["a.lock"]),
        ("mkdir d; touch d/B.LOCK; save; rm -r d; save", ["d/B.LOCK"]),
        (r"""touch "$(printf '\377\n.lock')"; save""", ["\udcff\n.lock"]),
        ("git reset -q --hard main~; touch mine; save", ["a.lock"]),
        (_OTHERS.format("main") + "; git merge -q --no-edit main", []),
        (_OTHERS.format("-c topic") + "; git merge -q --no-edit topic", []),
        (_OTHERS.format("-c stranger") + "; git merge -q --no-edit stranger", ["a.lock"]),
        (_OTHERS.format("main") + "; git merge -q --no-commit main; echo 3 > a.lock; save", ["a.lock"]),
        (_OTHERS.format("main") + "; git merge -q --no-edit -s ours main", ["a.lock"]),
    ],
)
async def test_every_way_to_change_a_protected_path_counts(tmp_path, script, paths):
    (repo := Repo(tmp_path / "repo")).commit({"a.lock": "old"})
    assert await protected_changes(await history_after(repo, script), "topic", PROTECT) == set(paths)


PEM = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj\n-----END PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("script", "found"),
    [
        (f"touch {KEY}; save", ["KEY"]),
        (f"git commit -q --allow-empty -m Work --author '{KEY} <a@b>'", ["KEY"]),
        (f"ln -s {KEY} link; save", ["KEY"]),
        (
            f"echo '* -diff' > .gitattributes; (head -c {2**20 - 9} /dev/zero; echo {KEY}) > big; save",
            ["KEY"],
        ),
        (f"echo '  {PEM.split()[3]}' > indented; save", ["PEM"]),
        ("echo '-----BEGIN PRIVATE KEY-----' > 'a frame'; touch empty; save", []),
    ],
)
async def test_a_credential_is_found_wherever_a_commit_can_hold_it(tmp_path, script, found):
    history = await history_after(Repo(tmp_path / "repo"), script)
    assert list(await leaks(history, {"KEY": spellings(KEY), "PEM": spellings(PEM)})) == found
