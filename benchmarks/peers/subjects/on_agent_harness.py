"""The task on temporal-agent-harness, with the OpenAI Agents SDK as its loop."""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from agents import Agent, OpenAIProvider, Runner, set_trace_processors
    from pydantic import BaseModel
    from task import BRIEF_IN_PARTS, MODEL, blob
    from temporal_agent_harness.ai_sdks.openai_agents import OpenAIAgentsPlugin
    from temporal_agent_harness.ai_sdks.openai_agents_harness import as_openai_agent_tool
    from temporal_agent_harness.harness import AgentWorkflowRunner, agent
    from temporal_agent_harness.harness.agent_client import AgentClient
    from temporal_agent_harness.harness.agent_protocol import AgentConfig, TextReply, ToolApprovalPolicy
    from temporal_agent_harness.plugin import AgentHarnessPlugin
    from temporalio.contrib.workflow_streams import WorkflowStream

blob_tool = agent.activity_tool_defn(inherently_safe=True)(blob)


class Job(BaseModel):
    """How many steps to allow."""

    steps: int


@agent.defn
class Coder:
    @agent.init
    def __init__(self, config: AgentConfig) -> None:
        policy = ToolApprovalPolicy.allow_inherently_safe()
        self._runner = AgentWorkflowRunner(config, stream=WorkflowStream(), approval_policy_default=policy)

    @agent.accepts
    async def work(self, job: Job) -> TextReply:
        """Do the task."""
        coder = Agent(name="coder", model=MODEL, tools=[as_openai_agent_tool(self._runner, blob_tool)])
        result = await Runner.run(coder, BRIEF_IN_PARTS, max_turns=job.steps + 1)
        return TextReply(text=result.final_output)


WORKER = {"workflows": [Coder]}


def plugins():
    set_trace_processors([])
    provider = OpenAIProvider(use_responses=False)
    return [OpenAIAgentsPlugin(model_provider=provider), AgentHarnessPlugin(tools=[blob_tool])]


async def start(client, steps, **options):
    handle = await client.start_workflow("Coder", AgentConfig(), **options)
    await AgentClient(client, handle.id).submit_message("work", {"steps": steps})
    # A session outlives its turn. This ends it once the turn is over, with no polling to add to its history.
    await handle.signal("close")
    return handle
