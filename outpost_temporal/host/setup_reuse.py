"""Reusing the files of an earlier `setup`, for a repository that has a `setup_key`.

`setup` runs files that the key does not cover, and an agent may have written those. So what is kept is tied to the
commit on which it was made. It serves later commits only if that was the repository's HEAD.
"""

import asyncio
import base64
import hashlib
import json
from collections.abc import Iterator
from functools import partial
from typing import Literal
from urllib.parse import quote

import structlog

from outpost_temporal.domain.errors import Retry, SandboxLost
from outpost_temporal.domain.plan import RESCUE, UNPUSHED
from outpost_temporal.domain.request import OWN_BRANCHES
from outpost_temporal.domain.secrets import MIN_SECRET_LENGTH, spellings
from outpost_temporal.domain.text import line
from outpost_temporal.files import write_atomically
from outpost_temporal.host.commands import run_setup
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.start import Start
from outpost_temporal.sandbox.capabilities import IdentifiesImage
from outpost_temporal.sandbox.remote.shell import wait_out_outages
from outpost_temporal.store.prune import ancestry
from outpost_temporal.store.setups import KeptSetup, NotKept, Setups
from outpost_temporal.store.store import Record, read_unflushed
from outpost_temporal.workspace.baseline import note_setup, tree_entries
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.merged_trees import descends
from outpost_temporal.workspace.scripts import ScriptFailed, Scripts
from outpost_temporal.workspace.setup_files import SetupFiles
from outpost_temporal.workspace.setup_key import attribute_files, key_files, staged_digest

_PROGRESS = "setup-reuse.json"
_NO_IMAGE = (
    "`setup_key` has no effect in this sandbox, so `setup` ran. An install records its paths, and only Docker and "
    "pods give each workspace the same path and a home of its own."
)
_LEFT_IN_URLS = ("", "/", "!*'()")
"""What the usual encoders leave unescaped: strict ones, Python's and JavaScript's."""
_log = structlog.get_logger()


class _Progress(Record):
    """How far a dispatch has come, for the attempt after a crash. The key is of the clone before any change."""

    stage: Literal["unpacking", "reused", "running"]
    key: str


async def reuse_or_run_setup(dispatch: LocalDispatch) -> list[str]:
    """Bring a workspace in which no agent has run here to where `setup` leaves it. Returns warnings."""
    sandbox, note = dispatch.processes.sandbox, dispatch.site.root / _PROGRESS
    # A later epoch may have restored an agent's work, which the key does not describe.
    if not dispatch.manifest.repository.setup_key or (dispatch.epoch and not note.exists()):
        await run_setup(dispatch)
        return []
    if not isinstance(sandbox, IdentifiesImage):
        await run_setup(dispatch)
        return [_NO_IMAGE]
    scripts = Scripts(dispatch.processes, dispatch.mask)
    files = SetupFiles(dispatch.processes, scripts, dispatch.source, dispatch.manifest.base.commit)
    try:
        await _Reuse(dispatch, sandbox, files).set_up()
    except NotKept as why:
        return [dispatch.mask(f"This `setup` is not kept for reuse. {why}")]
    return []


