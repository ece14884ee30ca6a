import os
import signal
from collections import Counter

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
# Where `make temporal` puts the server, so that pytest finds it when started by hand too.
os.environ["PATH"] += os.pathsep + str(needs.TOOLS / "temporal/bin")


def _needs_of(item):
    names = [name for mark in item.iter_markers("needs") for name in mark.args]
    for name in names:
        if name not in needs.NEEDS:
            known = ", ".join(needs.NEEDS)
            raise pytest.UsageError(f"{item.nodeid} has the unknown need {name!r}. Use one of: {known}.")
    return names


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "cluster: given to each test that needs kubernetes, for `-m` to select"
    )


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects, so that `-m "not needs"` sees the marks added here.
def pytest_collection_modifyitems(items):
    for item in items:
        if "address" in item.fixturenames:
            item.add_marker(pytest.mark.needs("temporal"))
        if "kubernetes" in _needs_of(item):
            item.add_marker(pytest.mark.cluster)
        if reason := needs.missing(_needs_of(item)):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with needs.declared(_needs_of(item)):
        return (yield)


def pytest_terminal_summary(terminalreporter):
    """Say once for each missing need how many tests it kept from running, and how to get it."""
    reasons = Counter()
    for report in terminalreporter.stats.get("skipped", ()):
        _path, _line, reason = report.longrepr
        reasons.update(reason.removeprefix("Skipped: ").splitlines())
    if reasons:
        terminalreporter.section("skipped tests")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:4} skipped. {reason}")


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


@pytest.fixture(scope="session")
def forge(tmp_path_factory):
    """A Gitea, and the tokens of its users."""
    from tests.rig.forge import USERS
    from tests.rig.gitea import gitea_server

    with gitea_server(tmp_path_factory.mktemp("forge")) as gitea:
        yield gitea, {name: gitea.add_user(name) for name in USERS}


@pytest.fixture
def project(forge, rig, monkeypatch):
    from tests.rig.forge import Project

    project = Project(*forge, rig.repo)
    monkeypatch.setenv("FORGE_TOKEN", project.tokens["bot"])
    return project
