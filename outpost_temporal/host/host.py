"""A state folder, and the dispatches that live in it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain.calls import Address, Open
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.outcome import RESET
from outpost_temporal.domain.text import digest
from outpost_temporal.files import remove_tree, write_atomically
from outpost_temporal.host.capacity import Capacity
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.fence import Fence
from outpost_temporal.host.identity import host_id
from outpost_temporal.host.inventory import Inventory
from outpost_temporal.host.manifest import MANIFEST, Manifest
from outpost_temporal.host.observers import Observer, Observers
from outpost_temporal.host.presence import Presence
from outpost_temporal.host.settings import Settings
from outpost_temporal.host.start import Starter
from outpost_temporal.sandbox.builtin import as_builtin
from outpost_temporal.sandbox.capabilities import SweepsLeftovers
from outpost_temporal.sandbox.protocol import RemoteSandbox
from outpost_temporal.store.journal import Journal
from outpost_temporal.store.shared_journal import journal_of
from outpost_temporal.store.turns import Begun


class Host:
    """The dispatches in one state folder, for one namespace and task queue. Each has a folder under `work/`."""

    def __init__(
        self, catalog: Catalog, settings: Settings, namespace_id: str, observers: Sequence[Observer] = ()
    ) -> None:
        """`namespace_id` tells servers and namespaces apart, under whatever address they are reached."""
        self.catalog = catalog
        self.settings = settings
        self._namespace_id = namespace_id
        state = settings.state_dir.resolve()
        self.store = settings.open_store()
        self._work = state / "work" / digest(namespace_id, settings.task_queue)[:8]
        self.observers = Observers(state / "observers", self.store, observers, catalog.masker())
        self.inventory = Inventory(self.store, self._work.name)
        self.capacity = Capacity(self._work, settings.capacity)
        self.presence = Presence(state / "workers" / self._work.name)
        self._dispatches: dict[str, LocalDispatch] = {}
        try:
            for folder in (state, self.store.folder, self._work.parent, self._work):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.queue = f"{settings.task_queue}@{host_id(state)}"
        except OSError as error:
            raise OutpostError(
                "configuration",
                f"The state folder {state} cannot be used: {error.strerror}. Set another state_dir.",
            ) from None

    def ending(self, dispatch_id: str) -> str:
        """The name in the store of the `Ending` of the latest dispatch with this id."""
        return f"ended/{digest(self._namespace_id, dispatch_id)}"

    def beginning(self, dispatch_id: str) -> str:
        """The name in a shared store of the `Begun` of this id."""
        return f"begun/{digest(self._namespace_id, dispatch_id)}"

    async def admit(self, address: Address, call: Open) -> LocalDispatch | None:
        """Create a dispatch's folder, or find it. None if the host is full."""
        if call.brief is not None:
            await self._refuse_after_reset(address, call)
        if dispatch := self.find(address.site):
            return dispatch
        if not await self.capacity.reserve(address):
            return None
        try:
            manifest = await self._manifest(address, call)
            await Fence(self.store, address).take()
            if call.plan.is_remote:
                await self.inventory.put(manifest)
            journal = journal_of(self.store, address.name)
            self.observers.follow(
                address.name, call.dispatch_id, await journal.refresh() if address.epoch else 0
            )
            data = manifest.model_dump_json(by_alias=True).encode()
            root = self._work / address.site
            (root / "effects").mkdir(parents=True, exist_ok=True)
            await asyncio.to_thread(write_atomically, root / MANIFEST, data, durable=True, replace=False)
            if self.store.shared and not address.epoch:
                await self.store.put(self.beginning(call.dispatch_id), Begun(dispatch=address.name))
        finally:
            self.capacity.release(address)
        return self.require(address)

    async def _refuse_after_reset(self, address: Address, call: Open) -> None:
        """Raise if a run before the latest reset had this workspace. Its stored outcomes would pass for new ones."""
        store, name, reset = self.store, address.name, call.reset.encode() if call.reset else None
        if await store.read(f"{name}/start") is None:
            if reset:
                await store.write(f"{name}/reset", reset)
        # The workflow of 0.1.0 does not notice a reset, but work that has landed gives one away.
        elif await store.read(f"{name}/reset") != reset or await store.read(f"{name}/landing") is not None:
            raise RESET.error()

    async def _manifest(self, address: Address, call: Open) -> Manifest:
        _, repository = self.catalog.repository(call.plan.entries.repository)
        source, sandbox = (
            self.catalog.source(repository, self.settings.mirrors, call.plan.entries.agent),
            self.catalog.sandbox(call.plan.entries.agent),
        )
        if call.plan.is_remote != isinstance(sandbox, RemoteSandbox):
            raise Retry(
                f"Agent {call.plan.agent} has another kind of sandbox here. Change it back, or cancel."
            )
        await source.verify()
        start = await Starter(self.store, source, repository).settle(address, call)
        return Manifest(
            version=2 if address.guards else 1,
            address=address,
            dispatch_id=call.dispatch_id,
            first_run_id=call.first_run_id,
            plan=call.plan,
            options=call.options,
            repository=repository,
            base=start.base,
            carried=start.carried,
            borrowed=await source.object_folders(),
            sandbox=as_builtin(sandbox),
        )

    def find(self, name: str) -> LocalDispatch | None:
        """The dispatch whose folder has this name, if it is still here."""
        if not (self._work / name / MANIFEST).exists():
            if gone := self._dispatches.pop(name, None):
                gone.networking.release()
        elif name not in self._dispatches:
            self._dispatches[name] = LocalDispatch(self._work / name, self.catalog, self.settings, self.store)
        else:
            with suppress(FileNotFoundError):  # Another process has just closed it.
                self._dispatches[name].refresh()
        return self._dispatches.get(name)

    def journal(self, address: Address) -> Journal:
        """A dispatch has one before it has a folder here, and afterwards."""
        if dispatch := self.find(address.site):
            return dispatch.records.journal
        return journal_of(self.store, address.name, address.epoch)

    def require(self, address: Address) -> LocalDispatch:
        if dispatch := self.find(address.site):
            return dispatch
        raise OutpostError("workspace", f"The workspace is gone from {self._work}. Start the dispatch again.")

    def names(self) -> list[str]:
        """The dispatches that have a folder here, or had one when this process last looked."""
        return sorted(
            {*self._dispatches, *(path.parent.name for path in self._work.glob(f"[!.]*/{MANIFEST}"))}
        )

    async def evict(self, dispatch: LocalDispatch) -> None:
        """Delete a dispatch's folder. It is renamed first, so that a crash cannot leave half a dispatch."""
        trash = self._work / f".trash-{dispatch.site.root.name}"
        dispatch.site.root.rename(trash)
        self._dispatches.pop(dispatch.site.root.name, None)
        await remove_tree(trash)

    async def empty_trash(self) -> None:
        """Delete half-deleted folders."""
        for trash in self._work.glob(".trash-*"):
            await remove_tree(trash)

    async def remove_leftover_sandboxes(self) -> None:
        """Delete the containers of dispatches that no longer have a folder."""
        by_kind = {type(sandbox): sandbox for sandbox in map(self.catalog.sandbox, self.catalog.agents)}
        for sandbox in by_kind.values():
            if isinstance(sandbox, SweepsLeftovers):
                with suppress(Retry):
                    await sandbox.sweep(self._work, lambda name: (self._work / name / MANIFEST).exists())

    async def drain(self) -> None:
        """For a worker's shutdown: let paid work finish, and flush journals and observers."""
        dispatches = list(self._dispatches.values())
        await asyncio.gather(*(dispatch.effects.drain(self.settings.drain_s) for dispatch in dispatches))
        await asyncio.gather(*(dispatch.disconnect() for dispatch in dispatches))
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                await asyncio.gather(
                    *(dispatch.records.journal.flush() for dispatch in dispatches), return_exceptions=True
                )
        await self.observers.drain(self.settings.drain_s)
