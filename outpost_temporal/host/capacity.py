"""How many dispatches a host has room for. It is counted in files, since several workers may share the host."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from outpost_temporal.domain.calls import Address
from outpost_temporal.files import locked
from outpost_temporal.host.manifest import MANIFEST

_RESERVED_S = 60
_WANTED_S = 5
_POLL_S = 0.25


class Capacity:
    def __init__(self, work: Path, limit: int | None) -> None:
        """`work` holds the dispatches' folders."""
        self._work = work
        self._limit = limit

    async def reserve(self, address: Address) -> bool:
        """Hold a place for a dispatch until it opens its workspace. False if there is none."""
        if self._limit is None:
            return True
        async with locked(self._work / ".capacity"):
            taken = self._taken()
            # A dispatch that comes back must not be kept out by its own old folder, which is removed later.
            if any(site.startswith(address.name) for site in taken) or len(taken) < self._limit:
                (self._work / f".reserved-{address.site}").touch()
                (self._work / f".wanted-{address.site}").unlink(missing_ok=True)
                return True
        if address.epoch:
            (self._work / f".wanted-{address.site}").touch()
        return False

    def release(self, address: Address) -> None:
        (self._work / f".reserved-{address.site}").unlink(missing_ok=True)

    async def room_for_backlog(self) -> None:
        """Return when a new dispatch could start. Those that have lost their host, and hold work, go first."""
        while self._limit and len(self._taken() | self._marked(".wanted-", _WANTED_S)) >= self._limit:
            await asyncio.sleep(_POLL_S)

    def _taken(self) -> set[str]:
        folders = {path.parent.name for path in self._work.glob(f"[!.]*/{MANIFEST}")}
        return folders | self._marked(".reserved-", _RESERVED_S)

    def _marked(self, prefix: str, for_s: float) -> set[str]:
        """The sites that have such a mark. Older marks are deleted."""
        sites = set()
        for mark in self._work.glob(f"{prefix}*"):
            with suppress(FileNotFoundError):
                if time.time() - mark.stat().st_mtime < for_s:
                    sites.add(mark.name.removeprefix(prefix))
                else:
                    mark.unlink()
        return sites
