"""A worker runs for weeks, so a cancelled command must give back every file descriptor."""

from contextlib import suppress

import psutil
import pytest

from tests.rig import docker
from tests.rig.adapters import MYCLI
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import until

CANCELS = 6


@pytest.mark.parametrize(
    ("engine", "kind"),
    [
        ("loop", "host"),
        pytest.param("cli", "host", marks=pytest.mark.slow),
        pytest.param("loop", "docker", marks=[pytest.mark.needs("docker"), pytest.mark.slow]),
        pytest.param("cli", "docker", marks=[pytest.mark.needs("docker"), pytest.mark.slow]),
    ],
)
async def test_dispatches_cancelled_in_a_command_leave_the_worker_no_descriptors(rig, engine, kind):
    tables = {
        "loop": rig.table(),
        "cli": {"cli": "tests.rig.adapters:Resumable", "binary": MYCLI, "requires_approval": False},
    }
    config = {}
    if kind == "docker":
        mount = {"source": MYCLI, "target": MYCLI, "read_only": True}
        config = {"sandbox": docker.sandbox_table(rig, mount), "environment": docker.environment()}
    worker = psutil.Process(rig.spawn(agents=tables, **config).process.pid)

    async def cancel_one():
        latch = rig.latch()
        run = await rig.start([shell(latch.command)], brief=latch.command, agent=engine)
        await latch.reached()
        await run.cancel()
        assert (await run.result()).outcome == "cancelled"

    if kind == "docker":  # Its client keeps a connection for each of the last 25 URLs. This fills that cache.
        await rig.run([calls(*[("shell", {"command": "true"})] * 25), DONE], agent="loop")
    await cancel_one()  # The first one opens the connections that all of them share.
    # A pool may keep a few more connections. A leak would cost one descriptor for each cancel.
    allowed = worker.num_fds() + CANCELS // 2
    for _ in range(CANCELS):
        await cancel_one()

    with suppress(TimeoutError):
        await until(lambda: worker.num_fds() <= allowed, timeout_s=20)
    assert worker.num_fds() <= allowed, (worker.open_files(), worker.net_connections("all"))
