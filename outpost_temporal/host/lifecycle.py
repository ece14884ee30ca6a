"""Opening, stopping and closing a dispatch on its host. Each step is safe to repeat after a crash."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import Address, Open, Opened, Saved, TurnEnded
from outpost_temporal.domain.errors import OutpostError, Retry, SandboxLost
from outpost_temporal.files import write_atomically
from outpost_temporal.host.answers import with_format
from outpost_temporal.host.checkpoints import restore, undo_second_setup
from outpost_temporal.host.continuation import ending_of
from outpost_temporal.host.dispatch import SANDBOX_EPOCH, LocalDispatch
from outpost_temporal.host.engine import Engine
from outpost_temporal.host.environment import prepare_environment
from outpost_temporal.host.host import Host
from outpost_temporal.host.keeping import keep_files
from outpost_temporal.host.kept import UNSAVED
from outpost_temporal.host.manifest import MANIFEST
from outpost_temporal.host.saving import landed, ready_mark
from outpost_temporal.host.setup_reuse import reuse_or_run_setup
from outpost_temporal.sandbox.capabilities import DiscardsWorkspace
from outpost_temporal.store.store import Record, read_unflushed

_log = structlog.get_logger()


class Cloned(Record):
    """A mark that the clone is complete, with the warnings from making it."""

    warnings: list[str]


@contextmanager
def retry_during_takeover(call: Open) -> Iterator[None]:
    """When a new host takes a dispatch over, retry errors that would otherwise fail it.

    The only copy of the work is then in the store, and a failure would leave it there.
    """
    try:
        yield
    except OutpostError as error:
        if call.brief is None:
            raise Retry(error.message) from None
        raise


async def admit(host: Host, address: Address, call: Open) -> LocalDispatch | None:
    """Like `Host.admit`. If the dispatch's remote sandbox was lost here, its folder of that time is removed first."""
    if call.plan.is_remote and host.find(address.site) is None and await host.capacity.reserve(address):
        for epoch in range(address.epoch):
            if earlier := host.find(Address(name=address.name, epoch=epoch).site):
                await abandon(host, earlier)
    return await host.admit(address, call)


async def open_workspace(dispatch: LocalDispatch, call: Open) -> Opened:
    """Store the brief, make the clone and run `setup`. In a sandbox that is taken over alive, those may be done."""

    async def work() -> Opened:
        if call.brief is not None:
            manifest = dispatch.manifest
            brief = with_format(manifest.carried.briefing(call.brief), manifest.options.response)
            await dispatch.records.keep_prompt(dispatch.records.ref("brief"), brief)
        with retry_during_takeover(call):
            await _open_remote_sandbox(dispatch)
        _note_start(dispatch)
        if call.position:
            dispatch.position.update(**dict(call.position))
        with retry_during_takeover(call):
            warnings = await _clone(dispatch)
        if call.brief is None:
            ready_mark(dispatch).touch()  # The restored work is to be saved even if `setup` fails here.
        if call.setup:
            warnings = [*warnings, *await _set_up(dispatch)]
            await undo_second_setup(dispatch)
        ready_mark(dispatch).touch()
        if dispatch.processes.remote:
            await dispatch.processes.sync()
            await dispatch.inventory.put(dispatch.manifest, "working")
        return Opened(
            base=dispatch.manifest.base.commit,
            brief=dispatch.records.ref("brief"),
            warnings=warnings,
            folder=str(dispatch.site.workspace),
            host_timeout_s=dispatch.settings.host_timeout_s,
            sandbox_epoch=dispatch.sandbox_epoch if dispatch.processes.remote else 0,
        )

    return await dispatch.effects.once("open", work, after_stop=not call.setup)


async def _open_remote_sandbox(dispatch: LocalDispatch) -> None:
    """It comes before all else, since one that is alive holds the notes of how far the dispatch has come."""
    if dispatch.processes.remote:
        await dispatch.records.fence.check()
        await dispatch.processes.install(dispatch.epoch)
        if not (note := dispatch.site.root / SANDBOX_EPOCH).exists():
            await (
                dispatch.networking.end_tokens()
            )  # An earlier sandbox may live on, where nobody can reach it.
            write_atomically(note, str(dispatch.epoch).encode())


async def _set_up(dispatch: LocalDispatch) -> list[str]:
    """Run `setup`, and put the agent's own egress list in force. Returns warnings."""
    warnings = await prepare_environment(dispatch)
    if dispatch.manifest.repository.setup and not dispatch.networking.setup_is_over:
        await dispatch.networking.open_door(for_setup=True)
        warnings += await reuse_or_run_setup(dispatch)
    await dispatch.networking.open_door(for_setup=False)
    return warnings


async def stop(dispatch: LocalDispatch, engine: Engine, key: int | None = None) -> TurnEnded:
    """Stop everything that the dispatch runs, and report what the effect `key` had spent."""
    await halt(dispatch, engine)
    return await engine.spent(dispatch, key)


