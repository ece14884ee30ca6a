"""Telling the webhook what a dispatch needs of a person, and how it ended."""

import asyncio
from contextlib import suppress

from temporalio import workflow

from outpost_temporal.domain import notices
from outpost_temporal.domain.notices import Notice
from outpost_temporal.domain.result import Result
from outpost_temporal.domain.state import State
from outpost_temporal.workflows.notifying import notify, start_delivery

_GRACE_S = 3
"""A need that is met this soon, as by `run --yes`, is not told."""


def untold(state: State) -> list[str]:
    """The keys of the needs that the webhook has yet to hear of."""
    return [key for key in _needs(state) if key not in state.published.told]


async def keep_telling_needs(state: State) -> None:
    """Tell each need once. Those that are met are forgotten, which keeps the state small."""
    published = state.published
    while True:
        await workflow.wait_condition(lambda: set(_needs(state)) != set(published.told))
        published.told = tuple(key for key in published.told if key in _needs(state))
        if new := untold(state):
            await workflow.sleep(_GRACE_S, summary="Before a person is notified")
        for key in new:
            if key in _needs(state):
                await _tell(state, _notice(state, key), key, str(published.notices))
                published.told += (key,)
                published.notices += 1


async def tell_ending(state: State, result: Result[object], *, rewound: bool) -> None:
    """A cancel that comes now is too late to change the outcome. After a reset, the ending is a new one."""
    notice = notices.ended(workflow.info().workflow_id, result)
    with suppress(asyncio.CancelledError):
        await _tell(state, notice, "rewound" if rewound else notices.ENDING)


def _needs(state: State) -> list[str]:
    if state.stopping or not (state.plan and state.plan.notifies):
        return []
    pause = state.published.pause
    return [*state.approvals.pending, *([pause.key] if pause else [])]


def _notice(state: State, key: str) -> Notice:
    id = workflow.info().workflow_id
    if (pause := state.published.pause) and pause.key == key:
        return notices.paused(id, pause.reason, state.ledger.budget)
    return notices.asking(id, state.approvals.pending[key])


async def _tell(state: State, notice: Notice, *occasion: str) -> None:
    """The plan says whether there is a webhook. For a dispatch that never got one, the worker does."""
    key = tuple(filter(None, (state.address.name, state.relocation.reset, *occasion)))
    notice = notice.about(state.plan or state.options, state.options.metadata)
    if state.plan is None:
        await notify(notice, key=key, agent=state.options.agent)
    elif state.plan.notifies:
        await start_delivery(notice, key=key, agent=state.plan.entries.agent)
