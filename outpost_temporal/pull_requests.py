"""Steering and reading a pull request's workflow from Python."""

from typing import Any

from pydantic import BaseModel
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import RawValue

from outpost_temporal import wire
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.pull_request import PullRequestResult, PullRequestStatus
from outpost_temporal.wire.controls import Signalling
from outpost_temporal.wire.updates import as_argument, send_update


class PullRequestRun(Signalling):
    """One `OutpostPullRequest` workflow."""

    def __init__(self, handle: WorkflowHandle[Any, RawValue]) -> None:
        self.id = handle.id
        self.handle = handle
        """The workflow's handle, for all that Temporal itself offers."""

    async def wake(self) -> None:
        """Have it look at the pull request now."""
        await self.handle.signal("wake")

    async def cancel(self) -> None:
        """Stop following. An agent that is at work is stopped, and the pull request stays open."""
        await self.handle.cancel()

    async def status(self) -> PullRequestStatus:
        return wire.decode(PullRequestStatus, await self.handle.query("status", result_type=RawValue))

    async def result(self) -> PullRequestResult:
        """Wait until the pull request is merged or closed. Any other end raises `OutpostError`."""
        try:
            return wire.decode(PullRequestResult, await self.handle.result())
        except WorkflowFailureError as failure:
            stopped = OutpostError("process", f"Workflow {self.id} was stopped ({failure.cause}).")
            raise wire.from_failure(failure.cause) or stopped from None

    async def _signal(self, name: str, value: BaseModel) -> None:
        await self.handle.signal(name, wire.terse(value))

    async def _update(self, name: str, value: BaseModel) -> None:
        await send_update(self.handle, name, as_argument(value))
