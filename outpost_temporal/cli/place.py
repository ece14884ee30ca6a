"""Where a command runs: its config, its state folder and its checkout."""

import os
import shlex
from pathlib import Path

from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.config import Config, load_config, parse_config
from outpost_temporal.workspace.git import ask_git

DEFAULT_CONFIG = Path("outpost.toml")


def config_file(place: PlaceFlags) -> Path | None:
    """The one that was given, or else the nearest, from the current folder up to the top of its repository.

    A config can run code, so one above the repository, which may be anybody's, does not count.
    """
    if place.config:
        return place.config
    if os.path.lexists(DEFAULT_CONFIG):
        return DEFAULT_CONFIG
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((at for at, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0)
    return next(filter(os.path.lexists, (folder / DEFAULT_CONFIG for folder in folders[: top + 1])), None)


def config_of(place: PlaceFlags) -> Config:
    file = config_file(place)
    config = load_config(file) if file else parse_config({}, Path.cwd())
    return config.with_state_dir(place.state_dir)


def command_line(place: PlaceFlags, *words: str) -> str:
    """A command to paste, which reaches the same dispatches as this one."""
    flags = {"--config": place.config, "--state-dir": place.state_dir}
    given = [word for flag, path in flags.items() if path for word in (flag, str(path.absolute()))]
    return shlex.join(["outpost-temporal", *words, *given])


async def current_repository() -> Path | None:
    top = await ask_git(Path.cwd(), "rev-parse", "--show-toplevel")
    return Path(top).resolve() if top else None


async def has_uncommitted_changes(repository: Path) -> bool:
    # Otherwise git refreshes the index, and the user's own git may find it locked.
    return bool(await ask_git(repository, "--no-optional-locks", "status", "--porcelain"))
