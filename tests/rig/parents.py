"""A user's workflows that start dispatches. They run in the SDK's sandbox."""

import asyncio
from typing import Any

from pydantic import BaseModel
from temporalio import workflow

from outpost_temporal import Budget, OutpostError, Result
from outpost_temporal.workflow import dispatch, start_dispatch


class Findings(BaseModel):
    count: int


@workflow.defn
class Counting:
    @workflow.run
    async def run(self) -> int:
        return (await dispatch("Count.", response=Findings)).value.count


@workflow.defn
class Catching:
    @workflow.run
    async def run(self) -> list[Any]:
        try:
            await dispatch("Spend.", budget=Budget(input=1))
        except OutpostError as error:
            return [error.code, error.result.branch]
        return []


@workflow.defn
class Holding:
    """Starts one dispatch, and calls on its handle whatever it is told to."""

    @workflow.run
    async def run(self, options: dict[str, Any], awaits: bool) -> Result[Any]:
        self.child = await start_dispatch("Work.", **options)
        await workflow.wait_condition(lambda: awaits)
        return await self.child.result()

    @workflow.signal
    async def call(self, method: str, arguments: list[Any]) -> None:
        await workflow.wait_condition(lambda: hasattr(self, "child"))
        if method == "set_budget":
            arguments = [Budget(**arguments[0])]
        await getattr(self.child, method)(*arguments)


@workflow.defn
class Impatient:
    @workflow.run
    async def run(self, id: str) -> None:
        self.enough = False
        waiting = asyncio.create_task(dispatch("Work.", id=id))
        await workflow.wait_condition(lambda: self.enough)
        waiting.cancel()
        await workflow.wait([waiting])
        assert waiting.cancelled()

    @workflow.signal
    def give_up(self) -> None:
        self.enough = True


@workflow.defn
class Answering:
    """Gives its dispatch's question the last of its options."""

    @workflow.run
    async def run(self) -> None:
        child = await start_dispatch("Paint it.")
        while not (questions := (await child.status()).pending_questions):
            await workflow.sleep(0.2)
        await child.answer(questions[0].options[-1], id=questions[0].id)
        await child.result()


ALL = [Counting, Catching, Holding, Impatient]
