"""A repository's LFS objects on the worker, and their transfer to and from its server."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from outpost_temporal.domain.text import line
from outpost_temporal.files import open_untrusted
from outpost_temporal.workspace.git import GitError, ask_git, git
from outpost_temporal.workspace.git_input import git_with_input
from outpost_temporal.workspace.gitconfig import config_entry
from outpost_temporal.workspace.lfs_pointers import Pointer
from outpost_temporal.workspace.origin import Origin, Remote, Unavailable
from outpost_temporal.workspace.remote import remote_git
from outpost_temporal.workspace.source import Source

_OBJECTS_PER_PUSH = 500
_URL_KEYS = ("lfs.url", "remote.origin.lfsurl")
_ACCESS_KEYS = r"^(credential|http|url)\.|^core\.sshcommand$"


async def storage_folder(source: Source) -> Path:
    return await source.common_folder() / (await ask_git(source.path, "config", "lfs.storage") or "lfs")


def object_path(folder: Path, oid: str) -> Path:
    """Where git-lfs keeps an object, under its storage folder."""
    return folder / "objects" / oid[:2] / oid[2:4] / oid


def is_intact(file: Path, oid: str) -> bool:
    if (opened := open_untrusted(file)) is None:
        return False
    digest = hashlib.sha256()
    with opened:
        while chunk := opened.read(2**20):
            digest.update(chunk)
    return digest.hexdigest() == oid


def copy_object(file: Path, target: Path, pointer: Pointer) -> bool:
    """Copy a file that a sandbox may be changing. False, and no copy, unless it is what `pointer` stands for."""
    if (opened := open_untrusted(file)) is None:
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    with opened, tempfile.TemporaryDirectory(dir=target.parent, prefix=".draft-") as folder:
        with (draft := Path(folder, "object")).open("wb") as copy:
            shutil.copyfileobj(opened, copy)
            copy.flush()
            os.fsync(copy.fileno())
        if draft.stat().st_size != pointer.size or not is_intact(draft, pointer.oid):
            return False
        draft.replace(target)
    return True


@dataclass(frozen=True)
class LfsStore:
    """Only a transfer needs git-lfs on the worker. It raises `Unavailable` if it fails."""

    source: Source
    folder: Path
    origin: Origin
    remote: Remote | None
    """That of this repository, which may be a submodule of the origin's."""

    @classmethod
    async def of(cls, source: Source, origin: Origin, remote: Remote | None) -> Self:
        return cls(source, await storage_folder(source), origin, remote)

    def path(self, pointer: Pointer) -> Path:
        return object_path(self.folder, pointer.oid)

    def lacking(self, pointers: Collection[Pointer]) -> set[Pointer]:
        return {pointer for pointer in pointers if not is_intact(self.path(pointer), pointer.oid)}

    async def download(self, pointers: Collection[Pointer], commit: str) -> None:
        """git-lfs fetches by commit, so it is given one that holds just these pointers."""
        files = [f"M 644 inline {pointer.oid}\ndata <<END\n{pointer.text}END\n" for pointer in pointers]
        header = "commit refs/heads/wanted\ncommitter Outpost <outpost@localhost> 0 +0000\ndata 0\n"
        async with self._client(commit) as (folder, server):
            await git_with_input(folder, header + "".join(files), "fast-import", "--quiet")
            everything = ("--include=", "--exclude=")
            await remote_git(
                folder, server.url, server.token, "lfs", "fetch", *everything, "origin", "wanted"
            )

    async def upload(self, pointers: Collection[Pointer], commit: str) -> None:
        oids = sorted(pointer.oid for pointer in pointers)
        async with self._client(commit) as (folder, server):
            for at in range(0, len(oids), _OBJECTS_PER_PUSH):
                batch = oids[at : at + _OBJECTS_PER_PUSH]
                await remote_git(
                    folder, server.url, server.token, "lfs", "push", "--object-id", "origin", *batch
                )

    @asynccontextmanager
    async def _client(self, commit: str) -> AsyncIterator[tuple[Path, Remote]]:
        """An empty repository for git-lfs. In the real one it would obey `.lfsconfig`, and edit the config."""
        server, key = await self._server(commit)
        if not shutil.which("git-lfs"):
            raise Unavailable("git-lfs is not on the worker's PATH, so install it there")
        settings = [
            ("remote.origin.url", server.url),
            (key, server.url),
            ("lfs.storage", str(self.folder)),
            ("lfs.allowIncompletePush", "false"),
            ("lfs.locksVerify", "false"),
            ("lfs.transfer.maxRetries", "3"),
            *await self._access_settings(),
        ]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            try:
                await git(folder, "init", "--quiet", "--bare", "--template=", "--object-format=sha1")
                with (folder / "config").open("ab") as config:
                    config.write(os.fsencode("".join(config_entry(*setting) for setting in settings)))
                yield folder, server
            except GitError as error:
                raise Unavailable(f"git-lfs failed with {server.url}: {line(error.stderr, 400)}") from None

    async def _server(self, commit: str) -> tuple[Remote, str]:
        """The server for a commit's objects, and the setting that tells git-lfs of it."""
        for key in _URL_KEYS:
            if url := await ask_git(self.source.path, "config", "--local", key):
                return Remote(url), "lfs.url"  # The repository's owner has set this one.
        for key in _URL_KEYS:
            if url := await ask_git(self.source.path, "config", "--blob", f"{commit}:.lfsconfig", key):
                return self.origin.admit(url), "lfs.url"
        if self.remote is None:
            raise Unavailable("the repository has no origin that they could come from")
        return self.remote, "remote.origin.pushurl"

    async def _access_settings(self) -> list[tuple[str, str]]:
        """How the repository's own config says to reach its remote. The user's global config holds anyway."""
        listing = await ask_git(self.source.path, "config", "--local", "-z", "--get-regexp", _ACCESS_KEYS)
        entries = (entry.partition("\n") for entry in (listing or "").split("\0")[:-1])
        return [(key, value if has_value else "true") for key, has_value, value in entries]
