"""Saving a dispatch's work: capturing it, landing it, and keeping the clone if any of it could not be landed."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from outpost_temporal.domain.calls import Reopen, Save, Saved
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import cut, line
from outpost_temporal.files import write_atomically
from outpost_temporal.globs import covers
from outpost_temporal.host.answers import for_publishing
from outpost_temporal.host.checkpoints import checkpoint, undo_second_setup
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.keeping import keep_files
from outpost_temporal.host.large_files import store_large_files
from outpost_temporal.host.screening import screen
from outpost_temporal.store.store import Record
from outpost_temporal.workspace.capture import Capture
from outpost_temporal.workspace.changes import changed_by
from outpost_temporal.workspace.landing import Delivery, land
from outpost_temporal.workspace.merged_trees import NotMerged
from outpost_temporal.workspace.merging import merge
from outpost_temporal.workspace.message import TRAILER, commit_message
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.patience import while_saving
from outpost_temporal.workspace.protection import protected
from outpost_temporal.workspace.staging import identity

_FINISH_IT = (
    "Your work cannot be saved yet. {} Resolve any conflicts, and finish or abort what git was doing. If a file is "
    "meant to hold conflict markers, give it a `conflict-marker-size` attribute. Then give your whole answer again."
)


class Landing(Record):
    """The outcome of a save, so that a retry does not save again. Its name in the store says what it means:

    - `landing`: all the work has left the clone, which may be removed;
    - `partial-landing`: some of it is only in the clone;
    - `earlier-landing`: the agent has gone back to work since.
    """

    saved: Saved


class Captured(Record):
    """What goes with a bundle that holds all the work."""

    warnings: list[str]
    is_restored: bool = added(False)

    def added_to(self, saved: Saved) -> Saved:
        return _with_warnings(saved, self.warnings).model_copy(update={"is_restored": self.is_restored})


def ready_mark(dispatch: LocalDispatch) -> Path:
    """The file whose presence means that the agent may have worked. Until then there is nothing to save."""
    return dispatch.site.root / "ready"


async def landed(dispatch: LocalDispatch, name: str = "landing") -> Saved | None:
    landing = await dispatch.records.store.get(Landing, dispatch.records.ref(name))
    return landing.saved if landing else None


async def save(dispatch: LocalDispatch, call: Save) -> Saved:
    """Put the work on its branch. Whatever cannot be put there is named in a failure, and the clone is kept."""

    async def work() -> Saved:
        if saved := await landed(dispatch) or await landed(dispatch, "partial-landing"):
            return saved
        try:
            with while_saving(stopped=(dispatch.site.root / "effects/stopped").exists):
                saved = await _save(dispatch, call)
        except OutpostError as error:
            earlier = await landed(dispatch, "earlier-landing") or Saved()
            saved = _keeping_the_clone(dispatch, earlier, Failure.of(error))
        if saved.kept and saved.failure and not saved.prompt:
            message = saved.failure.message + await keep_files(dispatch)
            saved = saved.model_copy(update={"failure": Failure(code=saved.failure.code, message=message)})
        if not saved.prompt:
            name = "partial-landing" if saved.kept else "landing"
            await dispatch.records.store.put(dispatch.records.ref(name), Landing(saved=saved))
        return saved

    return await dispatch.effects.once("save", work, must_finish=True, after_stop=True)


async def _save(dispatch: LocalDispatch, call: Save) -> Saved:
    records, bundle = dispatch.records, _bundle_file(dispatch)
    earlier = await landed(dispatch, "earlier-landing") or Saved()
    # A retry lands the same commits as the first attempt, on any host, since they may already be on the branch.
    if dispatch.epoch and not bundle.exists() and (stored := await records.store.read(records.ref("work"))):
        await asyncio.to_thread(write_atomically, bundle, stored)
    if not bundle.exists():
        if not ready_mark(dispatch).exists():
            return earlier
        await undo_second_setup(dispatch)  # It may have failed, or been stopped.
        capture = await dispatch.workspace.capture()
        if capture.problems or capture.unfinished:
            return await _save_incomplete(dispatch, call, capture, earlier)
        warnings = [dispatch.mask(warning) for warning in capture.warnings]
        captured = Captured(warnings=warnings, is_restored=dispatch.sandbox_epoch > 0)
        await records.store.put(records.ref("captured"), captured)
        if not await dispatch.workspace.bundle(
            bundle, capture, await _message(dispatch, call.answer), earlier.head
        ):
            return captured.added_to(await _land(dispatch, None, earlier))
    if dispatch.can_be_lost:
        await store_large_files(dispatch)
        await records.store.write(records.ref("work"), await asyncio.to_thread(bundle.read_bytes))
    captured = await records.store.get(Captured, records.ref("captured")) or Captured(warnings=[])
    return captured.added_to(await _land(dispatch, bundle, earlier))


def _with_warnings(saved: Saved, warnings: Iterable[str]) -> Saved:
    return saved.model_copy(update={"warnings": [*saved.warnings, *warnings]})


async def _save_incomplete(dispatch: LocalDispatch, call: Save, capture: Capture, earlier: Saved) -> Saved:
    """Have the agent finish what it can. Failing that, put as much as possible on a rescue branch."""
    cause = " ".join([*capture.unfinished, *capture.problems])
    failure = Failure(code="workspace", message=f"The work could not be saved as it is. {cause}")
    if capture.unfinished and call.may_ask:
        prompt = _FINISH_IT.format(dispatch.mask(" ".join(capture.unfinished)))
        await dispatch.records.store.write(name := dispatch.records.ref("finish"), prompt.encode())
        return _keeping_the_clone(dispatch, earlier, failure).model_copy(update={"prompt": name})
    bundle, saved = dispatch.site.root / "partial.bundle", earlier
    if not capture.withheld:
        message = await _message(dispatch, None)
        if bundle.exists() or await dispatch.workspace.bundle(bundle, capture, message, earlier.head):
            saved = await _land(dispatch, bundle, earlier, only_rescue=True)
    where = f"What could be saved is on {saved.branch}." if saved.branch else ""
    message = " ".join(filter(None, [failure.message, saved.failure.message if saved.failure else where]))
    saved = _with_warnings(saved, map(dispatch.mask, capture.warnings))
    return _keeping_the_clone(dispatch, saved, Failure(code=(saved.failure or failure).code, message=message))


def _keeping_the_clone(dispatch: LocalDispatch, saved: Saved, failure: Failure) -> Saved:
    folder = str(dispatch.site.workspace)
    message = f"{cut(dispatch.mask(failure.message), 6000)}\nThe files are kept on the worker, in {folder}."
    return saved.model_copy(update={"failure": Failure(code=failure.code, message=message), "kept": folder})


async def _message(dispatch: LocalDispatch, answer: str | None) -> str:
    return commit_message(*await for_publishing(dispatch.records, answer), dispatch.manifest.dispatch_id)


async def _land(
    dispatch: LocalDispatch, bundle: Path | None, earlier: Saved, *, only_rescue: bool = False
) -> Saved:
    await dispatch.records.fence.check()
    manifest, source = dispatch.manifest, dispatch.source

    async def take_in(tip: str, work: str) -> str:
        message = f"Merge the agent's work into {manifest.base.branch}\n\n{TRAILER}: {line(manifest.dispatch_id, 1000)}"
        commit = await merge(source, tip, work, message, await identity(source, manifest.repository))
        # Git follows a file that the others have moved, so the agent's edit may end up at a protected path.
        if (globs := manifest.repository.protect) and (
            paths := await protected(await changed_by(source, [commit]), globs)
        ):
            raise NotMerged(*naming("A merge would change these protected paths", paths))
        return commit

    delivery = Delivery(
        bundle,
        manifest.base,
        dispatch.name,
        dispatch.workspace.keep_content,
        lambda tips: screen(dispatch, tips),
        dispatch.workspace.send_content,
        earlier=earlier,
        only_rescue=only_rescue,
        merge=take_in if manifest.options.branch.on_conflict == "merge" else None,
        inherited=manifest.carried.inherited,
        tip_at_start=manifest.carried.tip,
    )
    saved = await land(source, delivery)
    saved = _with_warnings(saved, _outdated_setup(dispatch, saved))
    mask = dispatch.mask  # Not for the branch, which the request named and the user has to find.
    return saved.model_copy(
        update={
            "commits": [
                commit.model_copy(update={"subject": mask(commit.subject)}) for commit in saved.commits
            ],
            "files": tuple(
                file.model_copy(
                    update={
                        "path": mask(file.path),
                        "renamed_from": file.renamed_from and mask(file.renamed_from),
                    }
                )
                for file in saved.files
            ),
            "failure": saved.failure
            and saved.failure.model_copy(update={"message": mask(saved.failure.message)}),
        }
    )


def _outdated_setup(dispatch: LocalDispatch, saved: Saved) -> list[str]:
    """A warning if the check will run on what `setup` made of files that the work has changed since."""
    repository = dispatch.manifest.repository
    globs = repository.setup_key if repository.check else ()
    paths = [file.path for file in saved.files if any(covers(glob, file.path) for glob in globs)]
    what = "`setup` ran before the work changed these files, so the check may pass where a fresh install would not"
    return [dispatch.mask(warning) for warning in naming(what, paths)]


def _bundle_file(dispatch: LocalDispatch) -> Path:
    return dispatch.site.root / "work.bundle"


async def reset_to_saved(dispatch: LocalDispatch) -> None:
    """Make the workspace exactly what was saved: with what a merge took in, and without what has changed since."""
    if await landed(dispatch, "partial-landing"):
        raise OutpostError(
            "workspace", f"Some work is only in {dispatch.site.workspace}, so that is left as it is."
        )
    saved = await landed(dispatch) or await landed(dispatch, "earlier-landing") or Saved()
    await dispatch.workspace.reset(saved.head or dispatch.manifest.base.commit)


async def reopen(dispatch: LocalDispatch, call: Reopen) -> None:
    """Take back the record that all work is saved, since the agent is about to do more."""
    store, ref = dispatch.records.store, dispatch.records.ref

    async def work() -> None:
        if await store.read(done := ref(f"reopened-{call.round}")) is not None:
            return
        await reset_to_saved(dispatch)
        await checkpoint(dispatch)
        if saved := await landed(dispatch):
            await store.put(ref("earlier-landing"), Landing(saved=saved))
        _bundle_file(dispatch).unlink(missing_ok=True)
        await dispatch.records.fence.check()
        await store.delete([ref("work"), ref("landing")])
        await store.write(done, b"")

    await dispatch.effects.once("reopen", work)
