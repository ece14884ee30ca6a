"""The task on pydantic-ai's Temporal integration."""

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from task import BRIEF, MODEL, blob
from temporalio import workflow

coder = Agent(OpenAIChatModel(MODEL), name="coder", tools=[blob], capabilities=[TemporalDurability()])


@workflow.defn
class Coder(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (coder,)

    @workflow.run
    async def run(self) -> str:
        return (await coder.run(BRIEF, usage_limits=UsageLimits(request_limit=None))).output


WORKER = {"workflows": [Coder]}


def plugins():
    return [PydanticAIPlugin()]


async def start(client, steps, **options):
    return await client.start_workflow(Coder.run, **options)
