"""`log`: a dispatch's conversation so far, on stdout."""

from contextlib import suppress

from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say, stdout
from outpost_temporal.cli.view import JsonView, View
from outpost_temporal.domain.calls import Brief, ReadBrief, ReadJournal
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.result import Status
from outpost_temporal.domain.text import line
from outpost_temporal.event_stream import ask_host, silent_host


async def show(session: Session, id: str, *, json: bool) -> None:
    """Print the conversation from its first brief on, with the dispatches that `id` continues. This does not wait."""
    running = await session.is_running(id)
    status = await session.status(id)
    # Any worker can read a shared store.
    host = session.task_queue if status.shared_store else status.host
    brief = Brief(text=None, earlier=[])
    if host:
        brief = await _brief(session, host, status.journal)
        for journal in brief.earlier:
            await _show_earlier(session, host, journal, _view(json))
    view = _view(json)
    view.budget = status.budget
    view.brief(brief.text or await _requested(session, id))
    if host and not await _events(session, host, status.journal, view) and status.turn and not running:
        say("The dispatch's events are gone. `prune` removes them.", "yellow")
    say(_standing(session, id, status, running=running), "dim")


def _view(json: bool) -> View:
    return JsonView() if json else View(console=stdout, whole=True)


async def _show_earlier(session: Session, host: str, journal: str, view: View) -> None:
    if (text := (await _brief(session, host, journal)).text) is None:
        say(f"The records of {journal}, which this dispatch continues, are gone.", "yellow")
    else:
        view.brief(text)
        await _events(session, host, journal, view)


async def _brief(session: Session, host: str, journal: str) -> Brief:
    if brief := await ask_host(session.client, host, journal, ReadBrief()):
        return brief
    say("The worker did not say what the dispatch continues. It is away, or of release 0.1.0.", "yellow")
    return Brief(text=None, earlier=[])


async def _requested(session: Session, id: str) -> str:
    """The brief as Temporal has it, for a dispatch whose worker has none."""
    first_run = (await session.client.get_workflow_handle(id).describe()).raw_info.first_run_id
    history = session.client.get_workflow_handle(id, run_id=first_run).fetch_history_events(page_size=1)
    payloads = (await anext(history)).workflow_execution_started_event_attributes.input.payloads
    with suppress(ValueError):  # The request was malformed.
        (request,) = await session.client.data_converter.decode(payloads, [RawValue])
        return wire.decode(Request, request).brief
    return "The request could not be read."


async def _events(session: Session, host: str, journal: str, view: View) -> bool:
    """Show all that the journal has by now. Returns whether that was anything."""
    after = 0
    while not view.closed:
        page = await ask_host(
            session.client, host, journal, ReadJournal(after=after, wait_s=0, any_kind=True)
        )
        if page is None:
            raise silent_host(host)
        if page.cursor == after:
            break
        for event in page.events:
            view.show(event)
        after = page.cursor
    view.finish()
    return after > 0


def _standing(session: Session, id: str, status: Status, *, running: bool) -> str:
    if running:
        return f"The dispatch has not ended. To follow it: {session.hint('watch', id)}"
    if (ended := status.result) is None:
        return f"Temporal ended the dispatch. See how: {session.hint('result', id)}"
    if ended.outcome == "cancelled":
        return "The dispatch was cancelled."
    if ended.error:
        return f"The dispatch failed: {line(ended.error.message, 1000)}"
    return (
        f"The dispatch succeeded{', but the check failed' if ended.check and ended.check.exit_code else ''}."
    )
