"""`list`. It reads only what the server has recorded, so it needs no worker."""

from datetime import datetime
from typing import get_args

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

from outpost_temporal import wire
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.known import executions, labels
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say, show, show_json
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Phase
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import Value, unknown

_OUTCOMES: dict[WorkflowExecutionStatus | None, str] = {
    WorkflowExecutionStatus.COMPLETED: "succeeded",
    WorkflowExecutionStatus.FAILED: "failed",
    WorkflowExecutionStatus.CANCELED: "cancelled",
    WorkflowExecutionStatus.TERMINATED: "terminated",
    WorkflowExecutionStatus.TIMED_OUT: "timed_out",
}


class _Row(Value):
    id: str
    phase: str
    outcome: str | None
    check: str | None
    """`failed` if the check of the saved work did. One that passed may be None, as if there were none."""
    agent: str | None
    repository: str | None
    time: datetime
    """When it ended, or else when its latest run began."""


async def dispatches(
    place: PlaceFlags, *, agent: str | None, repository: str | None, phase: str | None, limit: int, json: bool
) -> None:
    if phase and phase not in get_args(Phase):
        raise OutpostError("configuration", f"Invalid --phase: {unknown('phase', phase, get_args(Phase))}")
    rows = []
    async with Session.at(place) as session:
        # A query on the attributes would miss the dispatches that began before those were registered.
        async for execution in executions(session, _condition(phase)):
            row = await _row(execution)
            filters = ((phase, row.phase), (agent, row.agent), (repository, row.repository))
            if all(wanted == found for wanted, found in filters if wanted):
                rows.append(row)
            if len(rows) == limit:
                break
    if json:
        show_json([row.model_dump(mode="json") for row in rows])
    elif rows:
        _table(rows)
    else:
        say("No dispatches match." if agent or repository or phase else "There are no dispatches.")


def _condition(phase: str | None) -> str:
    """Of each dispatch, only the last run."""
    status = "= 'Running'" if phase and phase != "done" else "!= 'ContinuedAsNew'"
    return f"ExecutionStatus {status}"


async def _row(execution: WorkflowExecution) -> _Row:
    published = await labels(execution)
    outcome = _OUTCOMES.get(execution.status)
    return _Row(
        id=execution.id,
        # A terminated workflow runs no code, so its label stays as it last stood.
        phase="done" if outcome else published.get("phase") or "starting",
        outcome=outcome,
        check=await execution.memo_value(wire.CHECK_MEMO, None),
        agent=published.get("agent"),
        repository=published.get("repository"),
        time=execution.close_time or execution.start_time,
    )


def _table(rows: list[_Row]) -> None:
    table = [["ID", "STATE", "AGENT", "REPOSITORY", "TIME"]]
    for row in rows:
        time = f"{row.time.astimezone():%Y-%m-%d %H:%M}"
        state = (row.outcome or row.phase) + (", check failed" if row.check == "failed" else "")
        cells = (row.id, state, row.agent, row.repository, time)
        table.append([line(cell or "-", 1000) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for texts in table:
        show("  ".join(map(str.ljust, texts, widths)).rstrip(), "bold" if texts is table[0] else "")
