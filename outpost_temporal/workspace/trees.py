"""Having git convert and store a workspace's files, and finding the ones that it refuses."""

import os
import posixpath
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from outpost_temporal.workspace.inspection import GITLINK, Difference, differences
from outpost_temporal.workspace.naming import MAX_NAMED
from outpost_temporal.workspace.scripts import SaveScript, ScriptFailed, nul_list, sections

Attributes = dict[tuple[str, str], str]
"""The value of each attribute that has one, by path and name."""

_NO_VALUE = ("unspecified", "unset", "set")


@dataclass(frozen=True)
class Tree:
    oid: str
    diff: dict[str, Difference]
    """How it differs from the base."""
    attributes: Attributes
    """Those of the files that were to be stored."""
    refused: dict[str, str]
    """Git's error for each file that it did not store. At `MAX_NAMED`, the files after the last are left out too."""


@dataclass(frozen=True)
class TreeBuilder:
    """Builds the base's tree without the paths `removed`, and with `links` for submodules.

    Under `text=auto`, how git stores a file depends on how it stored it before. For the files that the agent has
    `staged`, that is the agent's version, so that a save does not undo a `git add --renormalize`.
    """

    script: SaveScript
    base: str
    removed: Collection[str]
    links: Mapping[str, str]
    staged: Mapping[str, Difference]

    async def build(self, files: Iterable[str]) -> Tree:
        """Add all of the files that git takes, from the disk."""
        paths = sorted(files)
        try:
            return await self._build_all(paths)
        except ScriptFailed:
            await self._build_all([])  # If this fails too, no path is to blame.
        refused = await self._refused(paths, MAX_NAMED)
        if len(refused) >= MAX_NAMED:
            paths = [path for path in paths if path < max(refused)]
        tree = await self._build_all([path for path in paths if path not in refused])
        of_refused = _attributes(await self.script.run("attributes", inputs={"paths": nul_list(refused)}))
        return Tree(tree.oid, tree.diff, tree.attributes | of_refused, refused)

    async def outdated(self, tree: Tree, untouched: Collection[str]) -> set[str]:
        """Those of the files that `tree` stores as the base does, though it gives them another filter or encoding.

        A checkout would show such a file as an LFS pointer or as ciphertext, where the agent saw its content.
        """
        if not any(posixpath.basename(path) == ".gitattributes" for path in tree.diff):
            return set()
        inputs = {"paths": nul_list(untouched)}
        before = _attributes(await self.script.run("conversions", self.base, inputs=inputs))
        after = _attributes(await self.script.run("conversions", tree.oid, inputs=inputs))
        if not (affected := {path for (path, _name), _value in before.items() ^ after.items()}):
            return set()
        stored_anew = await self.build(affected)
        return affected & (stored_anew.diff.keys() | stored_anew.refused.keys())

    async def _refused(self, paths: list[str], limit: int) -> dict[str, str]:
        """Find, by halving, up to `limit` of the paths on which git fails, each with its error."""
        if limit <= 0 or not paths:
            return {}
        try:
            await self._build_all(paths)
        except ScriptFailed as error:
            if len(paths) == 1:
                return {paths[0]: error.stderr.strip()}
            first = await self._refused(paths[: len(paths) // 2], limit)
            return first | await self._refused(paths[len(paths) // 2 :], limit - len(first))
        return {}

    async def _build_all(self, paths: list[str]) -> Tree:
        entries = [
            *(f"0 {'0' * len(self.base)}\t{path}" for path in self.removed),
            *(f"{GITLINK} {commit}\t{path}" for path, commit in self.links.items()),
            *(f"{entry.mode} {entry.oid}\t{path}" for path in paths if (entry := self.staged.get(path))),
        ]
        output = await self.script.run(
            "build", inputs={"entries": nul_list(entries), "paths": nul_list(paths)}
        )
        listed, _, attributes = output.partition(b"\0\0attributes\0")
        found = sections(listed + b"\0")
        return Tree(found["tree"][0], differences(found["diff"]), _attributes(attributes), {})


def _attributes(output: bytes) -> Attributes:
    fields = os.fsdecode(output).split("\0")[:-1]
    triples = zip(fields[::3], fields[1::3], fields[2::3], strict=True)
    return {(path, name): value for path, name, value in triples if value and value not in _NO_VALUE}
