"""The host's side of rounds: saving when the workflow asks, and letting the agent go back to work afterwards."""

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import Address, Reopen, Reopened, Save, Saved
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Check, Failure
from outpost_temporal.host import saving
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.host import Host

_FIX_IT = """\
Your work has been committed, and the repository's check then failed with exit code {check.exit_code}. The command:

{command}

Its output:

{check.output}

Any files that the check itself changed have been put back. Fix the cause, without weakening the check. \
Then give your whole answer again."""


async def save_round(host: Host, address: Address, call: Save) -> Saved:
    """Save the work, unless the folder is gone or the call is from a round that is over."""
    if (dispatch := host.find(address.site)) is None:
        return await _without_a_folder(host, address, call)
    # A frozen worker may wake with an attempt that Temporal has long since retried. It would save half of the next
    # round's work, and the real save would then take that for all of it.
    if (
        call.answer is not None
        and await dispatch.records.store.read(_mark(dispatch, call.round + 1)) is not None
    ):
        raise OutpostError("workspace", "The agent has gone back to work since this save was asked for.")
    return await saving.save(dispatch, call)


async def _without_a_folder(host: Host, address: Address, call: Save) -> Saved:
    """What the store knows of the work. It is a failure unless the work was saved, or there never was any."""

    async def stored(record: str) -> Saved | None:
        landing = await host.store.get(saving.Landing, f"{address.name}/{record}")
        return landing.saved if landing else None

    if saved := await stored("landing") or await stored("partial-landing"):
        return saved
    if call.answer is None and await host.store.read(f"{address.name}/brief") is None:
        return Saved()
    message = (
        f"The work could not be saved, since its workspace is gone from host {host.queue}. "
        "Start the dispatch again, and keep other programs from cleaning the state folder."
    )
    earlier = await stored("earlier-landing") or Saved()
    return earlier.model_copy(update={"failure": Failure(code="workspace", message=message)})


async def reopen(dispatch: LocalDispatch, call: Reopen) -> Reopened:
    """Take back the last save, if there was one, and store what to tell the agent of a failed check."""
    if await saving.landed(dispatch):
        await saving.reopen(dispatch, call)
    await dispatch.records.store.write(_mark(dispatch, call.round), b"")
    return Reopened(prompt=await _report(dispatch, call.round, call.check) if call.check else None)


async def _report(dispatch: LocalDispatch, round: int, check: Check) -> str:
    """Tell watchers of a failed check, and return the name of the prompt that tells the agent."""
    records = dispatch.records
    prompt = _FIX_IT.format(check=check, command=dispatch.manifest.repository.check)
    await records.keep_prompt(name := records.ref(f"failed-check-{round}"), prompt)
    notice = f"The check failed with exit code {check.exit_code}. It goes back to the agent."
    await records.journal.append(f"failed-check-{round}", [events.Notice(message=notice)])
    return name


def _mark(dispatch: LocalDispatch, round: int) -> str:
    """The record whose presence means that this round has begun."""
    return dispatch.records.ref(f"reopened-{round}")
