"""The plugin beside the user's own workflows, converter, codec and interceptors."""

import zlib
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, DefaultPayloadConverter, PayloadCodec
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Replayer, Worker

from outpost_temporal import Outpost, OutpostError

with workflow.unsafe.imports_passed_through():
    from outpost_temporal.testing import Fault, Reply
from tests.rig.parents import Counting
from tests.rig.rig import FIX, failure_of


@activity.defn
async def shout(text: str) -> str:
    return text.upper()


@workflow.defn
class Greeting:
    @workflow.run
    async def run(self, text: str) -> str:
        return await workflow.execute_activity(shout, text, start_to_close_timeout=timedelta(seconds=30))


class Zipped(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"zip"}, data=zlib.compress(p.SerializeToString()))
            for p in payloads
        ]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(payload.data)) for payload in payloads]


class OwnConverter(DefaultPayloadConverter):
    pass


class Spy(Interceptor):
    def __init__(self):
        self.seen = []

    def intercept_activity(self, next):
        self.seen.append(activity.info().activity_type)
        return ActivityInboundInterceptor(next)


async def test_the_plugin_keeps_the_users_workflows_converter_codec_and_interceptors(rig):
    converter, spy = DataConverter(payload_converter_class=OwnConverter, payload_codec=Zipped()), Spy()
    client = await Client.connect(rig.address, data_converter=converter, plugins=[rig.plugin()])
    without_plugin = await Client.connect(rig.address, data_converter=converter)
    rig.model.script = FIX
    own = {"workflows": [Greeting], "activities": [shout]}
    async with (
        Worker(client, task_queue=rig.queue, interceptors=[spy], **own),
        Worker(client, task_queue=f"{rig.queue}-other", **own),
    ):
        run = await Outpost(without_plugin, task_queue=rig.queue).start("Fix the failing test.")
        assert (await run.result()).text == "Fixed."
        assert [event.kind async for event in run.events()][-1] == "closed"
        for read in (rig.outpost.attach(run.id).status, rig.outpost.attach(run.id).result):
            with pytest.raises(OutpostError, match="payload codec"):
                await read()
        rig.model.script = [Fault(401)]
        failed = await Outpost(without_plugin, task_queue=rig.queue).start("Fail.")
        assert "payload codec" in (await failure_of(rig.outpost.attach(failed.id))).message
        for queue in (rig.queue, f"{rig.queue}-other"):
            assert await client.execute_workflow(Greeting.run, "hi", id=queue, task_queue=queue) == "HI"

    assert client.data_converter.payload_converter_class is OwnConverter
    assert {"OutpostMakePlan", "OutpostRunTool", "shout"} <= set(spy.seen)
    assert b"failing" not in await rig.history_bytes(run) and "fix" not in run.id
    replayer = Replayer(workflows=[Greeting], data_converter=converter, plugins=[rig.plugin(agents={})])
    await replayer.replay_workflow(await run.handle.fetch_history())


async def test_the_plugin_works_on_the_worker_alone_and_each_activity_has_a_readable_summary(rig):
    async with Worker(rig.client, task_queue=rig.queue, plugins=[rig.plugin()]):
        run = await rig.start(FIX)
        await run.result()

    summaries = await rig.summaries(run)
    assert summaries[2:5] == ["Step 1: ask the model", "read_file: calc.py", "search: add"]
    assert "shell: python3 test_calc.py && git commit -qam 'Fix add'" in summaries


async def test_under_a_codec_a_childs_id_holds_no_word_of_its_brief(rig):
    rig.model.script = [Reply('{"count": 3}')]
    converter = DataConverter(payload_codec=Zipped())
    client = await Client.connect(rig.address, data_converter=converter, plugins=[rig.plugin()])
    async with Worker(client, task_queue=rig.queue, workflows=[Counting], build_id="test"):
        parent = await client.start_workflow(Counting.run, id=rig.queue, task_queue=rig.queue)
        assert await parent.result() == 3
    events = (await parent.fetch_history()).events
    ids = {event.start_child_workflow_execution_initiated_event_attributes.workflow_id for event in events}
    assert [id.partition("-")[0] for id in ids if id] == ["dispatch"]
