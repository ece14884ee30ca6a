"""Repositories and git configs as people really have them."""

import os
import shutil

import pytest

from outpost_temporal import Branch, Repository
from outpost_temporal.testing import Reply
from tests.rig.needs import TOOLS
from tests.rig.repo import Repo
from tests.rig.rig import DONE, shell
from tests.rig.sandboxes import IN_A_POD, IN_DOCKER, sandbox_of

ROT13 = "tr a-zA-Z n-za-mN-ZA-M"


@pytest.fixture(
    params=[
        "host",
        pytest.param("docker", marks=IN_DOCKER),
        pytest.param("pod", marks=[IN_A_POD, pytest.mark.slow]),
    ]
)
def agent(request, rig):
    """An agent in each sandbox."""
    return rig.agent(sandbox=sandbox_of(rig, request.param))


def added(repo, result):
    return set(repo.files(result.branch)) - set(repo.files("main"))


def clone(rig, name, *options):
    rig.repo.git("clone", "-q", *options, rig.repo.path.as_uri(), f"../{name}")
    return Repo(rig.folder / name, create=False)


def with_cipher(repo, command):
    repo.commit({".gitattributes": "*.key filter=cipher\n", "old.key": "fgberq\n"})
    for key, value in {"clean": command, "smudge": command, "required": "true"}.items():
        repo.git("config", f"filter.cipher.{key}", value)


async def test_a_content_filter_works_both_ways(rig, agent):
    with_cipher(rig.repo, ROT13)
    await rig.serve(agent)
    work = "cat old.key; echo secret > own.key; git add own.key; git commit -qm Own; echo secret > new.key"
    result = await rig.run([shell(work), DONE])
    assert rig.last.results == ["stored"]
    assert [rig.repo.show(result.branch, name) for name in ("own.key", "new.key")] == ["frperg\n"] * 2
    assert rig.repo.git("diff", "--name-only", "main", result.branch) == "new.key\nown.key\n"


async def test_without_a_filters_key_other_files_can_be_worked_on(rig):
    with_cipher(rig.repo, "cipher-that-is-not-installed")
    await rig.serve()
    result = await rig.run(
        [shell("cat old.key; touch new; git add -A && git commit -qm New && git status -s"), DONE]
    )
    assert rig.last.results == ["fgberq"]
    assert [commit.subject for commit in result.commits] == ["New"]
    assert "filter cannot run" in result.warnings[0]


@pytest.mark.parametrize("defined", [True, False], ids=["broken", "undefined"])
@pytest.mark.parametrize(
    "work",
    [
        "echo secret > new.key",
        "echo secret > old.key",
        "echo secret > new.key; git config filter.cipher.clean cat; git add new.key; git commit -qm Leak",
    ],
)
async def test_a_file_whose_filter_cannot_run_is_never_committed_in_the_clear(rig, defined, work):
    with_cipher(rig.repo, "cipher-that-is-not-installed")
    if not defined:
        rig.repo.git("config", "--remove-section", "filter.cipher")
    await rig.serve()
    error = await rig.fail([shell(work), DONE])
    (kept,) = rig.clones()
    assert error.code == "workspace" and ".key" in error.message and str(kept) in error.message
    assert "secret\n" in [path.read_text() for path in kept.glob("workspace/*.key")]
    assert "secret" not in rig.repo.git("cat-file", "--batch-all-objects", "--batch", errors="replace")


async def test_the_agents_own_git_refuses_a_file_whose_filter_is_not_defined(rig):
    rig.repo.commit({".gitattributes": "# filter=unused\r\n*.key filter=cipher diff=cipher\r\n"})
    await rig.serve()
    result = await rig.run(
        [shell("echo secret > new.key; git add new.key; git commit -qm Leak; rm new.key"), DONE]
    )
    assert "The filter cipher is not defined" in rig.last.results[0] and result.branch is None


@pytest.mark.parametrize("kind", ["path", "url"])
async def test_the_clone_has_the_sources_branches_and_its_default_one(rig, kind):
    rig.repo.git("branch", "-m", "trunk")
    rig.repo.git("branch", "feature/é")
    latest = rig.repo.commit({"later": ""})
    await rig.serve(repository=rig.repo.path if kind == "path" else rig.repo.path.as_uri())
    look = "git rev-parse trunk origin/trunk origin/HEAD && git symbolic-ref refs/remotes/origin/HEAD"
    result = await rig.run([shell(f"{look} && git diff --name-only feature/é origin/trunk"), DONE])
    assert rig.last.results[0].split() == [latest] * 3 + ["refs/remotes/origin/trunk", "later"]
    assert (result.branch, result.warnings) == (None, [])


