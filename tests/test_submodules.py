"""Submodules: where they may come from, and what becomes of the agent's changes to them."""

import asyncio
import shutil

import pytest

from outpost_temporal import Branch, Repository
from outpost_temporal.workspace import submodule_checkout, submodule_sources
from outpost_temporal.workspace.content import content_guards
from outpost_temporal.workspace.origin import Origin, Remote, Unavailable
from outpost_temporal.workspace.source import Source
from tests.rig.git_server import TOKEN, git_server
from tests.rig.lfs import commit_large
from tests.rig.repo import Repo
from tests.rig.rig import DONE, failure_of, shell
from tests.test_lfs import agent_in, kept

LOCAL = ("-c", "protocol.file.allow=always")


def link(repo, path, url, commit):
    """Commit a submodule without fetching it."""
    (repo.path / path).mkdir(parents=True, exist_ok=True)
    for key, value in {"path": path, "url": url}.items():
        repo.git("config", "-f", ".gitmodules", f"submodule.{path}.{key}", value)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    return repo.commit({})


def linked(repo, branch, path="my lib"):
    return repo.git("rev-parse", f"{branch}:{path}").strip()


class Family:
    """`shop` has `my lib` at `old`, which has `deep`. The library's remote has moved on to `new`."""

    def __init__(self, rig):
        self.rig, self.remotes = rig, rig.folder / "remotes"
        deep, lib = Repo(rig.folder / "deep"), Repo(rig.folder / "lib")
        link(lib, "deep", "../deep.git", deep.commit({"name": "deep\n"}))
        self.old, self.new = lib.commit({"version": "1\n"}), lib.commit({"version": "2\n", "added": ""})
        link(rig.repo, "my lib", "../lib.git", self.old)
        for repo in (deep, lib, rig.repo):
            self.publish(repo)
        self.remote = Repo(self.remotes / "shop.git", create=False)

    def publish(self, repo):
        shutil.rmtree(target := self.remotes / f"{repo.path.name}.git", ignore_errors=True)
        repo.git("clone", "-q", "--bare", ".", target)

    def by_path(self, **keys):
        """The user has fetched the submodules, from an origin that the worker may not follow."""
        self.rig.repo.git("remote", "add", "origin", self.remote.path)
        self.rig.repo.git(*LOCAL, "submodule", "-q", "update", "--init", "--recursive")
        return Repository(path=self.rig.repo.path, **keys)

    def by_url(self, monkeypatch, **keys):
        monkeypatch.setenv("GIT_TOKEN", TOKEN)
        server = self.rig.enter_context(git_server(self.remotes))
        return Repository(url=f"{server.url}/shop.git", token_env="GIT_TOKEN", **keys)


@pytest.fixture
def family(rig):
    return Family(rig)


async def start_all(rig, commands):
    rig.model.script = lambda seen: DONE if seen.step else shell(commands[seen.prompts[0]])
    return [await rig.start(brief=name) for name in commands]


@pytest.mark.parametrize(
    ("kind", "sandbox"),
    [
        ("url", "host"),
        pytest.param("path", "docker", marks=pytest.mark.needs("docker")),
        pytest.param("url", "pod", marks=pytest.mark.needs("kubernetes")),
        pytest.param("path", "host", marks=pytest.mark.slow),
        pytest.param("url", "docker", marks=[pytest.mark.needs("docker"), pytest.mark.slow]),
    ],
)
async def test_nested_submodules_are_real_and_a_link_can_move(rig, family, monkeypatch, kind, sandbox):
    repository = family.by_path() if kind == "path" else family.by_url(monkeypatch)
    before = rig.repo.checkout_state()
    await rig.serve(agent_in(rig, sandbox), repository=repository)
    look = "git status --short; cat my*/version my*/deep/name; git submodule status --recursive | cut -c1"
    move = "git submodule -q update --init --recursive && git submodule -q update --remote && cat my*/version"
    result = await rig.run([shell(f"{look} | tr ' ' ="), shell(move), DONE])

    assert rig.last.results == ["1\ndeep\n=\n=", "2"] and result.warnings == []
    target = rig.repo if kind == "path" else family.remote
    assert target.git("diff", "--name-only", "main", result.branch) == "my lib\n"
    assert linked(target, result.branch) == family.new
    assert rig.repo.checkout_state() == before and rig.clones() == []


