"""One brief over many repositories, on one budget, with a pull request for each that changed."""

import asyncio
from datetime import timedelta

from pydantic import BaseModel, Field, ValidationError
from temporalio import workflow
from temporalio.exceptions import ActivityError

from outpost_temporal import Budget, OutpostError, Pool
from outpost_temporal.workflow import dispatch

with workflow.unsafe.imports_passed_through():
    from activities.github import PullRequest, open_pull_request
    from outpost_temporal.forge import describe


class Campaign(BaseModel, extra="forbid"):
    """`repositories` have the same `owner/name` on the worker as on GitHub. They share `usd`."""

    brief: str
    title: str
    repositories: list[str]
    usd: float = Field(gt=0)
    agent: str | None = None
    concurrency: int = Field(default=4, ge=1)


class Report(BaseModel):
    """Each repository is in one of these: with its pull request's address, alone, or with what went wrong."""

    pull_requests: dict[str, str] = {}
    unchanged: list[str] = []
    failed: dict[str, str] = {}


@workflow.defn(failure_exception_types=[ValidationError])
class FanOut:
    @workflow.init
    def __init__(self, campaign: Campaign) -> None:
        self._campaign = campaign
        self._slots = asyncio.Semaphore(campaign.concurrency)
        self._pool = Pool(name=f"fan-out-{workflow.info().first_execution_run_id}", usd=campaign.usd)
        self._report = Report()

    @workflow.run
    async def run(self, campaign: Campaign) -> Report:
        await asyncio.gather(*map(self._attempt, dict.fromkeys(campaign.repositories)))
        return self._report

    async def _attempt(self, repository: str) -> None:
        try:
            async with self._slots:
                await self._change(repository)
        except OutpostError as error:
            self._report.failed[repository] = f"{error.code}: {error.message}"
        except ActivityError as error:
            self._report.failed[repository] = f"no pull request: {error.cause}"

    async def _change(self, repository: str) -> None:
        campaign = self._campaign
        result = await dispatch(
            campaign.brief, agent=campaign.agent, repository=repository, budget=Budget(pool=self._pool)
        )
        if result.outcome == "cancelled":
            self._report.failed[repository] = "cancelled"
        elif result.branch is None:
            self._report.unchanged.append(repository)
        else:
            red = result.check is not None and result.check.exit_code != 0
            self._report.pull_requests[repository] = await workflow.execute_activity(
                open_pull_request,
                PullRequest(repository, result.branch, campaign.title, describe(result), draft=red),
                start_to_close_timeout=timedelta(minutes=2),
                schedule_to_close_timeout=timedelta(hours=2),  # Outlasts GitHub's hourly rate limit.
                summary=f"Open a pull request on {repository}",
            )
