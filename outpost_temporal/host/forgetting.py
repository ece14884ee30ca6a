"""Removing what the ended dispatches of one id have left on a host."""

from outpost_temporal.domain.calls import Forget, Traces
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import RESCUE
from outpost_temporal.domain.text import slug
from outpost_temporal.host.host import Host
from outpost_temporal.host.kept import kept_clones
from outpost_temporal.host.start import Start
from outpost_temporal.store.prune import Lineage, ancestry, folders_of, hold_of
from outpost_temporal.store.store import Store
from outpost_temporal.store.turns import Ending


async def forget(host: Host, call: Forget) -> Traces:
    store, id = host.store, call.dispatch_id
    ending = await store.get(Ending, host.ending(id))
    previous = ending.previous if ending else None
    names = {address.name for address in call.known}
    for latest in folders_of(previous)[-1:] if previous else ():
        names |= await _of_one_id(store, id, latest)
    if any(site.startswith(tuple(names)) for site in host.names()):
        raise OutpostError("conflict", f"Dispatch {id} still has a workspace. Try again once it has closed.")
    clones = [each for each in kept_clones(host.settings.state_dir) if each.manifest.address.name in names]
    traces = Traces(
        found=ending is not None,
        branch=previous.branch if previous else None,
        head=previous.head if previous and previous.has_work else None,
        own_branches=await _own_branches(store, names),
        kept_clones=tuple(str(clone.workspace) for clone in clones),
        continued_by=await _continuations(store, names),
    )
    if call.dry_run or traces.continued_by:
        return traces
    for clone in clones:
        await clone.discard()
    # These go first, so that a removal which is cut short leaves nothing that points to missing records.
    await store.delete([host.ending(id), host.beginning(id), hold_of(host.ending(id))])
    for name in names:
        host.observers.forget(name)
        for place in [store, Store(store.folder)] if store.shared else [store]:
            await place.delete(entry.name for entry in await place.list(name))
    return traces


async def _of_one_id(store: Store, id: str, latest: str) -> set[str]:
    """`latest`, and the dispatches before it that `reply` has continued under the same id."""
    names = {latest} if latest.startswith(slug(id, 24)) else set()
    for name in await ancestry(store, latest):
        if (start := await store.get(Start, f"{name}/start")) and start.dispatch_id == id:
            names.add(name)
    return names


async def _own_branches(store: Store, names: set[str]) -> tuple[str, ...]:
    starts = [start for name in names if (start := await store.get(Start, f"{name}/start"))]
    made = {start.base.branch for start in starts if not (start.base.exists or start.carried.tip)}
    return tuple(sorted(made | {f"{RESCUE}/{name}" for name in names}))


async def _continuations(store: Store, names: set[str]) -> tuple[str, ...]:
    """The ids of the other dispatches that start from one of these, or their names in the store."""
    found = set()
    for entry in await store.list(""):
        name, _, record = entry.name.partition("/")
        lineage = await store.get(Lineage, entry.name) if record == "lineage" and name not in names else None
        if lineage and names.intersection(lineage.earlier):
            start = await store.get(Start, f"{name}/start")
            found.add((start and start.dispatch_id) or name)
    return tuple(sorted(found))