async def test_work_in_a_submodule_is_named_and_kept(rig, family):
    await rig.serve(repository=family.by_path())
    cases = {
        "my lib/version": "cd my*; git update-index --assume-unchanged version; echo 3 > version",
        "my lib/deep/new": "touch 'my lib/deep/new'",
        "my lib/added": "cd my*; git checkout -q origin/main; rm added",
        "remote: commit": "cd my*; echo 3 > version; git commit -qam Mine; cd ..; git commit -qam Link",
        "stash of my lib": "cd my*; echo 3 > version; git stash -q",
        "the link to my lib/deep": "cd my*/deep; git commit -q --allow-empty -m Mine",
        "remote: my lib/deep.": "rm -rf my*/deep",
        "my lib/calc.py": "cd my*; rm -rf .git; echo > calc.py",
    }
    runs = await start_all(rig, {name: f"touch outside; {command}" for name, command in cases.items()})
    for name, error in zip(cases, await asyncio.gather(*map(failure_of, runs)), strict=True):
        assert error.code == "workspace" and name in error.message and kept(error).is_dir()
        assert "outside" in rig.repo.files(error.result.branch)
        assert linked(rig.repo, error.result.branch) in (family.old, family.new)


async def test_what_is_no_work_in_a_submodule_does_not_fail(rig, family):
    await rig.serve(repository=family.by_path(setup=["touch 'my lib/built'"]))
    cases = {
        "": "cd my*; touch version; mkdir __pycache__; touch __pycache__/x; git checkout -qb mine",
        "M\tmy lib": f"git update-index --cacheinfo '160000,{family.new},my lib'",
        "T\tmy lib": "mv my* ../home/lib; ln -s ../home/lib 'my lib'",
        "M\t.gitmodules\nD\tmy lib": "git rm -qf 'my lib'",
        "M\t.gitmodules\nR100\tmy lib\tmoved": "rm my*/built; git mv 'my lib' moved",
    }
    runs = await start_all(rig, {f"Case {at}": command for at, command in enumerate(cases.values())})
    for expected, run in zip(cases, runs, strict=True):
        result = await run.result()
        assert rig.repo.git("diff", "--name-status", "main", result.branch or "main").strip() == expected


async def test_a_link_stays_moved_through_a_round_and_what_the_check_wrote_is_no_work(rig, family):
    check = "touch 'my lib/report'; grep 2 my*/version && test -e second"
    await rig.serve(repository=family.by_path(check=check, check_rounds=1))
    move = f"git update-index --cacheinfo '160000,{family.new},my lib'"
    result = await rig.run([shell(move), DONE, shell("touch second"), DONE])
    assert result.check.passed and linked(rig.repo, result.branch) == family.new


async def test_what_a_check_changes_in_a_submodule_is_undone_and_what_setup_made_stays(rig, family):
    meddle = "echo 9 > version; git add version; touch 'a report'; rm deep/name"
    check = f"cd my*; grep 9 version || {{ {meddle}; exit 1; }}"
    await rig.serve(repository=family.by_path(setup=["touch 'my lib/built'"], check=check, check_rounds=1))
    error = await rig.fail([DONE, shell("cd my*; git status --short; cat version deep/name"), DONE])
    assert (error.code, rig.last.results) == ("limit", ["?? built\n1\ndeep"])


async def test_a_link_to_a_commit_that_its_remote_lacks_is_never_pushed(rig, family, monkeypatch):
    await rig.serve(repository=family.by_url(monkeypatch))
    mine = "git -C my* commit -q --allow-empty -m Mine; git commit -qam Link"
    back = f"git -C my* checkout -q {family.old}; touch new"
    for run in await start_all(rig, {"At the tip": mine, "On the way": f"{mine}; {back}"}):
        error = await failure_of(run)
        assert error.code == "workspace" and "my lib at" in error.message and kept(error).is_dir()
    assert family.remote.branches() == ["main"]


