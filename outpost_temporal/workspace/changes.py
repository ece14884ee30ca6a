"""The files that differ between commits."""

from collections.abc import Iterator, Sequence

from outpost_temporal.domain.result import ChangedFile
from outpost_temporal.workspace.git_input import git_with_input
from outpost_temporal.workspace.source import Source

_PATHS = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")

MAX_FILES = 200
_MAX_BYTES = 64 * 1024
"""The list is recorded in history, and one path may have thousands of bytes."""


async def changed_files(source: Source, before: str, after: str) -> tuple[tuple[ChangedFile, ...], int]:
    """The first files in git's order, and how many more there are."""
    options = ("-r", "-z", "--numstat", "--find-renames", "-l1000", "--ignore-submodules=none")
    listing = await source.git("diff-tree", *options, before, after)
    listed: list[ChangedFile] = []
    more = size = 0
    for file in _read(listing.encode(errors="surrogateescape").decode(errors="backslashreplace")):
        if (
            not more
            and len(listed) < MAX_FILES
            and (size := size + len(file.model_dump_json())) <= _MAX_BYTES
        ):
            listed.append(file)
        else:
            more += 1
    return tuple(listed), more


def _read(listing: str) -> Iterator[ChangedFile]:
    """A rename has no path of its own, and is followed by two. A binary file has dashes for counts."""
    fields = iter(listing.split("\0")[:-1])
    for entry in fields:
        added, removed, path = entry.split("\t", 2)
        binary = added == "-"
        renamed_from = None if path else next(fields)
        yield ChangedFile(
            path=path or next(fields),
            added=0 if binary else int(added),
            removed=0 if binary else int(removed),
            binary=binary,
            renamed_from=renamed_from,
        )


async def changed_by(source: Source, commits: Sequence[str]) -> set[str]:
    """The paths at which one of the commits differs from all its parents."""
    listing = "".join(f"{commit}\n" for commit in commits)
    options = ("--stdin", "--no-commit-id", "--root", "-c", *_PATHS)
    return set((await git_with_input(source.path, listing, "diff-tree", *options)).split("\0")) - {""}


async def changed_between(source: Source, one: str, other: str) -> set[str]:
    return set((await source.git("diff-tree", *_PATHS, one, other)).split("\0")) - {""}
