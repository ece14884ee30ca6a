"""The manual's example of a sandbox that shares no folder with the worker."""

import os

import pytest

from examples.remote_sandbox import RemoteDocker
from outpost_temporal.testing import check_sandbox
from tests.rig import docker
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, FIX, shell
from tests.rig.waiting import Gate

pytestmark = pytest.mark.needs("docker")


@pytest.fixture
def image():
    return os.environ["OUTPOST_TEST_IMAGE"]


async def test_the_example_passes_the_suite_for_sandboxes(image):
    await check_sandbox(RemoteDocker(image))


async def test_the_suite_refuses_a_sandbox_that_another_host_could_not_find(image):
    opened_by = {}

    class Forgetful(RemoteDocker):
        async def open(self, site):
            if opened_by.setdefault(site.name, site.root) != site.root:
                await self.close(site)
            await super().open(site)

    with pytest.raises(AssertionError, match="find the sandbox by the site's name"):
        await check_sandbox(Forgetful(image))


async def test_a_dispatch_in_the_example_goes_on_from_its_checkpoint_when_the_container_is_removed(
    rig, image
):
    gate = Gate()
    await rig.serve(sandbox=RemoteDocker(image))
    run = await rig.start([shell("touch early"), shell("true", pause=gate), *FIX[:-1], DONE, DONE])
    await gate.reached()
    name = (await run.status()).journal
    docker.engine().containers.get(name).remove(force=True)
    gate.open()
    result = await run.result()

    assert rig.repo.show(result.branch, "calc.py") == FIXED and "early" in rig.repo.files(result.branch)
    assert any("last checkpoint" in warning for warning in result.warnings)
    assert docker.engine().containers.list(all=True, filters={"name": name}) == []
