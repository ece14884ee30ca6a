"""Finding out which of a task queue's dispatches wait now, and since when.

A waiting workflow runs no code, and after a restart no worker has it in memory, so it cannot report on itself. Nor
is it asked, since a query is billed. Its phase is read from Temporal's visibility, and the time from its history.
"""

import heapq
from collections import defaultdict
from datetime import timedelta
from typing import NamedTuple

from temporalio.api.common.v1 import WorkflowExecution as Execution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client, WorkflowExecution
from temporalio.converter import DataConverter
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import wire
from outpost_temporal.domain.waits import REASON_BY_PHASE

_PHASE = wire.SEARCH_ATTRIBUTES[-1]
_MEMO = "outpost"
_TIMEOUT = timedelta(seconds=10)
_EVENTS_READ = 256


class Waiters(NamedTuple):
    number: int = 0
    since: float | None = None
    """When the longest of their waits began, as `time.time()` gives it."""


class Census:
    def __init__(self, client: Client, task_queue: str) -> None:
        self._client = client
        self._task_queue = task_queue
        self._not_before: dict[str, float] = {}
        """For each waiting run, a time before which its wait cannot have begun."""

    async def take(self) -> dict[str, Waiters]:
        """The waiting dispatches, for every reason."""
        by_phase: dict[str | None, dict[str, WorkflowExecution]] = defaultdict(dict)
        query = f"WorkflowType = '{wire.WORKFLOW_TYPE}' AND ExecutionStatus = 'Running'"
        async for run in self._client.list_workflows(query, rpc_timeout=_TIMEOUT):
            if run.task_queue == self._task_queue:
                by_phase[await _published_phase(run)][run.run_id] = run
        self._not_before = {
            run_id: self._not_before.get(run_id, run.start_time.timestamp())
            for phase in REASON_BY_PHASE
            for run_id, run in by_phase[phase].items()
        }
        return {
            reason: Waiters(len(by_phase[phase]), await self._earliest(phase, by_phase[phase]))
            for phase, reason in REASON_BY_PHASE.items()
        }

    async def _earliest(self, phase: str, runs: dict[str, WorkflowExecution]) -> float | None:
        """Only a run that could be the longest waiting has its history read, which is usually one."""
        candidates = [(self._not_before[run_id], run_id) for run_id in runs]
        heapq.heapify(candidates)
        earliest = None
        while candidates and (earliest is None or candidates[0][0] < earliest):
            _, run_id = heapq.heappop(candidates)
            if since := await self._since(phase, runs[run_id]):
                self._not_before[run_id] = since
                earliest = min(since, earliest or since)
        return earliest

    async def _since(self, phase: str, run: WorkflowExecution) -> float | None:
        """When the run entered `phase`, as far back as its last events go. None if it has left that phase."""
        since = oldest = None
        for event in await self._last_events(run):
            oldest = event.event_time.ToNanoseconds() / 1e9
            published = await _phase_set_by(event, run)
            if published == phase:
                since = oldest
            elif published not in (
                None,
                "starting",
            ):  # A queued dispatch is `starting` whenever it asks again.
                return since
        return since or oldest

    async def _last_events(self, run: WorkflowExecution) -> list[HistoryEvent]:
        """The latest first."""
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self._client.namespace,
            execution=Execution(workflow_id=run.id, run_id=run.run_id),
            maximum_page_size=_EVENTS_READ,
        )
        try:
            page = await self._client.workflow_service.get_workflow_execution_history_reverse(
                request, retry=True, timeout=_TIMEOUT
            )
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:  # Visibility lags behind a deletion.
                return []
            raise
        return list(page.history.events)


async def _published_phase(run: WorkflowExecution) -> str | None:
    """It is in a search attribute if the namespace has that, and otherwise in the memo."""
    if phase := run.typed_search_attributes.get(_PHASE):
        return phase
    memo: dict[str, str] = await run.memo_value(_MEMO, {})
    return memo.get("phase")


async def _phase_set_by(event: HistoryEvent, run: WorkflowExecution) -> str | None:
    attributes = event.upsert_workflow_search_attributes_event_attributes.search_attributes.indexed_fields
    if _PHASE.name in attributes:
        return str(DataConverter.default.payload_converter.from_payload(attributes[_PHASE.name]))
    memo = event.workflow_properties_modified_event_attributes.upserted_memo.fields
    if _MEMO in memo:
        (values,) = await run.data_converter.decode([memo[_MEMO]])
        return str(values["phase"])
    return None