async def test_a_strangers_urls_are_not_followed_and_another_host_gets_no_token(rig, family, monkeypatch):
    # This server would give the library to anyone who showed it the token.
    listed, unlisted = (rig.enter_context(git_server(family.remotes)).url for _ in range(2))
    urls = {
        "by-file": f"file://{family.remotes}/lib.git",
        "by-path": f"{family.remotes}/lib.git",
        "by-program": f"ext::touch {rig.folder}/ran",
        "listed": f"{listed}/lib.git",
        "unlisted": f"{unlisted}/lib.git",
    }
    for path, url in urls.items():
        link(rig.repo, path, url, family.old)
    link(rig.repo, "too-new", "../lib.git", "1" * 40)
    family.publish(rig.repo)
    await rig.serve(repository=family.by_url(monkeypatch, submodule_hosts=[listed.removeprefix("http://")]))
    result = await rig.run([shell("ls */version; touch new"), DONE])

    assert rig.last.results == ["my lib/version"] and not (rig.folder / "ran").exists()
    causes = {warning.rpartition(": ")[2].removesuffix("."): warning for warning in result.warnings}
    assert all("is not an https" in causes[path] for path in ("by-file", "by-path", "by-program"))
    assert "could not be fetched" in causes["listed"] and "submodule_hosts" in causes["unlisted"]
    assert "lacks commit" in causes["too-new"]
    assert family.remote.git("diff", "--name-only", "main", result.branch) == "new\n"


async def test_beyond_a_limit_or_with_submodules_off_they_are_empty(rig, family, monkeypatch):
    repositories = {"on": family.by_path(), "off": Repository(path=rig.repo.path, submodules=False)}
    await rig.serve(repositories=repositories)
    for module, limit, value, cause, path in [
        (submodule_checkout, "MAX_DEPTH", 1, "nested 1 deep", "my lib/deep"),
        (submodule_checkout, "MAX_SUBMODULES", 1, "at most 1,", "my lib/deep"),
        (submodule_sources, "MAX_BYTES", 10, "larger than", "my lib"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, value)
            (warning,) = (await rig.run([shell(f"ls -A '{path}'"), DONE], repository="on")).warnings
        assert cause in warning and warning.endswith(f": {path}.") and rig.last.results == ["(no output)"]

    error = await rig.fail([shell("ls -A my*; touch 'my lib/new'"), DONE], repository="off")
    assert rig.last.results == ["(no output)"] and "my lib/new" in error.message


async def test_only_a_base_with_such_content_needs_a_guard(tmp_path):
    repo = Repo(tmp_path / "shop")
    plain = repo.commit({".gitattributes": "# *.bin filter=lfs\n"})
    commit_large(repo, {"a.bin": b"a"})
    repo.git("branch", "large")
    link(repo, "lib", "../lib.git", plain)
    branches = [Branch(name="new", base=plain), Branch(name="large"), Branch(name="new")]
    guards = [await content_guards(Source(repo.path), branch) for branch in branches]
    assert guards == [(), ("lfs",), ("lfs", "submodules")]


ORIGIN = Origin(Remote("https://git.example/team/shop.git", "token"), ["other.example"])


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("../lib.git", Remote("https://git.example/team/lib.git", "token")),
        ("git@git.example:team/lib.git", Remote("https://git.example/team/lib.git", "token")),
        ("http://GIT.example/team/lib.git", Remote("https://git.example/team/lib.git", "token")),
        ("https://other.example/lib.git", Remote("https://other.example/lib.git")),
        ("../../../other.example/lib.git", Remote("https://other.example/lib.git")),
    ],
)
def test_a_token_goes_only_to_its_own_host(url, expected):
    assert ORIGIN.admit(url, ORIGIN.remote) == expected


@pytest.mark.parametrize(
    "url",
    [
        "",
        "file:lib",
        "file://git.example/lib",
        "git.example::lib",
        "-u@git.example:lib",
        "https://git.example:8443/lib",
        "https://git.example@stranger.example/lib",
        "https://stranger.example\\@git.example/lib",
        "https://name:password@git.example/lib",
        "https://git.example/lib\nhost=stranger.example",
        "../../../stranger.example/lib",
        "../../../../../../lib",
    ],
)
def test_any_other_url_is_refused(url):
    with pytest.raises(Unavailable) as refusal:
        ORIGIN.admit(url, ORIGIN.remote)
    assert "name:password" not in str(refusal.value)
