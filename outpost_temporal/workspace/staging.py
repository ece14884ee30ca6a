"""Laying out, in the control folder, all that a clone takes from its source repository.

`git/` is copied into each new git folder, `gitconfig` is included by its config, and `copy/` goes into the workspace.
"""

import asyncio
import codecs
import re
from pathlib import Path

from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.workspace import partial
from outpost_temporal.workspace.copies import stage_copies
from outpost_temporal.workspace.gitconfig import UserConfig, filters_named
from outpost_temporal.workspace.refs import ref_files
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Base, Source

STAGED = ("git", "gitconfig", "attributes", "copy")
"""What this module may write in the control folder."""


async def identity(source: Source, repository: Repository) -> tuple[str, str]:
    """The name and the address for commits."""
    return (await UserConfig.of(source)).identity(repository)


class Staging:
    def __init__(self, site: Site, source: Source, base: Base, repository: Repository) -> None:
        self._site = site
        self._source = source
        self._base = base
        self._repository = repository

    async def stage(self) -> list[str]:
        """Returns warnings."""
        config, refs, git_folder = await asyncio.gather(
            UserConfig.of(self._source), ref_files(self._source, self._base), self._source.common_folder()
        )
        warnings = await partial.complete(config, self._base.commit)
        warnings += await stage_copies(self._site, self._source, self._base, self._repository)
        filters = await filters_named(self._source, self._base.commit)
        await asyncio.to_thread(self._write, config, filters, refs, git_folder)
        return warnings

    def _write(self, config: UserConfig, filters: set[str], refs: dict[str, bytes], git_folder: Path) -> None:
        copies = ["/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) + "\n" for path in self._repository.copies]
        ignored = _lines(config.ignore_file) + _lines(git_folder / "info/exclude") + "".join(copies).encode()
        files = {
            "gitconfig": config.for_clone(self._repository, filters),
            "attributes": _lines(config.attributes_file),
            "git/objects/info/alternates": b"../../../objects\n",
            "git/info/exclude": ignored,
            "git/info/attributes": _lines(git_folder / "info/attributes"),
            "git/shallow": _lines(git_folder / "shallow"),
            **{f"git/{name}": data for name, data in refs.items()},
        }
        for name, data in files.items():
            if data:
                (self._site.control / name).parent.mkdir(parents=True, exist_ok=True)
                (self._site.control / name).write_bytes(data)
        _make_readable(self._site.control)


def _lines(file: Path) -> bytes:
    """A file's lines, fit to follow and be followed by others. Nothing, if there is no such file."""
    data = file.read_bytes().removeprefix(codecs.BOM_UTF8) if file.is_file() else b""
    return data.removesuffix(b"\n") + b"\n" if data else b""


def _make_readable(folder: Path) -> None:
    """Let the sandbox's user read what was staged, whatever the umask."""
    for path in folder.rglob("*"):
        if not path.is_symlink():
            mode = path.stat().st_mode
            path.chmod(mode | (0o555 if mode & 0o100 else 0o444))
