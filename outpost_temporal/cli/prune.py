"""`prune`."""

from datetime import UTC, datetime, timedelta

from rich.filesize import decimal

from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import config_of
from outpost_temporal.cli.terminal import show, show_json
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.host.kept import kept_clones
from outpost_temporal.store.prune import find_expired, note_discarded
from outpost_temporal.store.setups import Setups
from outpost_temporal.store.store import Store


async def prune(place: PlaceFlags, *, days: int, dry_run: bool, json: bool, unsaved: bool = False) -> None:
    settings = config_of(place).settings
    state, cutoff = settings.state_dir, datetime.now(UTC) - timedelta(days=days)
    store = settings.open_store()
    try:
        clones = kept_clones(state)
        discarded = [clone for clone in clones if unsaved and clone.since < cutoff]
        if not dry_run:
            for clone in discarded:
                await note_discarded(store, clone.manifest.address.name)
                await clone.discard()
        in_use = {folder.name for folder in state.glob("work/*/*")}  # On any task queue.
        in_use -= {clone.root.name for clone in discarded}
        expired = await find_expired(store, cutoff, in_use)
        setups = Setups(state)
        unused = [kept for kept in setups.find() if kept.used < cutoff.timestamp()]
        if not dry_run:
            for kept in unused:
                kept.remove()
            setups.remove_leftovers()
            await store.delete(entry.name for entry in expired.entries)
            if store.shared:
                copies = Store(store.folder)
                await copies.delete(
                    entry.name for entry in (await find_expired(copies, cutoff, in_use)).entries
                )
    except Retry as error:
        raise OutpostError("configuration", f"{error} Check its address and credentials.") from None
    except OSError as error:
        raise OutpostError(
            "configuration",
            f"{error.filename} cannot be pruned: {error.strerror}. "
            "Check the state folder, and run this as the worker's user.",
        ) from None
    size = sum(entry.size for entry in expired.entries)
    setups_size = sum(kept.size for kept in unused)
    if json:
        listed = [
            {"id": clone.manifest.dispatch_id, "folder": str(clone.workspace), "removed": clone in discarded}
            for clone in clones
        ]
        show_json(
            {
                "dispatches": list(expired.dispatches),
                "bytes": size,
                "unsaved": listed,
                "setups": {"count": len(unused), "bytes": setups_size},
                "dry_run": dry_run,
            }
        )
        return
    for name in expired.dispatches:
        show(name)
    verb = "Would remove" if dry_run else "Removed"
    count = f"{len(expired.dispatches)} dispatch{'' if len(expired.dispatches) == 1 else 'es'}"
    show(f"{verb} {count} ({decimal(size)}) from {settings.store or store.folder}.")
    if unused:
        show(f"{verb} {len(unused)} kept setup{'' if len(unused) == 1 else 's'} ({decimal(setups_size)}).")
    for clone in clones:
        what = (
            f"the unsaved work of {clone.manifest.dispatch_id} ({clone.since:%Y-%m-%d}), in {clone.workspace}"
        )
        show(f"{verb if clone in discarded else 'Kept'} {what}")
    if clones and not unsaved:
        show("That work is on no branch. Take what you need, then remove it with --unsaved.")
