import os
import signal

import pytest
import pytest_asyncio
from hypothesis import HealthCheck, settings
from temporalio.client import Client

from tests.rig import needs
from tests.rig.server import start_server

pytest.register_assert_rewrite("tests.rig.rig")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# A shell starts its background jobs deaf to Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        declared = [name for mark in item.iter_markers("needs") for name in mark.args]
        if reason := needs.missing(declared):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("OUTPOST_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped where nothing may be: {report.longrepr}"
    return report


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def address():
    async with await start_server() as server:
        yield server.client.service_client.config.target_host


@pytest.fixture
async def rig(address, tmp_path):
    from tests.rig.rig import Rig

    async with Rig(await Client.connect(address), tmp_path) as rig:
        yield rig
