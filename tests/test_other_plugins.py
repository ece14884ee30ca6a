"""The plugin beside Temporal's own plugin for the OpenAI Agents SDK."""

import dataclasses

import pytest
from temporalio import workflow
from temporalio.client import Client
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import Replayer, Worker

from outpost_temporal import Result
from outpost_temporal.workflow import dispatch

with workflow.unsafe.imports_passed_through():
    import agents
    from temporalio.openai_agents import OpenAIAgentsPlugin, testing

    from tests.rig.rig import FIX
    from tests.test_plugin import Zipped

pytestmark = pytest.mark.needs("temporal")


@workflow.defn
class PlanThenFix:
    @workflow.run
    async def run(self) -> Result:
        plan = await agents.Runner.run(agents.Agent(name="planner", model="gpt-5"), "What is to be done?")
        return await dispatch(plan.final_output)


@pytest.mark.parametrize(
    ("on_client", "on_worker"),
    [("ours theirs", ""), ("theirs ours", ""), ("theirs", "ours"), ("ours", "theirs")],
)
async def test_a_workflow_uses_an_openai_agent_and_a_dispatch(rig, on_client, on_worker):
    agents.set_trace_processors([])
    planner = testing.TestModel(lambda: testing.ResponseBuilders.output_message("Mind the minus sign."))
    provider = testing.TestModelProvider(planner)
    plugins = {"ours": rig.plugin(), "theirs": OpenAIAgentsPlugin(model_provider=provider)}
    rig.model.script = FIX

    client = await Client.connect(rig.address, plugins=[plugins[name] for name in on_client.split()])
    later = [plugins[name] for name in on_worker.split()]
    async with Worker(client, task_queue=rig.queue, workflows=[PlanThenFix], plugins=later, build_id="test"):
        handle = await client.start_workflow(PlanThenFix.run, id=rig.queue, task_queue=rig.queue)
        result = await handle.result()

    assert (result.text, len(result.commits)) == ("Fixed.", 1)
    assert "Mind the minus sign." in rig.last.prompts[0]
    both = [plugins["theirs"], plugins["ours"]]
    await Replayer(workflows=[PlanThenFix], plugins=both).replay_workflow(await handle.fetch_history())


async def test_a_later_plugin_that_only_adds_a_codec_keeps_the_pydantic_converter(rig):
    zipping = SimplePlugin("zip", data_converter=lambda old: dataclasses.replace(old, payload_codec=Zipped()))
    converter = (await Client.connect(rig.address, plugins=[rig.plugin(), zipping])).data_converter
    assert converter.payload_converter_class is PydanticPayloadConverter
    assert isinstance(converter.payload_codec, Zipped)
