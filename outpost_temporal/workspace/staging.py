"""Laying out, in the control folder, all that a clone takes from its source repository.

`git/` is copied into each new git folder, `gitconfig` is included by its config, and `copy/` goes into the workspace.
"""

import asyncio
import os
import re
from pathlib import Path

from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.workspace.copies import stage_copies
from outpost_temporal.workspace.git import ask_git, git
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Base, Source


async def identity(source: Source, repository: Repository) -> tuple[str, str]:
    """The name and the address for commits."""
    if repository.author:
        name, _, address = repository.author.removesuffix(">").rpartition(" <")
        return name, address
    configured_name, configured_address = await asyncio.gather(
        ask_git(source.path, "config", "user.name"), ask_git(source.path, "config", "user.email")
    )
    return configured_name or "Outpost", configured_address or "outpost@localhost"


class Staging:
    def __init__(self, site: Site, source: Source, base: Base, repository: Repository) -> None:
        self._site = site
        self._source = source
        self._base = base
        self._repository = repository
        self._copies = repository.copies

    async def stage(self) -> list[str]:
        """Returns warnings."""
        warnings, *_ = await asyncio.gather(
            stage_copies(self._site, self._source, self._base, self._copies),
            self._stage_git_files(),
            self._stage_config(),
        )
        await asyncio.to_thread(_make_readable, self._site.control)
        return warnings

    async def _stage_config(self) -> None:
        name, address = await identity(self._source, self._repository)
        settings = {
            "user.name": name,
            "user.email": address,
            "commit.gpgSign": "false",
            "gc.auto": "0",
            "maintenance.auto": "false",
        }
        # An object that git-lfs put aside would be lost with the clone.
        settings |= {f"filter.lfs.{key}": "" for key in ("process", "clean", "smudge")} | {
            "filter.lfs.required": "false"
        }
        for key, value in settings.items():
            await git(
                self._source.path, "config", "--file", str(self._site.control / "gitconfig"), key, value
            )

    async def _stage_git_files(self) -> None:
        """Lay out what the clone's `.git` takes from the source's."""
        source, folder = self._source, self._site.control / "git"
        refs, shallow, exclude = await asyncio.gather(
            source.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags"),
            source.git_path("shallow"),
            source.git_path("info/exclude"),
        )
        copies = "".join("\n/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in self._copies)

        def write() -> None:
            files = {
                "objects/info/alternates": b"../../../objects",
                "info/exclude": (exclude.read_bytes() if exclude.exists() else b"") + copies.encode(),
            }
            if refs:
                files["packed-refs"] = os.fsencode(refs.replace(" refs/heads/", " refs/remotes/origin/"))
            if shallow.exists():
                files["shallow"] = shallow.read_bytes().rstrip()
            for name, data in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data + b"\n")

        await asyncio.to_thread(write)


def _make_readable(folder: Path) -> None:
    """Let the sandbox's user read what was staged, whatever the umask."""
    for path in folder.rglob("*"):
        if not path.is_symlink():
            mode = path.stat().st_mode
            path.chmod(mode | (0o555 if mode & 0o100 else 0o444))
