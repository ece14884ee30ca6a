"""`prune`."""

from datetime import UTC, datetime, timedelta

from rich.filesize import decimal

from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import config_of
from outpost_temporal.cli.terminal import show, show_json
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.store.prune import find_expired
from outpost_temporal.store.store import Store


async def prune(place: PlaceFlags, *, days: int, dry_run: bool, json: bool) -> None:
    settings = config_of(place).settings
    state, cutoff = settings.state_dir, datetime.now(UTC) - timedelta(days=days)
    store = settings.open_store()
    try:
        in_use = {folder.name for folder in state.glob("work/*/*")}  # On any task queue.
        expired = await find_expired(store, cutoff, in_use)
        if not dry_run:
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
    if json:
        show_json({"dispatches": list(expired.dispatches), "bytes": size, "dry_run": dry_run})
        return
    for name in expired.dispatches:
        show(name)
    count = f"{len(expired.dispatches)} dispatch{'' if len(expired.dispatches) == 1 else 'es'}"
    show(
        f"{'Would remove' if dry_run else 'Removed'} {count} ({decimal(size)}) from {settings.store or store.folder}."
    )
