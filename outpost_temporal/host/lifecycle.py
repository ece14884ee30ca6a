"""Opening, stopping, saving and closing a dispatch on its host. Each step is safe to repeat after a crash."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import Address, Open, Opened, Saved, TurnEnded
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.plan import Previous
from outpost_temporal.domain.result import Check, Failure
from outpost_temporal.domain.text import cut, line
from outpost_temporal.files import write_atomically
from outpost_temporal.host.answers import with_format
from outpost_temporal.host.checkpoints import restore
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.engine import Engine
from outpost_temporal.host.host import Host
from outpost_temporal.host.manifest import MANIFEST
from outpost_temporal.sandbox.access import MAX_OUTPUT_BYTES
from outpost_temporal.sandbox.capabilities import DiscardsWorkspace
from outpost_temporal.sandbox.output import Completed, complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.store.store import Record, read_unflushed
from outpost_temporal.store.turns import Ending

_log = structlog.get_logger()


class Cloned(Record):
    """A mark that the clone is complete, with the warnings from making it."""

    warnings: list[str]


class Landing(Record):
    """A record that the work is saved, so that a retry does not save it again."""

    saved: Saved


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


async def open_workspace(dispatch: LocalDispatch, call: Open) -> Opened:
    """Store the brief, make the clone and run `setup`."""

    async def work() -> Opened:
        if call.brief is not None:
            brief = dispatch.mask(with_format(call.brief, dispatch.manifest.options.response))
            await dispatch.records.store.write(dispatch.records.ref("brief"), brief.encode())
        _note_start(dispatch)
        if call.position:
            dispatch.position.update(**dict(call.position))
        with retry_during_takeover(call):
            warnings = await _clone(dispatch)
        if call.brief is None:
            _ready(dispatch).touch()  # The restored work is to be saved even if `setup` fails here.
        for number, command in enumerate(dispatch.manifest.repository.setup if call.setup else ()):
            done = await _run(dispatch, f"setup-{number}", command)
            if done.exit_code:
                ending = "ran out of time" if done.stopped == "deadline" else f"exited with {done.exit_code}"
                output = await dispatch.records.store.excerpt(
                    dispatch.records.ref("setup"), done.output, 2000
                )
                raise OutpostError(
                    "workspace",
                    f"The setup command `{line(command)}` {ending}: {output}\nCorrect it in the repository's `setup`.",
                )
        _ready(dispatch).touch()
        return Opened(
            base=dispatch.manifest.base.commit, brief=dispatch.records.ref("brief"), warnings=warnings
        )

    return await dispatch.effects.once("open", work, after_stop=not call.setup)


async def run_check(dispatch: LocalDispatch) -> Check:
    async def work() -> Check:
        done = await _run(dispatch, "check", dispatch.manifest.repository.check or ":")
        output = done.output + ("\nThe check ran out of time." if done.stopped == "deadline" else "")
        return Check(
            exit_code=done.exit_code,
            output=await dispatch.records.store.excerpt(dispatch.records.ref("check"), output, 16_000),
        )

    return await dispatch.effects.once("check", work)


async def stop(dispatch: LocalDispatch, engine: Engine, key: int | None = None) -> TurnEnded:
    """Stop everything that the dispatch runs, and report what the effect `key` had spent."""
    await dispatch.effects.stop()
    if dispatch.processes.installed:
        await engine.interrupt(dispatch)
        await dispatch.processes.stop()
    return await engine.spent(dispatch, key)


async def save(dispatch: LocalDispatch) -> Saved:
    """Put the work on its branch. If that fails, the result says why and the clone is kept."""

    async def work() -> Saved:
        if landing := await dispatch.records.store.get(Landing, dispatch.records.ref("landing")):
            return landing.saved
        bundle, saved = dispatch.site.root / "work.bundle", Saved()
        try:
            if await _bundle(dispatch, bundle):
                await dispatch.records.fence.check()
                saved = await dispatch.source.land(
                    bundle, dispatch.manifest.base, f"outpost-rescue/{dispatch.name}"
                )
        except OutpostError as error:
            cause = cut(dispatch.mask(error.message), 3000)
            message = f"{cause}\nThe files are kept on the worker, in {dispatch.site.workspace}."
            return Saved(failure=Failure(code=error.code, message=message))
        saved = Saved.model_validate(dispatch.mask.data(saved.model_dump(mode="json")))
        await dispatch.records.store.put(dispatch.records.ref("landing"), Landing(saved=saved))
        return saved

    return await dispatch.effects.once("save", work, must_finish=True, after_stop=True)


async def _bundle(dispatch: LocalDispatch, file: Path) -> bool:
    """Write the work to `file` as a git bundle. False if there is none.

    A host that takes over uses the lost host's bundle, since those commits may already be on the branch.
    """
    store, name = dispatch.records.store, dispatch.records.ref("work")
    if not file.exists():
        if dispatch.epoch and (earlier := await store.read(name)):
            await asyncio.to_thread(write_atomically, file, earlier)
        elif not (_ready(dispatch).exists() and await dispatch.workspace.bundle(file)):
            return False
    if store.shared:
        await store.write(name, await asyncio.to_thread(file.read_bytes))
    return True


async def close(host: Host, dispatch: LocalDispatch) -> None:
    """Remove the sandbox and the dispatch's folder. If the work could not be saved, the folder stays."""
    await _stop_everything(dispatch)
    landing = await dispatch.records.store.get(Landing, dispatch.records.ref("landing"))
    sandbox = dispatch.processes.sandbox
    if landing and dispatch.processes.installed and isinstance(sandbox, DiscardsWorkspace):
        await sandbox.discard_workspace(dispatch.site)
    await dispatch.processes.uninstall()
    await dispatch.records.journal.append("close", [events.Closed()])
    await dispatch.records.journal.finish()
    ending = _ending(dispatch, landing.saved if landing else Saved())
    await dispatch.records.store.put(host.ending(dispatch.manifest.dispatch_id), ending)
    if landing:
        for epoch in range(dispatch.epoch + 1):  # A lost host may have shared this repository.
            await dispatch.source.unpin(Address(name=dispatch.name, epoch=epoch).site)
        await host.evict(dispatch)
    else:
        _log.error("work could not be saved, and is kept", folder=str(dispatch.site.workspace))
        (dispatch.site.root / MANIFEST).rename(dispatch.site.root / "unsaved.json")


