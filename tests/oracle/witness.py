"""Noting what a workspace holds, for the judge. This runs in the sandbox, so it uses only the standard library."""

import os
import stat
import subprocess
import tempfile

_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def disk(top="."):
    """The files and links, the paths that their owner may not read, and the folders with a `.git` of their own."""
    seen = {"files": {}, "locked": [], "locked_rules": [], "nested": []}

    def visit(path):
        full = os.path.join(top, path)
        status = os.lstat(full)
        if os.path.basename(path) == ".gitignore" and not status.st_mode & 0o400:
            seen["locked_rules"].append(path)
        if stat.S_ISLNK(status.st_mode):
            note(path, "120000", os.fsencode(os.readlink(full)), status)
        elif not os.access(full, os.R_OK):
            seen["locked"].append(path)
            os.chmod(full, status.st_mode | (0o500 if stat.S_ISDIR(status.st_mode) else 0o400))
            visit(path)
            os.chmod(full, status.st_mode)
        elif stat.S_ISDIR(status.st_mode):
            for name in sorted(os.listdir(full)):
                if name != ".git":
                    visit(os.path.join(path, name))
                elif path:
                    seen["nested"].append(path)
        elif stat.S_ISREG(status.st_mode):
            with open(full, "rb") as file:
                note(path, "100755" if status.st_mode & 0o100 else "100644", file.read(), status)

    def note(path, mode, data, status):
        seen["files"][path] = {"mode": mode, "data": data.decode("latin-1"), "ctime": status.st_ctime_ns}

    visit("")
    return seen


def repository():
    """What the agent's own git says. With no index, what HEAD has is tracked. With no HEAD either, that is None."""
    if os.path.exists(".git/index") or not _git("rev-parse", "-q", "--verify", "HEAD"):
        return _by_index(exists=os.path.exists(".git/index"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GIT_INDEX_FILE"] = f"{folder}/index"
        try:
            _git("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "read-tree", "HEAD")
            return _by_index(exists=True)
        finally:
            del os.environ["GIT_INDEX_FILE"]


def _by_index(*, exists):
    entries = [entry.split("\t", 1) for entry in _git("ls-files", "-zst").split("\0")[:-1]]
    index = [(path, *details.split()) for details, path in entries]
    others = _names(".git/worktrees")
    heads = ["HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", *(f"worktrees/{name}/HEAD" for name in others)]
    tips = _git("rev-list", "--no-walk", "--ignore-missing", "--branches", "--tags", *heads, "--").split()
    stashes = [line.split()[1] for line in _text(".git/logs/refs/stash").split("\n") if line]
    sparse = _git("config", "--bool", "core.sparseCheckout") == "true\n"
    endings = [entry.split("\t", 1) for entry in _git("ls-files", "-z", "--eol").split("\0")[:-1]]
    return {
        "staged": {path: oid for path, _, _, oid, stage in index if stage == "0"},
        "staged_with_crlf": [path for kinds, path in endings if kinds.startswith(("i/crlf", "i/mixed"))],
        "tracked": [path for path, *_ in index] if exists else None,
        "committed": _git(
            "log", "--ignore-missing", "-zm", "--name-only", "--format=", *tips, *stashes, "--"
        ),
        "sparse": {path: [mode, oid] for path, flag, mode, oid, _ in index if sparse and flag == "S"},
        "unfinished": any(name in _UNDER_WAY for name in _names(".git"))
        or any(stage != "0" for *_, stage in index),
        "tips": tips + stashes,
        "exclude": _text(".git/info/exclude"),
    }


def _git(*arguments):
    return os.fsdecode(subprocess.run(["git", "--git-dir=.git", *arguments], capture_output=True).stdout)


def _names(folder):
    return os.listdir(folder) if os.path.isdir(folder) else []


def _text(path):
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        return os.fsdecode(file.read())
