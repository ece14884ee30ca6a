"""The dispatches that the server knows, and which of them worked on the current checkout."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from temporalio.client import WorkflowExecution

from outpost_temporal import wire
from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.follow import outcome
from outpost_temporal.cli.session import Session
from outpost_temporal.domain.calls import FindRepository, Location
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Result
from outpost_temporal.wire.runs import earlier_work

_MOST_LISTED = 1000
_WORKER_PATIENCE_S = 4


@dataclass(frozen=True)
class Work:
    """Where a dispatch's work is, or is going. `result` is None while it runs."""

    id: str
    branch: str | None
    result: Result[Any] | None


async def executions(session: Session, condition: str) -> AsyncIterator[WorkflowExecution]:
    """The runs of dispatches that meet a condition, less those that `rm` has removed."""
    query = f"WorkflowType = '{wire.WORKFLOW_TYPE}' AND {condition}"
    async for execution in session.client.list_workflows(query):
        if not session.removed.has(execution):
            yield execution


async def labels(execution: WorkflowExecution) -> dict[str, str]:
    """A dispatch's agent, repository and phase, as far as it has published them."""
    found: dict[str, str] = await execution.memo_value("outpost", {})
    return found | {
        key.name.removeprefix("Outpost").lower(): value
        for key in wire.SEARCH_ATTRIBUTES
        if (value := execution.typed_search_attributes.get(key))
    }


async def location_of(session: Session, id: str | None, repository: str | None) -> Location:
    """Where a dispatch's repository is. A name proves nothing, since two checkouts may share one."""
    if id and (registration := session.remembered(id)) and (table := registration.choice().repository_table):
        return Location(path=table.path, url=table.url)
    with suppress(OutpostError):  # No worker answers, or it is too old to.
        return await session.ask(FindRepository(name=repository), patience_s=_WORKER_PATIENCE_S)
    table = session.config.repositories.get(repository or "")
    return Location(path=table.path, url=table.url) if table else Location()


async def dispatches_of(
    session: Session, checkout: Checkout, since: datetime | None = None
) -> AsyncIterator[str]:
    """The ids of a checkout's dispatches, the latest first."""
    recent: list[WorkflowExecution] = []
    async for execution in executions(session, "ExecutionStatus != 'ContinuedAsNew'"):
        recent.append(execution)
        if len(recent) == _MOST_LISTED:
            break
    seen: set[str] = set()
    by_name: dict[str, Location] = {}
    queue = session.task_queue
    for execution in sorted(recent, key=lambda each: each.start_time, reverse=True):
        if execution.id in seen or (since and execution.start_time <= since):
            continue
        seen.add(execution.id)
        name = (await labels(execution)).get("repository")
        if session.remembered(execution.id):
            location = await location_of(session, execution.id, name)
        elif name and execution.task_queue == queue:
            location = by_name[name] = by_name.get(name) or await location_of(session, None, name)
        else:
            continue
        if checkout.is_at(location):
            yield execution.id


async def work_of(session: Session, id: str) -> Work:
    if await session.is_running(id):
        status = await session.peek(id)
        return Work(id, status.branch if status else None, None)
    try:
        async with asyncio.timeout(4 * _WORKER_PATIENCE_S):  # A cancelled one's result takes a worker.
            result = await outcome(session, id)
            if result.base is None and (
                earlier := await earlier_work(session.client, id, session.removed.has)
            ):
                result = earlier.result or result
    except TimeoutError:
        raise session.no_worker() from None
    return Work(id, result.branch, result)


async def catch_up(session: Session, id: str) -> None:
    """Bring a dispatch's branch in this checkout up to the work that its pull request's rounds did on `origin`."""
    if (checkout := await Checkout.current()) is None or not checkout.remotes:
        return
    with suppress(OutpostError):  # The server no longer has it. The worker says so if the branch is behind.
        result = (await work_of(session, id)).result
        if (
            result
            and result.branch
            and result.head
            and checkout.is_folder_of(await location_of(session, id, result.repository))
        ):
            await checkout.catch_up(result.branch, result.head)


async def last_on_branch(session: Session, checkout: Checkout, id: str, branch: str) -> Work | None:
    """The latest dispatch that has worked on `branch` since the dispatch `id` began, as a continuation does."""
    own = await session.describe(id)
    async for other in dispatches_of(session, checkout, own.start_time if own else None):
        if other != id and (work := await work_of(session, other)).branch == branch:
            return work
    return None
