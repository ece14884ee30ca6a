"""Saving and removing the remote sandboxes of dispatches that have ended while their host is gone."""

import time
from collections.abc import Awaitable, Callable

import structlog

from outpost_temporal.domain.calls import Open
from outpost_temporal.host import lifecycle
from outpost_temporal.host.agent_config import configured_sandbox
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.host import Host
from outpost_temporal.host.inventory import Entry
from outpost_temporal.host.manifest import Manifest
from outpost_temporal.sandbox.protocol import Site

_log = structlog.get_logger()


class Orphans:
    """Takes such a dispatch over, as its workflow would have had it done. The usual sweep then finishes it."""

    def __init__(self, host: Host, has_ended: Callable[[Manifest], Awaitable[bool]]) -> None:
        self._host = host
        self._has_ended = has_ended
        self._ended_at: dict[str, tuple[int, float]] = {}
        """Of each dispatch, the epoch at which it was last seen, and since when."""

    async def names(self) -> list[str]:
        """The dispatches that have a remote sandbox, and no folder on this host."""
        here = self._host.names()
        names = [
            name for name in await self._host.inventory.names() if not any(it.startswith(name) for it in here)
        ]
        self._ended_at = {name: self._ended_at[name] for name in names if name in self._ended_at}
        return names

    async def look_at(self, name: str) -> LocalDispatch | None:
        """Returns the dispatch, if this host has taken it over and is to save its work."""
        host = self._host
        if (entry := await host.inventory.get(name)) is None or not await self._has_ended(entry.manifest):
            return None
        # Its own host goes first, if that is alive. So does each that has taken it over since.
        epoch = entry.manifest.address.epoch
        if name not in self._ended_at or self._ended_at[name][0] != epoch:
            self._ended_at[name] = epoch, time.monotonic()
        if time.monotonic() - self._ended_at[name][1] < host.settings.host_timeout_s + host.settings.sweep_s:
            return None
        del self._ended_at[name]
        _log.info("its host is gone", dispatch=entry.manifest.dispatch_id)
        if entry.stage == "working":
            return await take_over(host, entry.manifest)
        await self._remove(entry)
        return None

    async def _remove(self, entry: Entry) -> None:
        manifest, name = entry.manifest, entry.manifest.address.name
        sandbox = manifest.sandbox or configured_sandbox(self._host.catalog, manifest.plan)
        await sandbox.close(Site(name, self._host.settings.state_dir / name))
        await self._host.inventory.remove(name)


async def take_over(host: Host, manifest: Manifest) -> LocalDispatch | None:
    """Give an ended dispatch a folder here, under its next epoch. None if the host is full."""
    address = manifest.address.model_copy(update={"epoch": manifest.address.epoch + 1})
    call = Open(
        dispatch_id=manifest.dispatch_id,
        first_run_id=manifest.first_run_id,
        plan=manifest.plan,
        options=manifest.options,
        brief=None,
        setup=False,
    )
    return await lifecycle.admit(host, address, call)
