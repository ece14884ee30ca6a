"""Getting the start of a wait into the journal. Any other change of phase rides along with the next activity."""

import asyncio
from contextlib import suppress

from temporalio import workflow

from outpost_temporal.domain.calls import Address, Note
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.state import State
from outpost_temporal.domain.waits import why_in
from outpost_temporal.workflows.calling import execute


async def keep_announcing_waits(state: State) -> None:
    """Run this beside the work, which never waits for it."""
    while True:
        await workflow.wait_condition(lambda: bool(state.published.new_phases and why_in(state.phase)))
        if not workflow.patched("phase-events"):
            return
        await _announce(state, state.published.with_phases(state.address))


async def _announce(state: State, address: Address) -> None:
    """Give up if the dispatch leaves the host, which may never answer. The next host then gets the phases."""
    assert state.plan is not None
    host = state.plan.host
    sending = asyncio.create_task(_send(state, address, host))
    try:
        await workflow.wait_condition(lambda: sending.done() or bool(state.plan and state.plan.host != host))
    finally:
        sending.cancel()


async def _send(state: State, address: Address, host: str) -> None:
    note = Note(dispatch_id=workflow.info().workflow_id, audit=[], first=0)
    with suppress(OutpostError):  # A journal never changes a dispatch's outcome.
        await execute(note, address, "Announce the wait", queue=host)
    state.published.note_journaled(address)