async def test_origin_is_as_fresh_as_a_base_that_was_fetched_and_not_merged(rig):
    behind = clone(rig, "behind")
    latest = rig.repo.commit({"later": ""})
    behind.git("fetch", "-q")
    await rig.serve(repository=behind.path)
    await rig.run([shell("git rev-parse HEAD origin/main"), DONE], branch=Branch(base="origin/main"))
    assert rig.last.results[0].split() == [latest, latest]


@pytest.mark.parametrize("filter", ["blob:none", "tree:0"])
async def test_a_partial_clone_is_completed_as_far_as_the_base_needs(rig, filter):
    rig.repo.git("config", "uploadpack.allowFilter", "true")
    rig.repo.commit({"deep/er/file": "old\n"})
    rig.repo.commit({"deep/er/file": "content\n"})
    partial = clone(rig, "partial", f"--filter={filter}", "--no-checkout")
    await rig.serve(repository=partial.path)
    result = await rig.run(
        [shell("cat deep/er/file; echo more >> deep/er/file; git commit -qam More; touch new"), DONE]
    )
    assert (rig.last.results, added(partial, result)) == (["content"], {"new"})
    assert partial.show(result.branch, "deep/er/file") == "content\nmore\n"
    assert "partial clone" in result.warnings[0]


async def test_a_partial_clone_whose_remote_is_gone_is_refused_with_the_remedy(rig):
    rig.repo.git("config", "uploadpack.allowFilter", "true")
    partial = clone(rig, "partial", "--filter=blob:none", "--no-checkout")
    shutil.rmtree(rig.repo.path)
    await rig.serve(repository=partial.path)
    error = await rig.fail()
    assert "partial clone" in error.message and "reach origin" in error.message and not rig.model.requests


@pytest.mark.parametrize("kind", ["path", "url"])
@pytest.mark.parametrize(
    "option",
    ["--object-format=sha256", pytest.param("--ref-format=reftable", marks=pytest.mark.needs("new-git"))],
)
async def test_a_repository_in_a_newer_format_works(rig, monkeypatch, kind, option):
    if "reftable" in option:
        monkeypatch.setenv("PATH", f"{TOOLS}/new-git/bin{os.pathsep}{os.environ['PATH']}")
    rig.repo.git("init", "-q", "-b", "main", option, "../newer")
    newer = Repo(rig.folder / "newer", create=False)
    newer.commit({"file": ""})
    await rig.serve(repository=newer.path if kind == "path" else newer.path.as_uri())
    result = await rig.run([shell("touch a && git add a && git commit -qm A && touch b"), DONE])
    assert (added(newer, result), len(result.commits)) == ({"a", "b"}, 2)


async def test_a_remote_whose_head_dangles_needs_only_a_base(rig):
    remote = clone(rig, "remote.git", "--bare")
    remote.git("symbolic-ref", "HEAD", "refs/heads/master")
    await rig.serve(repository=remote.path.as_uri())
    assert "Give branch.base, such as 'main'" in (await rig.fail()).message
    result = await rig.run([shell("git rev-parse origin/HEAD > new"), DONE], branch=Branch(base="main"))
    assert remote.show(result.branch, "new") == remote.git("rev-parse", "main")


GLOBAL_CONFIG = """
[user]
    useConfigOnly = true
    name = "A \\"Quoted\\" Näme"
    email = someone@example.invalid
[core]
    autocrlf = input
    safecrlf = true
    hooksPath = ~/hooks
[commit]
    gpgSign = true
[push]
    gpgSign = true
    followTags = true
[safe]
    bareRepository = explicit
[protocol]
    allow = never
[transfer]
    fsckObjects = true
[color]
    ui = always
[i18n]
    logOutputEncoding = latin1
"""


