"""A state folder, and the dispatches that live in it."""

import asyncio
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from outpost_temporal.domain.calls import Address, Open
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.text import digest
from outpost_temporal.files import remove_tree, write_atomically
from outpost_temporal.host.catalog import Catalog
from outpost_temporal.host.hosted import MANIFEST, Hosted, Manifest
from outpost_temporal.host.observers import Observer, Observers
from outpost_temporal.host.settings import Settings
from outpost_temporal.sandbox.docker import DockerSandbox
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.store.store import Store


class Host:
    def __init__(
        self, catalog: Catalog, settings: Settings, namespace_id: str, observers: Sequence[Observer] = ()
    ) -> None:
        """`namespace_id` tells servers and namespaces apart, under whatever address they are reached."""
        self.catalog = catalog
        self.settings = settings
        self._namespace_id = namespace_id
        state = settings.state_dir.resolve()
        self.store = Store(state / "store")
        self._work = state / "work" / digest(namespace_id, settings.task_queue)[:8]
        self.observers = Observers(state / "observers", self.store, observers, catalog.masker())
        self._hosted: dict[str, Hosted] = {}
        try:
            for folder in (state, self.store.folder, self._work.parent, self._work):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.queue = f"{settings.task_queue}@{_host_id(state)}"
        except OSError as error:
            raise OutpostError(
                "configuration",
                f"The state folder {state} cannot be used: {error.strerror}. Set another state_dir.",
            ) from None

    def ending(self, dispatch_id: str) -> str:
        """The name in the store of what the latest ended dispatch of this id has left."""
        return f"ended/{digest(self._namespace_id, dispatch_id)}"

    async def admit(self, address: Address, call: Open) -> Hosted:
        """Give a dispatch its folder, unless it has one."""
        self.observers.follow(address.name, call.dispatch_id)
        if dispatch := self.find(address.name):
            return dispatch
        _, repository = self.catalog.repository(call.plan.repository)
        source, sandbox = (
            self.catalog.source(repository, self.settings.mirrors),
            self.catalog.sandbox(call.plan.agent),
        )
        await source.verify()
        manifest = Manifest(
            dispatch_id=call.dispatch_id,
            first_run_id=call.first_run_id,
            plan=call.plan,
            options=call.request.options,
            repository=repository,
            base=await source.base(call.plan.branch),
            borrowed=await source.object_folders(),
            sandbox=sandbox if type(sandbox) in (HostSandbox, DockerSandbox) else None,
        )
        root = self._work / address.name
        (root / "effects").mkdir(parents=True, exist_ok=True)
        data = manifest.model_dump_json(by_alias=True).encode()
        await asyncio.to_thread(write_atomically, root / MANIFEST, data, durable=True, replace=False)
        return self.require(address)

    def find(self, name: str) -> Hosted | None:
        if not (self._work / name / MANIFEST).exists():
            self._hosted.pop(name, None)
        elif name not in self._hosted:
            self._hosted[name] = Hosted(self._work / name, self.catalog, self.settings, self.store)
        return self._hosted.get(name)

    def require(self, address: Address) -> Hosted:
        if dispatch := self.find(address.name):
            return dispatch
        raise OutpostError("workspace", f"The workspace is gone from {self._work}. Start the dispatch again.")

    def names(self) -> list[str]:
        """The dispatches that have a folder here, or had one when this process last looked."""
        return sorted({*self._hosted, *(path.parent.name for path in self._work.glob(f"[!.]*/{MANIFEST}"))})

    async def evict(self, dispatch: Hosted) -> None:
        """Remove a dispatch's folder. It is moved first, so that a crash leaves no half of one."""
        trash = self._work / f".trash-{dispatch.name}"
        dispatch.site.root.rename(trash)
        self._hosted.pop(dispatch.name, None)
        await remove_tree(trash)

    async def empty_trash(self) -> None:
        """Remove what an eviction left, and containers whose dispatch has no folder any more."""
        sandboxes = map(self.catalog.sandbox, self.catalog.agents)
        if docker := next((sandbox for sandbox in sandboxes if isinstance(sandbox, DockerSandbox)), None):
            with suppress(Retry):
                await docker.sweep(self._work, lambda name: (self._work / name / MANIFEST).exists())
        for trash in self._work.glob(".trash-*"):
            await remove_tree(trash)

    async def drain(self) -> None:
        dispatches = list(self._hosted.values())
        await asyncio.gather(*(dispatch.effects.drain(self.settings.drain_s) for dispatch in dispatches))
        await asyncio.gather(*(dispatch.disconnect() for dispatch in dispatches))
        await self.observers.drain(self.settings.drain_s)


def _host_id(state: Path) -> str:
    """A name that lasts as long as the state folder."""
    path = state / "host-id"
    name = f"{os.uname().nodename.partition('.')[0][:24]}-{uuid.uuid4().hex[:8]}"
    write_atomically(path, name.encode(), durable=True, replace=False)
    return path.read_text().strip()
