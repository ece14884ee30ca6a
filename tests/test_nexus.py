"""The Nexus service, called from a second namespace through a real endpoint."""

import asyncio
import dataclasses
import uuid
from contextlib import closing, suppress

import nexusrpc
import pytest
from google.protobuf.duration_pb2 import Duration
from temporalio import exceptions, nexus
from temporalio.api.nexus.v1 import EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.service import RPCError
from temporalio.worker import Interceptor, NexusOperationInboundInterceptor, Worker

from outpost_temporal import Budget, Pool
from tests.rig.nexus_caller import Plain, Typed
from tests.rig.rig import DONE, shell
from tests.rig.waiting import status_when, until


class Team:
    """A namespace with a worker of its own, and an endpoint that leads to the rig's queue."""

    def __init__(self, rig):
        self.rig = rig

    async def set_up(self):
        rig, name = self.rig, "other-team"
        with suppress(RPCError):  # An earlier test has made it.
            retention = Duration(seconds=86_400)
            await rig.client.workflow_service.register_namespace(
                RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period=retention)
            )
        self.client = await Client.connect(rig.address, namespace=name)
        self.endpoint = await self.new_endpoint()
        worker = Worker(self.client, task_queue=rig.queue, workflows=[Typed, Plain], build_id="test")
        await rig.enter_async_context(worker)

    async def new_endpoint(self):
        target = EndpointTarget.Worker(namespace=self.rig.client.namespace, task_queue=self.rig.queue)
        spec = EndpointSpec(name=f"agents-{uuid.uuid4().hex[:6]}", target=EndpointTarget(worker=target))
        await self.rig.client.operator_service.create_nexus_endpoint(CreateNexusEndpointRequest(spec=spec))
        return spec.name

    async def start(self, caller, argument, endpoint=None):
        arguments = [endpoint or self.endpoint, argument]
        return await self.client.start_workflow(
            caller.run, args=arguments, id=uuid.uuid4().hex, task_queue=self.rig.queue
        )

    async def run(self, caller, argument, endpoint=None):
        return await (await self.start(caller, argument, endpoint)).result()

    async def dispatch_of(self, handle):
        async def token():
            pending = (await handle.describe()).raw_description.pending_nexus_operations
            return pending and pending[0].operation_token

        return self.rig.outpost.attach(nexus.WorkflowHandle.from_token(await until(token)).workflow_id)


@pytest.fixture
async def team(rig):
    team = Team(rig)
    await team.set_up()
    return team


class Meddling(Interceptor):
    """Stands between Temporal and the handler, to lose an answer or change a token."""

    def __init__(self):
        self.after_start = None
        self.token = None
        self.starts, self.cancel_errors = [], []

    def intercept_nexus_operation(self, next):
        meddling = self

        class Inbound(NexusOperationInboundInterceptor):
            async def execute_nexus_operation_start(self, input):
                meddling.starts.append(None)
                started = await super().execute_nexus_operation_start(input)
                meddling.starts[-1] = nexus.WorkflowHandle.from_token(started.token).workflow_id
                if meddling.after_start:
                    await meddling.after_start()
                return started

            async def execute_nexus_operation_cancel(self, input):
                try:
                    changed = dataclasses.replace(input, token=meddling.token or input.token)
                    await super().execute_nexus_operation_cancel(changed)
                except nexusrpc.HandlerError as error:
                    meddling.cancel_errors.append(error)
                    raise

        return Inbound(next)


async def serve(rig, agent=None, handlers=(), **settings):
    meddling = Meddling()
    client = await Client.connect(rig.address, plugins=[rig.plugin(agent, **settings)])
    options = {"interceptors": [meddling], "nexus_service_handlers": handlers, "build_id": "test"}
    await rig.enter_async_context(Worker(client, task_queue=rig.queue, **options))
    return meddling


@nexusrpc.handler.service_handler
class Greeter:
    @nexusrpc.handler.sync_operation
    async def greet(self, ctx: nexusrpc.handler.StartOperationContext, name: str) -> str:
        return name


@nexusrpc.handler.service_handler(name="Outpost")
class OwnOutpost(Greeter):
    pass


async def test_a_result_and_a_failure_reach_the_other_namespace_with_their_branch(rig, team):
    await serve(rig, handlers=[Greeter()], max_history_events=20)
    rig.model.script = [shell("touch kept"), shell("true"), DONE]

    done = await team.run(Typed, {})
    assert done["text"] == "Done." and "kept" in rig.repo.files(done["branch"])
    failed = await team.run(Typed, {"budget": {"total": 1}})
    assert failed["code"] == "budget" and "kept" in rig.repo.files(failed["branch"])


