"""The plugin on workers that use Temporal's Worker Versioning."""

import pytest
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerDeploymentConfig

from tests.rig.rig import DONE, shell
from tests.rig.waiting import until

pytestmark = pytest.mark.needs("temporal")


def versioned_worker(rig, build):
    version = WorkerDeploymentVersion(deployment_name=rig.queue, build_id=build)
    return Worker(
        rig.client,
        task_queue=rig.queue,
        plugins=[rig.plugin(state_dir=rig.folder / build)],
        deployment_config=WorkerDeploymentConfig(version, True, VersioningBehavior.PINNED),
    )


async def make_current(rig, build):
    request = SetWorkerDeploymentCurrentVersionRequest(
        namespace=rig.client.namespace, deployment_name=rig.queue, build_id=build
    )

    async def accepted():
        try:
            return await rig.client.workflow_service.set_worker_deployment_current_version(request)
        except RPCError:  # The server knows a version only once its worker has polled.
            return None

    await until(accepted, timeout_s=30)


async def build_of(run):
    info = (await run.handle.describe()).raw_description.workflow_execution_info
    return info.versioning_info.deployment_version.build_id


async def test_a_coordinator_goes_on_on_the_new_version_once_the_old_one_is_drained(rig):
    latch = rig.latch()
    async with versioned_worker(rig, "new"):
        async with versioned_worker(rig, "old"):
            await make_current(rig, "old")
            first = await rig.start([shell(latch.command), DONE], idempotency_key="once")
            await latch.reached()
            await make_current(rig, "new")
            latch.open()
            result = await first.result()
        repeated = await rig.start(idempotency_key="once")
        assert (await repeated.result()).branch == result.branch

    assert [await build_of(first), await build_of(repeated)] == ["old", "new"]
    assert latch.starts == 1


async def test_a_coordinator_from_an_unversioned_worker_goes_on_a_versioned_one(rig):
    async with Worker(rig.client, task_queue=rig.queue, plugins=[rig.plugin()], build_id="test"):
        result = await rig.run(idempotency_key="once")
    async with versioned_worker(rig, "new"):
        await make_current(rig, "new")
        assert (await rig.run(idempotency_key="once")).branch == result.branch
    assert len(rig.model.requests) == 1
