"""Where a command runs: its config, its state folder and its checkout."""

import shlex
from pathlib import Path

from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.config import Config, load_config, parse_config
from outpost_temporal.workspace.git import ask_git

DEFAULT_CONFIG = Path("outpost.toml")


def config_of(place: PlaceFlags) -> Config:
    if place.config or DEFAULT_CONFIG.exists():
        config = load_config(place.config or DEFAULT_CONFIG)
    else:
        config = parse_config({}, Path.cwd())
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