async def test_a_bad_request_fails_at_its_first_attempt_and_starts_nothing(rig, team):
    meddling = await serve(rig)
    bad = {
        "did you mean 'brief'": {"breif": "Fix it."},
        "unknown key 'carried'": {"brief": "Fix it.", "carried": {}},
        "should be an object": "Fix it.",
        "Nexus takes none": {"brief": "Fix it.", "continuation": {"dispatch": "ours"}},
    }
    for words, request in bad.items():
        with pytest.raises(WorkflowFailureError) as raised:
            await team.run(Plain, request)
        error = raised.value.cause.cause
        assert error.type == nexusrpc.HandlerErrorType.BAD_REQUEST and words in error.message
    refused = await team.run(Typed, {"continuation": "ours"})
    assert refused["code"] == "configuration" and "branch.name" in refused["message"]
    assert meddling.starts == [None] * 5


async def test_a_start_that_is_retried_after_continue_as_new_starts_one_dispatch(rig, team):
    meddling, latch = await serve(rig, max_history_events=20), rig.latch()
    rig.model.script = [shell("true"), shell("true"), shell(latch.command), DONE]

    async def lose_the_answer():
        meddling.after_start = None
        await latch.reached()
        raise nexusrpc.HandlerError("Lost.", type=nexusrpc.HandlerErrorType.UNAVAILABLE)

    meddling.after_start = lose_the_answer
    caller = await team.start(Plain, {"brief": "Fix it."})
    run = await team.dispatch_of(caller)
    described = await run.handle.describe()
    assert described.run_id != described.raw_info.first_run_id
    latch.open()

    assert (await caller.result())["outcome"] == "succeeded"
    assert len(meddling.starts) > 1 and set(meddling.starts) == {run.id} and latch.starts == 1


async def test_a_cancelled_caller_waits_until_the_work_is_saved(rig, team):
    await serve(rig)
    latch = rig.latch()
    rig.model.script = [shell(f"touch kept; {latch.command}")]
    caller = await team.start(Typed, {"branch": "theirs"})
    await latch.reached()
    await caller.cancel()
    with pytest.raises(WorkflowFailureError) as raised:
        await caller.result()
    assert isinstance(raised.value.cause, exceptions.CancelledError) and "kept" in rig.repo.files("theirs")


@pytest.mark.parametrize("ending", ["cancel", "terminate"])
async def test_a_dispatch_that_its_owners_stop_is_an_error_to_the_caller(rig, team, ending):
    await serve(rig, rig.agent(requires_approval=True))
    caller = await team.start(Typed, {})
    await getattr((await team.dispatch_of(caller)).handle, ending)()
    assert (await caller.result())["code"] == "process"


async def test_keys_pools_and_tokens_reach_nothing_outside_their_endpoint(rig, team):
    meddling = await serve(rig, agents={"coder": rig.agent(), "waits": rig.agent(requires_approval=True)})
    request = {"agent": "coder", "idempotency_key": rig.queue}
    await rig.run(brief="Fix it.", **request)
    for endpoint, requests in ((team.endpoint, 2), (team.endpoint, 2), (await team.new_endpoint(), 3)):
        assert (await team.run(Typed, request, endpoint))["text"] == "Done."
        assert len(rig.model.requests) == requests

    ours = await rig.start(agent="waits", budget=Budget(pool=Pool(name="night", total=5)))
    caller = await team.start(Typed, {"agent": "waits", "budget": {"pool": {"name": "night", "total": 9}}})
    theirs = await team.dispatch_of(caller)
    status = await status_when(theirs, phase="awaiting_approval")
    assert status.budget.pool.name == f"nexus/{team.endpoint}/night"
    meddling.token = nexus.WorkflowHandle(rig.client.namespace, ours.id).to_token()
    await caller.cancel()
    (error,) = await until(lambda: meddling.cancel_errors)
    assert error.type == nexusrpc.HandlerErrorType.NOT_FOUND
    assert (await ours.handle.describe()).status == WorkflowExecutionStatus.RUNNING
    for run in (ours, theirs):
        await run.handle.terminate()


async def test_a_users_service_of_the_same_name_does_not_keep_the_worker_from_starting(rig):
    await serve(rig, handlers=[OwnOutpost()])


# The end of the path of PollNexusTaskQueue as HTTP/2 compresses it, and the same with two letters swapped.
NEXUS_POLL = bytes.fromhex("8d67a28d25f36a378d1d765a5b4b")
UNKNOWN_METHOD = bytes.fromhex("8d67a28d25f36a378d1d765a52db")


async def test_a_worker_runs_dispatches_and_stops_polling_where_the_server_has_no_nexus(rig):
    """Temporal 1.31 has no switch for Nexus, so a proxy turns the poll into a method that the server lacks."""
    polls = []

    async def copy(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(2**20):
                polls.extend(range(data.count(NEXUS_POLL)))
                writer.write(data.replace(NEXUS_POLL, UNKNOWN_METHOD))

    async def connect(reader, writer):
        answers, requests = await asyncio.open_connection(*rig.address.split(":"))
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    with closing(await asyncio.start_server(connect, "127.0.0.1")) as proxy:
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        client = await Client.connect(address, plugins=[rig.plugin()])
        async with Worker(client, task_queue=rig.queue, build_id="test"):
            assert (await rig.run()).outcome == "succeeded"
    assert len(polls) == 1
