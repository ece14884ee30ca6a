"""The task on Temporal's integration of the OpenAI Agents SDK."""

from agents import Agent, OpenAIProvider, Runner, set_trace_processors
from task import BRIEF_IN_PARTS, MODEL, TIMEOUT, blob
from temporalio import activity, workflow
from temporalio.openai_agents import OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool

blob_activity = activity.defn(blob)


@workflow.defn
class Coder:
    @workflow.run
    async def run(self, steps: int) -> str:
        tool = activity_as_tool(blob_activity, start_to_close_timeout=TIMEOUT)
        coder = Agent(name="coder", model=MODEL, tools=[tool])
        return (await Runner.run(coder, BRIEF_IN_PARTS, max_turns=steps + 1)).final_output


WORKER = {"workflows": [Coder], "activities": [blob_activity]}


def plugins():
    set_trace_processors([])
    return [OpenAIAgentsPlugin(model_provider=OpenAIProvider(use_responses=False))]


async def start(client, steps, **options):
    return await client.start_workflow(Coder.run, steps, **options)
