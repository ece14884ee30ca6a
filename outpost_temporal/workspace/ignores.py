"""Listing the files of a workspace that git would not ignore, and noticing work that the agent's own rules hide."""

import asyncio
import os
import posixpath
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from outpost_temporal.sandbox.disk import Disk
from outpost_temporal.sandbox.listing import Listing, Stamp
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.workspace.disk import folders_of
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.scripts import SaveScript, nul_list

# Tools such as pytest and venv put one of these in a folder, beside a .gitignore that ignores it all.
_MARKS_OF_TOOLS = ("CACHEDIR.TAG", "pyvenv.cfg")


class Rule(NamedTuple):
    file: str
    pattern: str


async def list_unignored(
    script: SaveScript, disk: Disk, tracked: Collection[str]
) -> tuple[Listing, dict[str, Rule]]:
    """The files that are `tracked` or not ignored, and the rule for each path that was left out.

    A new folder is entered only if it is not ignored, which spares walking the likes of `node_modules`.
    """
    listing, ignored, asked = Listing(), {}, set[str]()
    known_folders = await asyncio.to_thread(folders_of, tracked)

    async def leave_out_ignored() -> None:
        found = [*listing.files, *listing.special, *listing.unreadable, *listing.not_entered]
        new = [path for path in found if path not in tracked and path not in asked]
        asked.update(new)
        ignored.update(await _rules_for(script, new))

    await disk.scan(listing, [""], known_folders)
    await leave_out_ignored()
    await disk.scan(listing, [path for path in listing.not_entered if path not in ignored])
    await leave_out_ignored()
    for path in ignored:
        listing.files.pop(path, None)
    listing.special = [path for path in listing.special if path not in ignored]
    listing.unreadable = [path for path in listing.unreadable if path not in ignored or path in known_folders]
    return listing, ignored


def unreadable_ignore_files(files: Mapping[str, Stamp]) -> list[str]:
    """Git passes over such a file with no error, and so takes all that its rules would keep out."""
    return [
        path
        for path, (mode, *_) in files.items()
        if not mode & stat.S_IRUSR and posixpath.basename(path) == ".gitignore"
    ]


async def _rules_for(script: SaveScript, paths: list[str]) -> dict[str, Rule]:
    if not paths:
        return {}
    # With "./" in front, a name that starts with a colon is not taken for pathspec magic.
    output = await script.run("ignored", inputs={"paths": nul_list(f"./{path}" for path in paths)})
    fields = os.fsdecode(output).split("\0")[:-1]
    matches = zip(fields[::4], fields[2::4], fields[3::4], strict=True)
    return {path[2:]: Rule(file, pattern) for file, pattern, path in matches if not pattern.startswith("!")}


async def hidden_by_own_rules(
    ignored: Mapping[str, Rule],
    processes: Processes,
    before_agent: Mapping[str, Stamp],
    source: Path,
    base: str,
) -> list[str]:
    """Those of the `ignored` paths that only a rule which the agent wrote keeps off the branch."""
    own: set[Rule] = set()
    files = {rule.file for rule in ignored.values()}
    stamps = await processes.disk.stamps([*files, *(mark for file in files for mark in _marks_beside(file))])
    for file in files:
        if posixpath.basename(file) != ".gitignore":
            given = ""
            with suppress(FileNotFoundError):
                given = os.fsdecode((processes.site.control / "git/info/exclude").read_bytes())
        elif stamps.keys() & _marks_beside(file) or stamps.get(file) == before_agent.get(file):
            continue  # A tool has made it, or it is as the agent found it.
        else:
            given = await ask_git(source, "cat-file", "blob", f"{base}:{file}") or ""
        patterns = {line.strip() for line in given.removeprefix("\ufeff").split("\n")}
        own |= {
            rule for rule in ignored.values() if rule.file == file and rule.pattern.strip() not in patterns
        }
    return [path for path, rule in ignored.items() if rule in own]


def _marks_beside(ignore_file: str) -> list[str]:
    return [posixpath.join(posixpath.dirname(ignore_file), mark) for mark in _MARKS_OF_TOOLS]