async def halt(dispatch: LocalDispatch, engine: Engine) -> None:
    """Stop everything that the dispatch runs. This needs neither the store nor the server."""
    await dispatch.effects.stop()
    if dispatch.processes.installed:
        await dispatch.processes.sync()
        await engine.interrupt(dispatch)
        await dispatch.networking.end_tokens()
        await dispatch.processes.stop()


async def finish_takeover(dispatch: LocalDispatch) -> None:
    """Restore the work if the dispatch ended while this host was taking it over. Its last host will delete its own."""

    async def work() -> None:
        records = dispatch.records
        if not dispatch.epoch or ready_mark(dispatch).exists():
            return
        if dispatch.processes.remote:
            entry = await dispatch.inventory.get(dispatch.name)
            has_work = entry is not None and entry.stage == "working"
        else:
            has_work = await records.store.read(records.ref("checkpoints")) is not None
        if has_work:
            await _open_remote_sandbox(dispatch)
            await _clone(dispatch)
            ready_mark(dispatch).touch()

    await dispatch.effects.once("finish-takeover", work, after_stop=True)


async def close(host: Host, dispatch: LocalDispatch) -> None:
    """Remove the sandbox and the dispatch's folder. If the work could not be saved, the folder stays."""
    await _stop_everything(dispatch)
    landing = await landed(dispatch)
    sandbox = dispatch.processes.sandbox
    if landing and dispatch.processes.installed and isinstance(sandbox, DiscardsWorkspace):
        await sandbox.discard_workspace(dispatch.site)
    if dispatch.processes.remote:
        await _close_remote_sandbox(dispatch, is_saved=landing is not None)
    else:
        await dispatch.processes.uninstall()
    await dispatch.records.journal.append("close", [events.Closed()])
    await dispatch.records.journal.finish()
    saved = landing or await landed(dispatch, "partial-landing") or Saved(kept=str(dispatch.site.workspace))
    ending = ending_of(dispatch, saved)
    await dispatch.records.store.put(host.ending(dispatch.manifest.dispatch_id), ending)
    if landing:
        for epoch in range(dispatch.epoch + 1):  # A lost host may have shared this repository.
            await dispatch.source.unpin(Address(name=dispatch.name, epoch=epoch).site)
        await host.evict(dispatch)
    else:
        _log.error("work could not be saved, and is kept", folder=str(dispatch.site.workspace))
        (dispatch.site.root / MANIFEST).rename(dispatch.site.root / UNSAVED)


async def _close_remote_sandbox(dispatch: LocalDispatch, *, is_saved: bool) -> None:
    """One that cannot be removed now stays in the inventory, for a later sweep."""
    if not is_saved:
        with suppress(SandboxLost):
            await keep_files(dispatch)
    await dispatch.inventory.put(dispatch.manifest, "closing")
    if await dispatch.processes.uninstall():
        await dispatch.inventory.remove(dispatch.name)


async def abandon(host: Host, dispatch: LocalDispatch) -> None:
    """Remove the local copy of a dispatch that a later epoch has taken over, without saving it."""
    if dispatch.processes.remote:
        await dispatch.effects.stop()
        await dispatch.disconnect()
        # The sandbox is the later epoch's, unless that has ended, and this host made one too late.
        if await dispatch.inventory.get(dispatch.name) is None:
            await dispatch.processes.uninstall()
    else:
        await _stop_everything(dispatch)
        await dispatch.processes.uninstall()
    host.observers.forget(dispatch.name)
    await dispatch.source.unpin(dispatch.site.root.name)
    await host.evict(dispatch)


async def _stop_everything(dispatch: LocalDispatch) -> None:
    await dispatch.effects.stop()
    await dispatch.networking.end_tokens()
    await dispatch.disconnect()
    if dispatch.processes.installed:
        with suppress(SandboxLost):
            await dispatch.processes.stop()
    await dispatch.networking.close()


def _note_start(dispatch: LocalDispatch) -> None:
    previous, prompts = dispatch.manifest.plan.previous, [dispatch.records.ref("brief")]
    if previous is None:
        dispatch.position.update(prompts=prompts)
    else:
        conversation = None if dispatch.manifest.options.forks else previous.conversation
        dispatch.position.update(
            conversation=conversation,
            transcript=previous.transcript,
            prompts=[*previous.prompts[-9:], *prompts],
        )


async def _clone(dispatch: LocalDispatch) -> list[str]:
    mark = dispatch.site.root / "cloned.json"
    if (cloned := read_unflushed(Cloned, mark)) is None:
        if dispatch.processes.installed:
            await dispatch.processes.stop()  # An earlier attempt's checkout may still be running.
        await dispatch.networking.install()
        await dispatch.processes.install()
        cloned = Cloned(warnings=await dispatch.workspace.clone())
        if dispatch.epoch:
            await restore(dispatch)
        if warning := dispatch.manifest.carried.warning:
            cloned = Cloned(warnings=[warning, *cloned.warnings])
        write_atomically(mark, cloned.model_dump_json().encode())
    return cloned.warnings