async def abandon(host: Host, dispatch: LocalDispatch) -> None:
    """Remove the local copy of a dispatch that another host has taken over, without saving it."""
    await _stop_everything(dispatch)
    await dispatch.processes.uninstall()
    host.observers.forget(dispatch.name)
    await dispatch.source.unpin(dispatch.site.name)
    await host.evict(dispatch)


async def _stop_everything(dispatch: LocalDispatch) -> None:
    await dispatch.effects.stop()
    await dispatch.disconnect()
    if dispatch.processes.installed:
        await dispatch.processes.stop()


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


def _ending(dispatch: LocalDispatch, saved: Saved) -> Ending:
    plan, base, position = dispatch.manifest.plan, dispatch.manifest.base, dispatch.position.read()
    previous = Previous(
        entries=plan.entries,
        engine=plan.engine.kind,
        branch=saved.branch or base.branch,
        head=saved.head or base.commit,
        landed=base.exists or saved.branch is not None,
        conversation=position.conversation,
        transcript=position.transcript,
        prompts=position.prompts,
    )
    return Ending(previous=previous)


def _ready(dispatch: LocalDispatch) -> Path:
    """The file whose presence means that the agent may have worked. Until then there is nothing to save."""
    return dispatch.site.root / "ready"


async def _clone(dispatch: LocalDispatch) -> list[str]:
    mark = dispatch.site.root / "cloned.json"
    if (cloned := read_unflushed(Cloned, mark)) is None:
        if dispatch.processes.installed:
            await dispatch.processes.stop()  # An earlier attempt's checkout may still be running.
        await dispatch.processes.install()
        cloned = Cloned(warnings=await dispatch.workspace.clone())
        if dispatch.epoch:
            await restore(dispatch)
        write_atomically(mark, cloned.model_dump_json().encode())
    return cloned.warnings


async def _run(dispatch: LocalDispatch, key: str, command: str) -> Completed:
    """Run one of the repository's own commands. It starts again only if its process was lost."""
    launch = Launch(command, dispatch.config.environment, deadline_s=dispatch.manifest.repository.timeout_s)
    for attempt in itertools.count():
        done = await complete(dispatch.processes[f"{key}-{attempt}"], launch, dispatch.mask, MAX_OUTPUT_BYTES)
        if done.stopped not in ("lost", "orphan") or attempt == 2:
            break
    return done
