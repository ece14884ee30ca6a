"""A workspace's commits and uncommitted files in the store, so that another host or sandbox can take over."""

import asyncio

import structlog

from outpost_temporal.domain import events
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.text import line
from outpost_temporal.files import locked, write_atomically
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.large_files import restore_large_files, store_large_files
from outpost_temporal.store.store import Record, retry_until_stored

_RESTORED = "restored"
"""A note with the checkpoint that was restored, until `setup` has run on it."""
_log = structlog.get_logger()


class Checkpoints(Record):
    """The checkpoint commits so far, oldest first. Each has a bundle of what is new since the one before."""

    commits: list[str]


class LeftOut(Record):
    """What each host's last checkpoint could not hold, such as edits in a submodule."""

    by_epoch: dict[int, list[str]]


async def checkpoint(dispatch: LocalDispatch) -> None:
    """Store the workspace as it is now. Does nothing if it cannot be lost, or if nothing has changed."""
    if dispatch.can_be_lost:
        await retry_until_stored(lambda: _checkpoint(dispatch))


async def _checkpoint(dispatch: LocalDispatch) -> None:
    async with locked(dispatch.site.root / "checkpoint.lock"):
        chain, file = await _chain(dispatch), dispatch.site.root / "checkpoint.bundle"
        try:
            commit, left_out = await dispatch.workspace.checkpoint(file, chain[-1] if chain else None)
        except (
            OutpostError
        ) as error:  # The agent may still repair its clone, and the last checkpoint remains.
            if error.code != "workspace":
                raise Retry(error.message) from None
            message = (
                f"No checkpoint could be taken, so this work is only on its host. {line(error.message, 500)}"
            )
            _log.warning(message)
            await dispatch.records.journal.append(
                f"checkpoint-{len(chain)}", [events.Notice(message=message)]
            )
            return
        await store_large_files(dispatch)  # First, so that no stored pointer lacks its object.
        await _note_left_out(dispatch, left_out)
        if commit:
            await dispatch.records.store.write(
                dispatch.records.ref(f"{commit}.bundle"), await asyncio.to_thread(file.read_bytes)
            )
            await dispatch.records.store.put(
                dispatch.records.ref("checkpoints"), Checkpoints(commits=[*chain, commit])
            )


async def _note_left_out(dispatch: LocalDispatch, problems: list[str]) -> None:
    by_epoch, masked = await _left_out(dispatch), [dispatch.mask(problem) for problem in problems]
    if masked != by_epoch.get(dispatch.sandbox_epoch, []):
        record = LeftOut(by_epoch=by_epoch | {dispatch.sandbox_epoch: masked})
        await dispatch.records.store.put(dispatch.records.ref("left-out"), record)


async def _left_out(dispatch: LocalDispatch) -> dict[int, list[str]]:
    stored = await dispatch.records.store.get(LeftOut, dispatch.records.ref("left-out"))
    return stored.by_epoch if stored else {}


async def restore(dispatch: LocalDispatch) -> None:
    """Bring a fresh clone to the last checkpoint."""
    await restore_large_files(dispatch)
    if lost := [problem for problems in (await _left_out(dispatch)).values() for problem in problems]:
        dispatch.workspace.note_lost(lost)
    chain = await _chain(dispatch)
    for number, commit in enumerate(chain):
        if (bundle := await dispatch.records.store.read(dispatch.records.ref(f"{commit}.bundle"))) is None:
            raise OutpostError(
                "workspace", f"The store has lost checkpoint {commit}. Start the dispatch again."
            )
        await asyncio.to_thread(dispatch.processes.publish, f"checkpoint-{number:06}.bundle", bundle)
    if chain:
        await dispatch.workspace.restore(chain[-1])
        if dispatch.manifest.repository.setup:
            write_atomically(dispatch.site.root / _RESTORED, chain[-1].encode(), durable=True)


async def undo_second_setup(dispatch: LocalDispatch) -> None:
    """Put back the restored files that `setup` has changed, since it would overwrite the agent's edits to them.

    What the first `setup` did to them is in the checkpoint already.
    """
    note = dispatch.site.root / _RESTORED
    if note.exists() and (commit := note.read_text()):
        await dispatch.workspace.return_to(commit)
        write_atomically(note, b"", durable=True)  # A remote sandbox's copy of a note is never deleted.


async def _chain(dispatch: LocalDispatch) -> list[str]:
    stored = await dispatch.records.store.get(Checkpoints, dispatch.records.ref("checkpoints"))
    return stored.commits if stored else []
