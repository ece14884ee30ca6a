"""`bootstrap` in a pod, which is sent its copy of the CLI."""

import asyncio

import pytest

from tests.rig import needs
from tests.rig.clis import CLAUDE
from tests.rig.npm_registry import NpmRegistry
from tests.rig.pods import Pods
from tests.rig.rig import DONE


@pytest.mark.slow
@pytest.mark.needs("kubernetes", "agents")
async def test_a_worker_that_takes_over_a_pod_uses_the_cli_that_the_lost_one_installed(rig):
    pods, latch = Pods(rig), rig.latch()
    registry = rig.enter_context(NpmRegistry(rig.folder / "registry"))
    for package in needs.TOOLS.glob("agents/node_modules/@anthropic-ai/claude-code-linux-*"):
        await asyncio.to_thread(registry.publish, package)
    agent = CLAUDE.table(rig, bootstrap=True, sandbox=pods.table(gateway=pods.gateway, memory="1g"))
    del agent["binary"]
    # The failed check makes the second worker start the CLI again.
    shop = {"path": rig.repo.path, "check": "test -e second", "check_rounds": 1}
    config = {"repositories": {"shop": shop}, "environment": registry.environment}
    first = pods.worker("first", agent, **config)
    await pods.start_gateway("first")

    script = [CLAUDE.shell(f"{latch.command}; touch first"), DONE, CLAUDE.shell("touch second"), DONE]
    run = await rig.start(script)
    await latch.reached()
    await pods.lose("first", first)
    registry.status = 404
    pods.worker("second", agent, **config)
    latch.open()
    result = await run.result()

    assert {"first", "second"} < set(rig.repo.files(result.branch))
    assert (latch.starts, registry.downloads, result.check.exit_code) == (1, 1, 0)
