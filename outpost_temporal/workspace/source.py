"""The repository that a dispatch starts from, and to which its commits return."""

import codecs
from dataclasses import dataclass
from pathlib import Path

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.request import Branch
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import Value
from outpost_temporal.workspace.git import GitError, ask_git, git


class Base(Value):
    """Where work on `branch` begins. `exists` says whether the branch itself pointed there."""

    branch: str
    commit: str
    exists: bool


@dataclass(frozen=True)
class Source:
    """A repository on the worker's machine. Only its refs and objects change, never its checkout."""

    path: Path

    async def git(self, *arguments: str) -> str:
        return await git(self.path, *arguments)

    async def verify(self) -> None:
        """Raise a `configuration` error unless the path is the top of a git repository."""
        try:
            inside = await self.git("rev-parse", "--show-prefix")
        except GitError as error:
            problem = line(error.stderr, 300) if self.path.is_dir() else "it is not a folder"
            raise OutpostError(
                "configuration",
                f"{self.path} is not a git repository ({problem}). Correct its path on the worker.",
            ) from None
        if inside:
            raise OutpostError(
                "configuration", f"{self.path} is inside a git repository. Give its top folder."
            )

    async def base(self, branch: Branch) -> Base:
        """Where work on `branch` begins: at its tip if it exists, and otherwise at `branch.base` or HEAD."""
        name = branch.name or ""
        heads = (
            await self.git("for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads")
        ).split("\n")
        tips = dict(head.split(" ") for head in heads if head)
        if name in tips and branch.if_exists == "fail":
            raise OutpostError(
                "conflict", f'Branch {name} exists. Name another, or set if_exists = "continue".'
            )
        if name in tips:
            return Base(branch=name, commit=tips[name], exists=True)
        for other in tips:
            if name.startswith(f"{other}/") or other.startswith(f"{name}/"):
                raise OutpostError(
                    "configuration", f"Git cannot have a branch {name} beside {other}. Name another."
                )
        if commit := await self.resolve(branch.base or "HEAD"):
            return Base(branch=name, commit=commit, exists=False)
        if branch.base:
            raise OutpostError(
                "configuration", f"branch.base {branch.base!r} is no branch, tag or commit there."
            )
        if tips:
            raise OutpostError(
                "configuration",
                f"The repository's HEAD names no commit. Give branch.base, such as {min(tips)!r}.",
            )
        raise OutpostError("configuration", f"{self.path} has no commit yet. Make one.")

    async def pin(self, name: str, commit: str) -> None:
        """Keep `gc` from removing the objects that a clone borrows."""
        await self.git("update-ref", f"refs/outpost/{name}", commit)

    async def unpin(self, name: str) -> None:
        await ask_git(self.path, "update-ref", "-d", f"refs/outpost/{name}")

    async def git_path(self, name: str) -> Path:
        return Path(await self.git("rev-parse", "--path-format=absolute", "--git-path", name)).resolve()

    async def common_folder(self) -> Path:
        """The git folder, or for a linked worktree that of the repository which it belongs to."""
        return Path(await self.git("rev-parse", "--path-format=absolute", "--git-common-dir"))

    async def object_folders(self) -> tuple[Path, ...]:
        """The repository's object folder, followed by its alternates."""
        report = (await self.git("count-objects", "-v")).split("\n")
        others = [entry.removeprefix("alternate: ") for entry in report if entry.startswith("alternate: ")]
        return (await self.git_path("objects"), *(Path(_unquoted(other)) for other in others))

    async def resolve(self, revision: str) -> str | None:
        return await ask_git(
            self.path, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
        )


def _unquoted(path: str) -> str:
    """Undo the C-style quoting that git gives an unusual path."""
    if not path.startswith('"'):
        return path
    return codecs.decode(path[1:-1], "unicode_escape").encode("latin-1").decode()
