"""Running the repository's own commands, `setup` and `check`."""

import itertools
from collections.abc import Mapping

from outpost_temporal.domain.calls import RunCheck
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Check
from outpost_temporal.domain.text import line
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.saving import reset_to_saved
from outpost_temporal.sandbox.access import MAX_OUTPUT_BYTES
from outpost_temporal.sandbox.output import Completed, complete
from outpost_temporal.sandbox.process import Launch, Process
from outpost_temporal.workspace.baseline import note_setup


async def run_setup(dispatch: LocalDispatch) -> None:
    commands, records = dispatch.manifest.repository.setup, dispatch.records
    for number, command in enumerate(commands):
        _, done = await _run(dispatch, f"setup-{number}", command, dispatch.config.setup_environment)
        if done.exit_code:
            ending = "ran out of time" if done.stopped == "deadline" else f"exited with {done.exit_code}"
            output = await records.store.excerpt(records.ref("setup"), done.output, 2000)
            remedy = "Correct it in the repository's `setup`."
            raise OutpostError(
                "workspace", f"The setup command `{line(command)}` {ending}: {output}\n{remedy}"
            )
    if commands and not dispatch.sandbox_epoch:  # After a move, the workspace already holds the agent's work.
        await note_setup(dispatch.processes)


async def run_check(dispatch: LocalDispatch, call: RunCheck) -> Check:
    """Run `check` on the work as it was saved."""
    records, key = dispatch.records, f"check{call.round}" if call.round else "check"

    async def work() -> Check:
        await dispatch.processes.sync()
        if not dispatch.processes[f"{key}-0"].started:
            await reset_to_saved(dispatch)
            await dispatch.workspace.remember_git_state()
        process, done = await _run(
            dispatch, key, dispatch.manifest.repository.check or ":", dispatch.config.environment
        )
        await process.stop()  # A job that it left running would write into the agent's next round.
        output = done.output + ("\nThe check ran out of time." if done.stopped == "deadline" else "")
        return Check(
            exit_code=done.exit_code, output=await records.store.excerpt(records.ref(key), output, 16_000)
        )

    return await dispatch.effects.once(key, work)


async def _run(
    dispatch: LocalDispatch, key: str, command: str, environment: Mapping[str, str]
) -> tuple[Process, Completed]:
    """Run one of the repository's own commands. It starts again only if its process was lost."""
    launch = Launch(command, environment, deadline_s=dispatch.manifest.repository.timeout_s)
    for attempt in itertools.count():
        process = dispatch.processes[f"{key}-{attempt}"]
        done = await complete(process, launch, dispatch.mask, MAX_OUTPUT_BYTES)
        if done.stopped not in ("lost", "orphan") or attempt == 2:
            break
    return process, done
