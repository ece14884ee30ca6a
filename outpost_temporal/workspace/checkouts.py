"""The folders in which the user has a repository's files."""

from pathlib import Path

from outpost_temporal.workspace.git import ask_git


async def checkouts_of(repository: Path) -> list[Path]:
    """The repository's own folder and its other worktrees.

    One that holds the home folder, as a repository of dotfiles does, is left out: all the user's tools are in it.
    """
    listing = await ask_git(repository, "worktree", "list", "--porcelain") or ""
    others = [line.removeprefix("worktree ") for line in listing.split("\n") if line.startswith("worktree ")]
    folders = dict.fromkeys([repository.absolute(), repository.resolve(), *map(Path, others)])
    return [folder for folder in folders if not Path.home().resolve().is_relative_to(folder.resolve())]
