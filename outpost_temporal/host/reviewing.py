"""A dispatch's work as a patch: from its clone while the agent works, and from the repository once it is saved."""

import asyncio
import base64
import zlib

from outpost_temporal.domain.calls import Patch, ReadPatch
from outpost_temporal.domain.calls.reviewing import MAX_PATCH_BYTES
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.files import locked
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.host import Host
from outpost_temporal.host.saving import Landing, landed, ready_mark
from outpost_temporal.host.start import Start
from outpost_temporal.store.prune import ancestry
from outpost_temporal.store.store import Store
from outpost_temporal.workspace import patches
from outpost_temporal.workspace.source import Source


async def read_patch(host: Host, name: str, call: ReadPatch) -> Patch:
    # A continuation that has no workspace yet shows the work of the dispatch before it.
    for each in reversed(await ancestry(host.store, name)):
        if start := await host.store.get(Start, f"{each}/start"):
            return await _read(host, each, start, call)
    return Patch()


async def _read(host: Host, name: str, start: Start, call: ReadPatch) -> Patch:
    base, head = await _first_base(host.store, start), None
    if dispatch := await _at_work(host, name):
        patch, gaps = await _from_clone(dispatch, base)
    else:
        head, gaps = await _saved_head(host, name, start)
        if start.source and start.source.exists():
            source = Source(start.source)
        else:
            source = host.catalog.source(host.catalog.repository(call.repository)[1], host.settings.mirrors)
        patch = await patches.between(source, base, head)
    mask = host.catalog.masker()
    was_cut, text = len(patch) == patches.READ_BYTES, patch.decode(errors="replace")
    if (masked := await asyncio.to_thread(mask, text)) != text:
        patch = masked.encode()
        gaps.append("A secret in it is masked.")
    kept, left_out = patches.bounded(patch, MAX_PATCH_BYTES, was_cut=was_cut)
    data = base64.b64encode(zlib.compress(kept)).decode()
    return Patch(data=data, base=base, head=head, gaps=tuple(map(mask, [*gaps, *left_out])))


async def _first_base(store: Store, start: Start) -> str:
    """Where the work on the branch began, which for a continuation is where an earlier dispatch did."""
    while start.carried.inherited and start.continues:
        if (earlier := await store.get(Start, f"{start.continues}/start")) is None:
            break
        start = earlier
    return start.base.commit


async def _at_work(host: Host, name: str) -> LocalDispatch | None:
    """The dispatch, if its clone may hold work that is not saved."""
    sites = [host.find(site) for site in host.names() if site.startswith(name)]
    dispatch = max(filter(None, sites), key=lambda each: each.epoch, default=None)
    if dispatch is None or not ready_mark(dispatch).exists():
        return None
    return None if await landed(dispatch) or await landed(dispatch, "partial-landing") else dispatch


async def _from_clone(dispatch: LocalDispatch, base: str) -> tuple[bytes, list[str]]:
    try:
        async with locked(dispatch.site.root / "diff.lock"):
            return await dispatch.workspace.patch(base)
    except (OutpostError, OSError):
        if await landed(dispatch):
            raise Retry("The dispatch closed while its clone was read.", routine=True) from None
        raise


async def _saved_head(host: Host, name: str, start: Start) -> tuple[str, list[str]]:
    for record in ("landing", "partial-landing"):
        if landing := await host.store.get(Landing, f"{name}/{record}"):
            saved = landing.saved
            gaps = [f"Some work could not be saved, and is only in {saved.kept}."] if saved.kept else []
            return saved.head or start.base.commit, gaps
    is_setting_up = any(site.startswith(name) for site in host.names())
    return start.base.commit, [] if is_setting_up else ["The dispatch's own work was never saved."]
