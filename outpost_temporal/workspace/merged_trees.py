"""What git makes of two commits, worked out on the worker with no checkout, and with nobody's config."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from outpost_temporal.domain.text import line
from outpost_temporal.workspace.git import GitError, ask_git, committing_as, git
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.scripts import nul_list
from outpost_temporal.workspace.source import Source

_PLAIN = {"filter": ("unspecified", "unset"), "merge": ("unspecified", "set", "text", "union")}
"""The values of each attribute with which git's own merge of a file's lines is right."""

_NO_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_ATTR_NOSYSTEM": "1",
}


class NotMerged(Exception):
    """Its text is a sentence that says why."""


class Conflicting(NotMerged):
    """The two sides changed the same lines or files."""

    def __init__(self, tree: str, paths: set[str]) -> None:
        super().__init__("".join(naming("These files conflict", paths)) or "They conflict.")
        self.tree = tree
        """The merge, with markers in the `paths` that conflict."""
        self.paths = paths


async def descends(source: Source, commit: str, ancestor: str) -> bool:
    return await ask_git(source.path, "merge-base", "--is-ancestor", ancestor, commit) is not None


async def commit_tree(
    source: Source, tree: str, parents: list[str], message: str, author: tuple[str, str]
) -> str:
    options = [word for parent in parents for word in ("-p", parent)]
    return await git(
        source.path,
        *("commit-tree", "--no-gpg-sign", *options, "-m", message, tree),
        environment=committing_as(*author),
        settings={"i18n.commitEncoding": "UTF-8"},
    )


async def merged_tree(source: Source, ours: str, theirs: str) -> str:
    if (fork := await ask_git(source.path, "merge-base", ours, theirs)) is None:
        raise NotMerged("The two share no history.")
    with tempfile.TemporaryDirectory(prefix="outpost-merge-") as folder:
        try:
            # This makes a partial clone fetch the files that the merge will read.
            for side in (ours, theirs):
                await source.git("diff-tree", "-r", "--shortstat", fork, side)
            return await (await _Scratch.make(Path(folder), source, len(ours))).merge(ours, theirs)
        except GitError as error:
            raise NotMerged(f"Git could not merge them: {line(error.stderr, 300)}") from None


@dataclass(frozen=True)
class _Scratch:
    """A git folder with the source's objects and no one's config, so that no merge driver or filter can run."""

    folder: Path
    objects: Path
    sharing: str

    @classmethod
    async def make(cls, folder: Path, source: Source, hash_length: int) -> "_Scratch":
        object_format = "sha256" if hash_length == 64 else "sha1"
        options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}")
        await git(folder, "init", *options, environment=_NO_CONFIG)
        (folder / "info").mkdir()
        for name in ("shallow", "info/attributes"):
            if (path := await source.git_path(name)).exists():
                shutil.copyfile(path, folder / name)
        sharing = await ask_git(source.path, "config", "core.sharedRepository")
        return cls(folder, await source.git_path("objects"), sharing or "umask")

    async def merge(self, ours: str, theirs: str) -> str:
        try:
            tree, *_ = await self._git("merge-tree", "--write-tree", "-z", "--name-only", ours, theirs)
        except GitError as error:
            if error.stdout:  # The tree, the paths, an empty entry, and then messages.
                tree, *paths = error.stdout.partition("\0\0")[0].split("\0")
                raise Conflicting(tree, set(paths)) from None
            if "usage: git merge-tree" in error.stderr or "unknown rev --write-tree" in error.stderr:
                raise NotMerged("To merge takes git 2.38 or later on the worker.") from None
            raise
        if special := await self._needing_a_program(tree, ours, theirs):
            what = "Both changed these files, whose attributes ask for a merge driver or a filter"
            raise NotMerged(*naming(what, special))
        return tree

    async def _needing_a_program(self, tree: str, ours: str, theirs: str) -> set[str]:
        """The files that were merged line by line, though their attributes say otherwise."""
        differing = [
            set(await self._git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", side, tree))
            for side in (ours, theirs)
        ]
        if not (blended := differing[0] & differing[1]):
            return set()
        await self._git("read-tree", tree)
        (self.folder / "paths").write_bytes(nul_list(blended))
        report = await self._git(
            "check-attr", "--cached", "-z", "--stdin", *_PLAIN, stdin=self.folder / "paths"
        )
        rows = zip(report[::3], report[1::3], report[2::3], strict=True)
        return {path for path, attribute, value in rows if value not in _PLAIN[attribute]}

    async def _git(self, *arguments: str, stdin: Path = Path(os.devnull)) -> list[str]:
        """The entries of the output, which NUL bytes separate."""
        environment = _NO_CONFIG | {
            "GIT_DIR": str(self.folder),
            "GIT_INDEX_FILE": str(self.folder / "index"),
            "GIT_OBJECT_DIRECTORY": str(self.objects),
        }
        settings = {"core.attributesFile": os.devnull, "core.sharedRepository": self.sharing}
        with stdin.open("rb") as file:
            output = await git(
                self.folder, *arguments, stdin=file, environment=environment, settings=settings
            )
        return output.split("\0")[:-1]
