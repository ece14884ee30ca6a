"""Reading back what a dispatch was asked to do."""

from outpost_temporal.domain.calls import Brief
from outpost_temporal.domain.text import cut
from outpost_temporal.store.prune import ancestry
from outpost_temporal.store.store import Store

_MAX_TEXT = 64_000


async def read_brief(store: Store, dispatch: str) -> Brief:
    """The brief as it is stored, which is masked."""
    stored = await store.read(name := f"{dispatch}/brief")
    return Brief(
        text=None if stored is None else cut(stored.decode(errors="replace"), _MAX_TEXT, name),
        earlier=[each for each in await ancestry(store, dispatch) if each != dispatch],
    )
