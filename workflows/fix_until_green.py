"""Dispatch, then feed a failing check back into the same conversation until it passes."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from outpost_temporal import Budget, OutpostError, Result
from outpost_temporal.workflow import start_dispatch


class Fix(BaseModel, extra="forbid"):
    """`rounds` counts the first dispatch too, and `budget` is that of each round."""

    brief: str
    agent: str | None = None
    repository: str | None = None
    rounds: int = Field(default=3, ge=1)
    budget: Budget | None = None


@workflow.defn(failure_exception_types=[ValidationError])
class FixUntilGreen:
    @workflow.run
    async def run(self, fix: Fix) -> Result[Any]:
        brief, previous = fix.brief, None
        for _ in range(fix.rounds):
            run = await start_dispatch(
                brief, agent=fix.agent, repository=fix.repository, budget=fix.budget, continuation=previous
            )
            result = await run.result()
            if result.outcome == "cancelled":
                return result
            if result.check is None:
                raise OutpostError("configuration", "The repository has no `check`. Give it one.", result)
            if result.check.exit_code == 0:
                return result
            previous = run.id
            brief = f"The check exited with {result.check.exit_code}. Fix the cause.\n\n{result.check.output}"
        raise ApplicationError(
            f"The check still fails after round {fix.rounds}. To go on, continue dispatch {previous}.",
            result,
            type="StillRed",
        )
