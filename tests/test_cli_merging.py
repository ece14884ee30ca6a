"""What `merge` does to a checkout: all of it, or nothing."""

import pytest

from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.fast_forward import fast_forward, require_at_rest
from outpost_temporal.cli.merge_commit import make_merge
from outpost_temporal.domain.calls import Location
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.workspace.squashes import left_behind
from tests.rig.repo import FIXED, Repo


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """`main` and `work` have each gone their own way."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    repo = Repo(tmp_path / "my shöp")
    repo.git("switch", "-qc", "work")
    repo.commit({"calc.py": FIXED, "docs/new.txt": "new\n", "z.dat": "data\n"})
    repo.git("switch", "-q", "main")
    repo.commit({"other.txt": "other\n"})
    return repo


async def merge(repo, *, squash=False):
    checkout = await Checkout.at(repo.path)
    branch, head = await require_at_rest(checkout)
    commit = await make_merge(checkout, head, await checkout.tip("work"), "Merge\n", squash=squash)
    await fast_forward(checkout, branch, head, commit)


def everything(repo):
    index = (repo.path / ".git/index").read_bytes()
    names = sorted(path for path in repo.path.rglob("*") if ".git" not in path.parts)
    files = {path: path.read_bytes() for path in names if path.is_file()}
    in_git = {path.name for path in (repo.path / ".git").iterdir()} - {"ORIG_HEAD"}
    return index, names, files, in_git, repo.git("for-each-ref"), repo.git("worktree", "list")


def hook(name, body="echo no >&2; touch stray; exit 1"):
    return f"mkdir -p .git/hooks; printf '#!/bin/sh\\n%s\\n' '{body}' > .git/hooks/{name}; chmod +x .git/hooks/{name}"


def sh(repo, script):
    repo.git("-c", f"alias.sh=!{script}", "sh")


CONFLICT = "echo mine > calc.py; git commit -qam Mine"
OBSTACLES = {
    "conflict": (CONFLICT, "These files conflict: calc.py"),
    "unstaged": ("echo mine >> calc.py; git config merge.autoStash true", "files: calc.py"),
    "staged": ("echo mine >> calc.py; git add calc.py; git show HEAD:calc.py > calc.py", "files: calc.py"),
    "deleted": ("rm calc.py", "files: calc.py"),
    "hidden": ("git update-index --assume-unchanged calc.py; echo mine >> calc.py", "calc.py"),
    "untracked": ("mkdir docs; echo mine > docs/new.txt", "files: docs/new.txt"),
    "ignored": ("echo z.dat >> .gitignore; echo mine > z.dat", "files: z.dat"),
    "ignored folder": ("echo z.dat >> .gitignore; mkdir z.dat; echo mine > z.dat/file", "z.dat"),
    "ignored file for a folder": ("echo docs >> .gitignore; echo mine > docs", "docs"),
    "hook": (f"{hook('pre-merge-commit')}; {hook('pre-commit')}", "hook refused"),
    "message hook": (hook("commit-msg"), "commit-msg hook refused"),
    "merging": (f"{CONFLICT}; git merge work || true", "A merge is in progress"),
    "rebasing": (f"{CONFLICT}; git rebase work || true", "A rebase is in progress"),
    "detached": ("git switch -q --detach", "on no branch"),
    "locked index": ("touch .git/index.lock", "index.lock"),
    "locked branch": ("touch .git/refs/heads/main.lock", "main.lock"),
    "failing filter": (
        "echo 'z.dat filter=f' > .gitattributes; git config filter.f.required true; "
        "git config filter.f.clean cat; git config filter.f.smudge false",
        "smudge filter f failed",
    ),
}


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("obstacle", OBSTACLES)
async def test_a_merge_that_cannot_be_done_leaves_the_checkout_exactly_as_it_was(repo, obstacle, squash):
    script, message = OBSTACLES[obstacle]
    sh(repo, f"echo unrelated >> other.txt; git add other.txt; {script}")
    before = everything(repo)

    with pytest.raises(OutpostError, match=message):
        await merge(repo, squash=squash)

    assert everything(repo) == before


@pytest.mark.parametrize("squash", [False, True])
async def test_unrelated_changes_survive_staged_or_not_and_hooks_run(repo, squash):
    sh(repo, "echo staged >> other.txt; git add other.txt; echo unstaged >> other.txt; touch untracked")
    sh(repo, f"""{hook("commit-msg", 'echo Hooked >> "$1"')}; {hook("post-merge", "touch .git/merged")}""")
    sh(repo, "git config merge.ff only; git config branch.main.mergeOptions --no-ff")
    before = repo.git("diff"), repo.git("diff", "--cached"), repo.git("status", "--porcelain")

    await merge(repo, squash=squash)

    assert (repo.git("diff"), repo.git("diff", "--cached"), repo.git("status", "--porcelain")) == before
    assert repo.show("main", "calc.py") == FIXED and repo.show("main", "other.txt") == "other\n"
    assert len(repo.git("log", "-1", "--format=%P").split()) == (1 if squash else 2)
    assert "Hooked" in repo.git("log", "-1") and (repo.path / ".git/merged").exists()


async def test_work_that_builds_on_a_squash_merges_cleanly(repo):
    await merge(repo, squash=True)
    sh(repo, "git switch -q work; echo newer > docs/new.txt; git commit -qam More; git switch -q main")

    await merge(repo, squash=True)

    assert repo.show("main", "docs/new.txt") == "newer\n"


UNDOING = "git rm -q z.dat; git checkout -q main~2 calc.py"


@pytest.mark.parametrize(
    "follow_up", [UNDOING, f"{UNDOING}; git rm -qr docs", f"{UNDOING}; touch more; git add more"]
)
@pytest.mark.parametrize("afterwards", ["true", "echo edited >> other.txt; git commit -qam Edit"])
async def test_a_follow_up_that_undoes_squashed_work_is_not_taken_for_merged(repo, follow_up, afterwards):
    await merge(repo, squash=True)
    sh(repo, f"git switch -q work; {follow_up}; git commit -qm Undo; git switch -q main; {afterwards}")
    checkout = await Checkout.at(repo.path)
    assert await checkout.has_merged("work~") and not await checkout.has_merged("work")

    await merge(repo, squash=True)

    assert repo.git("diff", "--name-only", "main", "work").split() == ["other.txt"]
    assert await checkout.has_merged("work")


def on_work(command):
    return f"git switch -q work; {command}; git add -A; git commit -qm More; git switch -q main"


SQUASH = "git merge -q --squash work; git commit -qm Squash"
PARTLY_TAKEN = {
    "undone and redone": [SQUASH, on_work("rm z.dat"), "git cherry-pick work", on_work("echo data > z.dat")],
    "partial squash": ["git checkout work z.dat calc.py; git commit -qm Part", on_work("rm -r z.dat docs")],
    "cherry-pick": [
        SQUASH,
        on_work("echo more >> z.dat"),
        "git cherry-pick work",
        on_work("echo data > z.dat"),
    ],
}


@pytest.mark.parametrize("history", PARTLY_TAKEN)
async def test_an_earlier_state_of_the_branch_is_not_taken_for_its_last(repo, history):
    sh(repo, "set -e; " + "; ".join(PARTLY_TAKEN[history]))
    checkout = await Checkout.at(repo.path)
    assert not await checkout.has_merged("work")

    main, work = await checkout.tip("main"), await checkout.tip("work")
    merged = await make_merge(checkout, main, work, "Merge\n", squash=True)

    missed = set(repo.git("diff", "--name-only", merged, "work").split()) - {"other.txt"}
    assert await left_behind(checkout, main, work, merged) == missed


async def test_the_same_edit_in_another_part_of_a_file_is_other_work(repo):
    block = "a\nb\nc\nx={}\nd\ne\nf\n"
    repo.commit({"twice": block.format(1) + block.format(1)})
    repo.git("switch", "-qc", "first")
    repo.commit({"twice": block.format(2) + block.format(1)})
    repo.git("switch", "-q", "main")
    repo.commit({"twice": block.format(1) + block.format(2)})
    assert not await (await Checkout.at(repo.path)).has_merged("first")


@pytest.mark.parametrize(
    ("url", "same"),
    [
        ("https://example.com/acme/shop", True),
        ("ssh://git@example.com:2222/acme/shop.git", True),
        ("https://example.com/other/shop.git", False),
        ("https://example.org/acme/shop.git", False),
    ],
)
async def test_a_remote_is_recognised_by_any_of_its_urls(repo, url, same):
    repo.git("remote", "add", "origin", "git@example.com:acme/shop.git")
    assert (await Checkout.at(repo.path)).is_at(Location(url=url)) == same