class _Reuse:
    def __init__(self, dispatch: LocalDispatch, sandbox: IdentifiesImage, files: SetupFiles) -> None:
        self._dispatch = dispatch
        self._sandbox = sandbox
        self._files = files
        self._manifest = dispatch.manifest
        self._base = dispatch.manifest.base.commit
        self._setups = Setups(dispatch.settings.state_dir)
        self._note = dispatch.site.root / _PROGRESS

    async def set_up(self) -> None:
        """Raises `NotKept` only after `setup` has run."""
        try:
            entries = await tree_entries(self._dispatch.source, self._base)
            named = await asyncio.to_thread(key_files, entries, self._manifest.repository.setup_key)
        except NotKept:
            await run_setup(self._dispatch)
            raise
        progress = read_unflushed(_Progress, self._note) or await self._begin(
            await self._key(named | attribute_files(entries))
        )
        if progress.stage == "reused":
            await note_setup(self._dispatch.processes)
            return
        if progress.stage == "unpacking":  # It failed, or was cut short.
            await self._files.wipe()
            await self._dispatch.workspace.clone()
            await self._prepare_to_run(progress.key)
        await run_setup(self._dispatch)
        if self._manifest.plan.previous is None and not self._dispatch.epoch:
            await self._keep(progress.key, list(named))

    async def _begin(self, key: str) -> _Progress:
        for kept in await asyncio.to_thread(self._setups.find, key):
            if await self._may_use(kept) and await self._files.lend(kept):
                progress = await self._record("unpacking", key)
                if not await self._files.unpack():
                    return progress
                _log.info("an earlier setup is reused", made_on=kept.commit)
                return await self._record("reused", key)
        return await self._prepare_to_run(key)

    async def _prepare_to_run(self, key: str) -> _Progress:
        await self._files.note_before()
        return await self._record("running", key)

    async def _record(self, stage: Literal["unpacking", "reused", "running"], key: str) -> _Progress:
        progress = _Progress(stage=stage, key=key)
        await asyncio.to_thread(
            write_atomically, self._note, progress.model_dump_json().encode(), durable=True
        )
        return progress

    async def _key(self, named: dict[str, tuple[str, str]]) -> str:
        dispatch, repository, sandbox = self._dispatch, self._manifest.repository, self._manifest.sandbox
        image, machine, staged = await asyncio.gather(
            self._image_id(),
            self._files.identify(),
            asyncio.to_thread(staged_digest, dispatch.site),
        )
        parts = {
            "repository": repository.model_dump(
                mode="json", include={"path", "url", "setup", "setup_env", "submodules", "lfs"}
            ),
            "files": named,
            "staged": staged,
            "variables": {**repository.variables, **dispatch.config.own_environment(dispatch.config.agent)},
            "sandbox": sandbox.model_dump(mode="json") if sandbox else type(self._sandbox).__qualname__,
            "image": image,
            "machine": machine.hex(),
            "root": str(dispatch.processes.root),
        }
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    async def _image_id(self) -> str:
        ask = partial(self._sandbox.image_id, self._dispatch.site)
        return await (wait_out_outages(ask) if self._dispatch.processes.remote else ask())

    async def _may_use(self, kept: KeptSetup) -> bool:
        if kept.commit == self._base:
            return True
        if kept.serves_descendants and await descends(self._dispatch.source, self._base, kept.commit):
            return True
        store = self._dispatch.records.store
        starts = [
            await store.get(Start, f"{name}/start") for name in await ancestry(store, self._dispatch.name)
        ]
        return any(start and start.base.commit == kept.commit for start in starts)

    async def _keep(self, key: str, named: list[str]) -> None:
        """A fault here costs only the reuse, and so never fails the dispatch."""
        secrets, onward = set(self._secrets()), await self._starts_at_head()
        try:
            async with self._files.packed(named) as archive:
                await asyncio.to_thread(self._setups.keep, key, self._base, archive, secrets, onward=onward)
        except SandboxLost:
            raise
        except ScriptFailed as error:
            raise NotKept(f"Its files could not be packed: {line(error.stderr, 500)}") from None
        except (OSError, Retry) as error:
            raise NotKept(f"Its files could not be stored: {line(str(error), 500)}") from None

    async def _starts_at_head(self) -> bool:
        """Whether it starts a new branch from the repository's HEAD, and that is on no branch made for an agent."""
        source = self._dispatch.source
        branch = (await ask_git(source.path, "symbolic-ref", "HEAD") or "").removeprefix("refs/heads/")
        if self._manifest.base.exists or branch.startswith((OWN_BRANCHES, f"{RESCUE}/", f"{UNPUSHED}/")):
            return False
        return await source.resolve("HEAD") == self._base

    def _secrets(self) -> Iterator[tuple[str, bytes]]:
        """What `setup` was given that no archive may hold, each with its variable's name."""
        dispatch = self._dispatch
        environment = dispatch.config.setup_environment
        for name, padded in environment.items():
            if len(value := padded.strip()) < MIN_SECRET_LENGTH:
                continue
            is_masked = any(not dispatch.mask.is_setting(found[0]) for found in dispatch.mask.find(value))
            # Behind the gateway, the proxy's address is good for this dispatch alone.
            is_own_proxy = name.lower() == "https_proxy" and dispatch.networking.is_confined
            if name in self._manifest.repository.setup_env or is_masked or is_own_proxy:
                yield from ((name, form) for form in _encodings(value))


def _encodings(value: str) -> set[bytes]:
    """The value as package managers write it: plain, in a URL, or within base64, where it has three alignments."""
    data = value.encode(errors="surrogateescape")
    forms = spellings(value) | {quote(data, safe=safe).encode() for safe in _LEFT_IN_URLS}
    for skipped in range(3):
        whole = data[skipped : skipped + (len(data) - skipped) // 3 * 3]
        forms.add(base64.b64encode(whole))
    return forms
