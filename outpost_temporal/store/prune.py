"""Which of the store's records are old, and needed by no dispatch that stays."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from graphlib import TopologicalSorter

from outpost_temporal.domain.plan import Previous
from outpost_temporal.store.backends import Entry
from outpost_temporal.store.store import Record, Store
from outpost_temporal.store.turns import Begun, Ending

_DISPATCH = re.compile("[a-z0-9-]+-[0-9a-f]{16}")
_ENDED = "ended"
_BEGUN = "begun"
_HELD = "held"


class Lineage(Record):
    """The folders that a continuation starts from. Each may have a lineage of its own."""

    earlier: list[str]


class Held(Record):
    """Keeps the `Ending` of the same name, and all that it needs, for the workflow `by`."""

    by: str


def hold_of(ending: str) -> str:
    return f"{_HELD}/{ending.partition('/')[2]}"


async def hold_conversation(store: Store, ending: str, by: str | None) -> None:
    """Keep what an `Ending` leaves to a continuation, however old it gets. With None, let it expire again."""
    if by:
        await store.put(hold_of(ending), Held(by=by))
    else:
        await store.delete([hold_of(ending)])


@dataclass(frozen=True)
class Expired:
    dispatches: Mapping[str, list[Entry]]
    endings: list[Entry]
    """With the `Begun` records, which also point to dispatches."""

    @property
    def entries(self) -> list[Entry]:
        """Endings come first, so that a removal which is cut short leaves none that points to nothing."""
        return [*self.endings, *(entry for entries in self.dispatches.values() for entry in entries)]


def folders_of(previous: Previous) -> list[str]:
    """The dispatches whose records a continuation reads. The last is the one that it continues."""
    names = [previous.transcript, *previous.prompts, previous.dispatch]
    return [name.partition("/")[0] for name in names if name and _DISPATCH.match(name)]


async def note_discarded(store: Store, dispatch: str) -> None:
    """Let the records of a dispatch whose work never landed expire, now that its clone is gone."""
    if store.shared:
        await store.write(f"{dispatch}/discarded", b"")


async def note_lineage(store: Store, dispatch: str, previous: Previous | None) -> None:
    if previous:
        await store.put(f"{dispatch}/lineage", Lineage(earlier=sorted(set(folders_of(previous)))))


async def find_expired(store: Store, cutoff: datetime, in_use: Collection[str]) -> Expired:
    """All that was last written before `cutoff`, less the folders `in_use` and what any kept one needs."""
    folders: dict[str, list[Entry]] = defaultdict(list)
    for entry in await store.list(""):
        folders[entry.name.partition("/")[0]].append(entry)
    dispatches = {name: entries for name, entries in folders.items() if _DISPATCH.fullmatch(name)}
    endings = {
        entry: set(folders_of(ending.previous))
        for entry in folders[_ENDED]
        if (ending := await store.get(Ending, entry.name))
    }
    recent = {name for name, entries in dispatches.items() if max(e.modified for e in entries) >= cutoff}
    held = {entry.name for entry in folders[_HELD]}
    wanted = {entry for entry in endings if entry.modified >= cutoff or hold_of(entry.name) in held}
    recent.update(*(endings[entry] for entry in wanted))
    names = {entry.name for entries in dispatches.values() for entry in entries}
    # In a shared store, one that a host has taken and not yet landed may be live on any host.
    recent.update(
        name
        for name in dispatches
        if f"{name}/tenure" in names and names.isdisjoint([f"{name}/landing", f"{name}/discarded"])
    )
    kept = set(await _lineages(store, {*in_use, *recent}))
    beginnings = [
        entry
        for entry in folders[_BEGUN]
        if entry.modified < cutoff
        and (begun := await store.get(Begun, entry.name))
        and begun.dispatch not in kept
    ]
    return Expired(
        dispatches={name: dispatches[name] for name in sorted(dispatches.keys() - kept)},
        endings=[
            entry for entry, needs in endings.items() if entry not in wanted and not (needs and needs <= kept)
        ]
        + beginnings,
    )


async def ancestry(store: Store, dispatch: str) -> list[str]:
    """All that a dispatch continues, oldest first, and then itself. `prune` keeps them for as long as it keeps that."""
    return list(TopologicalSorter(await _lineages(store, {dispatch})).static_order())


async def _lineages(store: Store, dispatches: set[str]) -> dict[str, list[str]]:
    """These dispatches and all their ancestors, each with those that it starts from."""
    found: dict[str, list[str]] = {}
    unread = set(dispatches)
    while unread:
        lineage = await store.get(Lineage, f"{(name := unread.pop())}/lineage")
        found[name] = lineage.earlier if lineage else []
        unread |= set(found[name]) - found.keys()
    return found