@pytest.mark.parametrize("kind", ["path", "url"])
async def test_the_users_global_config_gives_one_outcome_in_every_sandbox(rig, agent, monkeypatch, kind):
    home = rig.folder / "home"
    files = {
        ".gitconfig": GLOBAL_CONFIG,
        ".config/git/ignore": "\ufeff*.scratch\r\n",
        ".config/git/attributes": "*.dat -text",
        "hooks/pre-commit": "#!/bin/sh\nexit 1\n",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o755)
    write = r"for name in {0}.txt {0}.dat {0}.scratch; do printf 'line\r\n' > $name; done"
    work = f"{write.format('own')}; git add -A; git commit -qm 'Café'; {write.format('left')}"
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.delenv("XDG_CONFIG_HOME", raising=False)
        await rig.serve(agent, repository=rig.repo.path if kind == "path" else rig.repo.path.as_uri())
        result = await rig.run([shell(work), DONE])

    contents = {name: rig.repo.show(result.branch, name) for name in added(rig.repo, result)}
    assert contents == {
        "own.txt": "line\n",
        "left.txt": "line\n",
        "own.dat": "line\r\n",
        "left.dat": "line\r\n",
    }
    assert result.commits[0].subject == "Café" and result.warnings == []
    assert rig.repo.git("log", "--format=%an", f"main..{result.branch}") == 'A "Quoted" Näme\n' * 2


async def test_the_last_commit_says_what_was_done_and_by_whom(rig):
    await rig.serve(repository=Repository(path=rig.repo.path, author="Night Shift <night@example.invalid>"))
    answer = "Renamed the flag.\n\n--- details ---\nNothing else changed."
    run = await rig.start(
        [shell("git commit -qm Own --allow-empty; touch new"), Reply(answer)],
        brief="# Rename the `--dry` flag.\r\n\r\nIt confuses people.",
    )
    result = await run.result()

    def logged(format):
        return rig.repo.git("log", f"--format={format}", f"main..{result.branch}")

    assert logged("%s") == "Rename the `--dry` flag\nOwn\n"
    assert logged("%an <%ae>, %cn") == "Night Shift <night@example.invalid>, Night Shift\n" * 2
    assert logged("%b").startswith("Renamed the flag.") and "Nothing else changed." in logged("%b")
    assert logged("%(trailers:key=Outpost-Dispatch,valueonly)").split() == [run.id]
    assert len(rig.model.requests) == 2


@pytest.mark.parametrize(
    ("remedy", "stored"),
    [
        ("git add --renormalize .; git commit -qm Plain", "stored\n"),
        ("git checkout .gitattributes", "fgberq\n"),
    ],
)
async def test_a_file_that_loses_its_filter_lands_only_once_the_agent_has_chosen_how(rig, remedy, stored):
    with_cipher(rig.repo, ROT13)
    await rig.serve()
    result = await rig.run([shell("touch new; : > .gitattributes"), DONE, shell(remedy), DONE])
    assert "`git add --renormalize` on them: old.key." in rig.last.prompts[1]
    assert (rig.repo.show(result.branch, "old.key"), result.warnings) == (stored, [])


async def test_a_file_that_loses_its_filter_by_accident_neither_succeeds_nor_leaks(rig):
    with_cipher(rig.repo, ROT13)
    await rig.serve()
    error = await rig.fail([shell("echo '* text=auto' > .gitattributes"), DONE, DONE])
    assert error.code == "workspace" and "old.key" in error.message
    assert "stored\n" not in rig.repo.git("cat-file", "--batch-all-objects", "--batch", errors="replace")


@pytest.mark.parametrize(("then", "stored"), [(":", "a\nb\n"), ("printf 'c\\r\\n' >> dos.txt", "a\nb\nc\n")])
async def test_line_endings_that_the_agent_has_renormalized_stay_so(rig, then, stored):
    rig.repo.commit({"dos.txt": "a\r\nb\r\n"})
    await rig.serve()
    work = "echo '* text=auto' > .gitattributes; git add --renormalize .; git add -A; git commit -qm Endings"
    result = await rig.run([shell(f"{work}; {then}"), DONE])
    assert (rig.repo.show(result.branch, "dos.txt"), result.warnings) == (stored, [])


async def test_content_that_is_only_in_the_index_does_not_land(rig):
    await rig.serve()
    stage = "git update-index --cacheinfo 100644,$(echo other | git hash-object -w --stdin),calc.py"
    result = await rig.run([shell(f"{stage}; touch new"), DONE])
    assert rig.repo.git("diff", "--name-only", "main", result.branch) == "new\n"
    assert ["only in git" in warning and "calc.py" in warning for warning in result.warnings] == [True]
