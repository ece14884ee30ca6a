"""Partial clones, such as those of `git clone --filter=blob:none`, which fetch objects when they need them.

A sandbox cannot fetch, so what its checkout needs is fetched beforehand.
"""

import tempfile

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import line
from outpost_temporal.workspace.git import GitError
from outpost_temporal.workspace.gitconfig import UserConfig
from outpost_temporal.workspace.patience import current_patience
from outpost_temporal.workspace.remote import attempt_git
from outpost_temporal.workspace.source import Source

_FETCH = ("--progress", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none")


async def complete(config: UserConfig, commit: str) -> list[str]:
    """Have the source hold every file of `commit`. Returns warnings."""
    remote, source = _promisor(config), config.source
    if remote is None:
        return []
    fetched: list[str] = []
    while missing := await _missing(source, commit):  # A fetched tree shows which files it lacks in turn.
        try:
            if missing == fetched:
                raise GitError("fetch", source.path, "the remote did not send them")
            await _fetch(source, remote, fetched := missing)
        except GitError as error:
            raise OutpostError(
                "workspace",
                f"{source.path} is a partial clone, and the base's files could not be fetched: "
                f"{line(error.stderr, 500)} Let the worker reach {remote}, or check the base out there once.",
            ) from None
    return ["The repository is a partial clone, so the agent may lack older versions of files."]


def _promisor(config: UserConfig) -> str | None:
    """The remote that has promised the missing objects."""
    for key, value in config.values.items():
        if key.startswith("remote.") and key.endswith(".promisor") and value == "true":
            return key.removeprefix("remote.").removesuffix(".promisor")
    return config.values.get("extensions.partialclone")


async def _missing(source: Source, commit: str) -> list[str]:
    listing = await source.git(
        "rev-list", "--objects", "--no-walk", "--no-object-names", "--missing=print", commit
    )
    return [entry[1:] for entry in listing.split("\n") if entry.startswith("?")]


async def _fetch(source: Source, remote: str, objects: list[str]) -> None:
    async def attempt() -> None:
        with tempfile.TemporaryFile() as wanted:
            wanted.write("\n".join(objects).encode())
            wanted.seek(0)
            settings = {"fetch.negotiationAlgorithm": "noop"}
            arguments = ("fetch", *_FETCH, "--stdin", "--", remote)
            await attempt_git(source.path, *arguments, stdin=wanted, settings=settings)

    await current_patience().retrying(attempt)
