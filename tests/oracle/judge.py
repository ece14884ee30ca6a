"""Whether a dispatch's result is true to what the witness saw. Nothing here comes from the product.

The judge lays the noted files out in a folder of its own, with no nested repository, flag or setting of the agent's.
What `git add` makes of them there is what the branch must hold.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from tests.oracle import witness

BASE_IGNORES = ("__pycache__/", ".env", "*.log", "build/")
_REFUSED_NAME = re.compile(r"(^|/)(\.git\.?|git~1)(/|$)", re.IGNORECASE)
_MARKERS = re.compile(r"^(<{7}|>{7}) ", re.MULTILINE)


def git(folder, *arguments, given=""):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=environment, input=os.fsencode(given), capture_output=True
    )
    assert done.returncode == 0, (arguments, done.stderr)
    return os.fsdecode(done.stdout)


def tree(source, commit):
    """The mode and the id of each file in a commit, by path."""
    rows = (row.split("\t", 1) for row in git(source, "ls-tree", "-rz", commit).split("\0")[:-1])
    return {path: tuple(details.split()[::2]) for details, path in rows}


def kept_clone(result):
    """The folder that a result says it has kept, or None."""
    match = re.search(r" in (/.+/workspace)\b", _all_said(result))
    if match and (archive := Path(match[1], "workspace.tar")).exists():  # That of a pod.
        if not (unpacked := archive.with_name("workspace")).exists():
            subprocess.run(["tar", "-xf", archive], cwd=archive.parent, check=True)
        return unpacked
    return Path(match[1]) if match else None


def branches_of(result):
    """All to which a result points its reader."""
    named = re.findall(r"outpost-rescue/[\w-]+", _all_said(result))
    return sorted({*named, *([result.branch] if result.branch else [])})


def _all_said(result):
    return "\n".join([result.error.message if result.error else "", *result.warnings])


def _names(text, path):
    """Whether a message has the path or a folder of it. It may spell odd characters its own way, and cut lists."""
    parts = path.split("/")
    for depth in range(len(parts), 0, -1):
        pieces = re.findall(r"[!-~]+", "/".join(parts[:depth])[:150])
        if re.search(r"(: |, )[^,/]{0,8}" + ".{0,12}".join(map(re.escape, pieces)) + "(?![^, ]*/)", text):
            return True
    return bool(re.search(r"and \d+ more", text))


class Judge:
    def __init__(self, source, result, before, after):
        self.source, self.result, self.before, self.after = source, result, before["files"], after
        self.files, self.known = after["files"], before["tips"]
        self.base = tree(source, result.base)
        self.landed = tree(source, result.branch) if result.branch else self.base
        with tempfile.TemporaryDirectory(prefix="judge-") as scratch:
            self._ask_git(Path(scratch))
        tracked = self.base if after["tracked"] is None else after["tracked"]
        self.wanted = self.unignored | (self.files.keys() & tracked)

    def _ask_git(self, scratch):
        git(scratch, "init", "-q", "--template=")
        for path, file in self.files.items():
            (scratch / path).parent.mkdir(parents=True, exist_ok=True)
            data = file["data"].encode("latin-1")
            if file["mode"] == "120000":
                (scratch / path).symlink_to(os.fsdecode(data))
            else:
                (scratch / path).write_bytes(data)
                (scratch / path).chmod(int(file["mode"][3:], 8))
        (scratch / ".git/info").mkdir()
        (scratch / ".git/info/exclude").write_bytes(os.fsencode(self.after["exclude"]))
        (scratch / ".git/objects/info/alternates").write_text(f"{self.source}/.git/objects\n")

        def others(*rules):
            return set(git(scratch, "ls-files", "-oz", *rules).split("\0")[:-1])

        self.unignored = others("--exclude-standard")
        self.unignored_by_base = others(*(f"--exclude={rule}" for rule in BASE_IGNORES))
        for path in filter(_REFUSED_NAME.search, self.files):
            (scratch / path).unlink()
        # Under `text=auto`, how a file is stored depends on whether it had CRLF in the base, or as last staged.
        with_crlf = git(scratch, "hash-object", "-w", "--stdin", given="\r\n").strip()
        before = {path: entry for path, entry in self.base.items() if not self.restaged(path)}
        before |= dict.fromkeys(filter(self.restaged, self.after["staged_with_crlf"]), ("100644", with_crlf))
        earlier = [f"{' '.join(entry)}\t{path}\0" for path, entry in before.items() if path in self.files]
        git(scratch, "update-index", "-z", "--index-info", given="".join(earlier))
        git(scratch, "add", "-Af")
        rows = (row.split("\t", 1) for row in git(scratch, "ls-files", "-sz").split("\0")[:-1])
        self.stored = {path: tuple(details.split()[:2]) for details, path in rows}

    def restaged(self, path):
        """Whether the agent's index has other content for one of the base's files."""
        return path in self.base and self.after["staged"].get(path) not in (None, self.base[path][1])

    def allowed(self, path):
        """The entries that the branch may have at a path. None stands for no entry."""
        if path not in self.wanted:
            hidden = self.after["sparse"].get(path) if path not in self.files else None
            return [tuple(hidden) if hidden else None]
        now, then = self.files[path], self.before.get(path)
        stored = self.stored.get(path, "what git refuses")
        if self.restaged(path):
            return [stored]
        if now == then:
            return [self.base[path]]
        if then and (now["mode"], now["data"]) == (then["mode"], then["data"]):
            return [self.base[path], stored]  # It was written again, as it was.
        return [stored]

    def differences(self):
        paths = sorted({*self.wanted, *self.landed, *self.after["sparse"]})
        return [path for path in paths if self.landed.get(path) not in self.allowed(path)]

    def marked(self):
        return [path for path in sorted(self.wanted) if _MARKERS.search(self.files[path]["data"])]

    def unfit_for_git(self):
        """`git fsck` refuses any commit that has a folder of this name."""
        return [".gitattributes"] * (".gitattributes/" in self.after["committed"] + "\0".join(self.wanted))

    def withheld_for(self):
        """The paths because of which no commit can leave. With unreadable ignore rules, nobody knows what is work."""
        return self.after["locked_rules"] or self.unfit_for_git()

    def excuses(self):
        """The reasons for which this dispatch may fail."""
        sparse = self.after["sparse"]
        found = {
            "an unfinished git operation": self.after["unfinished"],
            "conflict markers": self.marked(),
            "an unreadable file or folder": self.after["locked"] or self.after["locked_rules"],
            "a name that git refuses": any(map(_REFUSED_NAME.search, self.wanted)) or self.unfit_for_git(),
            "a change hidden by a sparse checkout": any(
                path not in self.files and self.base.get(path) != tuple(sparse[path]) for path in sparse
            ),
        }
        return [reason for reason, holds in found.items() if holds]

    def breaches(self):
        claims_all = self.result.outcome != "failed" and not kept_clone(self.result)
        return [*(self._of_success() if claims_all else self._of_failure()), *self._of_commits()]

    def _of_success(self):
        for path in self.differences():
            yield f"{path!a} is {self.landed.get(path)} on the branch, and should be {self.allowed(path)[0]}"
        for path in self.marked():
            yield f"{path!a} has conflict markers"
        if self.after["unfinished"]:
            yield "it succeeded in the middle of a git operation"
        warnings = "\n".join(self.result.warnings)
        for path in sorted(self.unignored_by_base - self.wanted):
            if not _names(warnings, path):
                yield f"the agent's own rule hides {path!a}, and no warning says so"
        for path in sorted((self.base.keys() & self.files.keys()) - self.wanted):
            if not _names(warnings, path):
                yield f"{path!a} is on disk, the branch deletes it, and no warning says so"
        for folder in self.after["nested"]:
            if any(path.startswith(f"{folder}/") for path in self.wanted) and not _names(warnings, folder):
                yield f"the history of {folder!a} is gone, and no warning says so"
        if self.result.branch:
            yield from self._of_branch()

    def _of_branch(self):
        result = self.result
        if git(self.source, "rev-parse", result.branch).strip() != result.head:
            yield "the branch is not at the result's head"
        shared = subprocess.run(
            ["git", "merge-base", result.base, result.branch], cwd=self.source, capture_output=True
        )
        if shared.returncode:
            yield "the branch has no history in common with the base, so git would not merge it"

    def _of_failure(self):
        said = _all_said(self.result)
        if not self.excuses() or (self.result.error and self.result.error.code != "workspace"):
            yield f"it failed without a reason: {said!a}"
        for path in self.withheld_for() or (*self.differences(), *self.marked()):
            if not (_names(said, path) or f" at {path}" in said):
                yield f"the failure does not name {path!a}: {said!a}"
        if self.after["unfinished"] and "in the middle of" not in said:
            yield f"the failure does not name the unfinished operation: {said!a}"
        clone = kept_clone(self.result)
        kept = witness.disk(clone)["files"] if clone and clone.is_dir() else {}
        for path, file in self.files.items():
            if path not in kept or kept[path]["data"] != file["data"]:
                yield f"{path!a} is not kept"

    def _of_commits(self):
        branches = [f"refs/heads/{name}" for name in branches_of(self.result)]
        reachable = git(self.source, "rev-list", *self.known, *branches, "--").split()
        if self.withheld_for() and (clone := kept_clone(self.result)):
            stored = git(clone, "--git-dir=.git", "rev-list", "--ignore-missing", *self.after["tips"], "--")
            reachable += stored.split()
        for commit in sorted(set(self.after["tips"]).difference(reachable)):
            yield f"commit {commit} is on no branch that the result names"
