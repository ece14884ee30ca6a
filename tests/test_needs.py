"""The declarations of what a test needs."""

import pytest

from tests.rig import docker, kubernetes, needs, release
from tests.rig.clis import CLAUDE, modules
from tests.rig.s3 import S3
from tests.rig.server import start_server


@pytest.mark.parametrize(
    ("need", "use"),
    [
        ("agents", modules),
        ("agents", lambda: CLAUDE.binary),
        ("docker", docker.sandbox_table),
        ("docker", docker.environment),
        ("kubernetes", kubernetes.environment),
        ("kubernetes", lambda: kubernetes.kubectl("version")),
        ("release", lambda: release.program("pass")),
        ("s3", lambda: S3(folder=None)),
        ("temporal", start_server),
    ],
)
async def test_a_helper_refuses_a_test_that_has_not_declared_its_need(need, use):
    with pytest.raises(AssertionError, match=f"uses {need} without declaring it"):
        await use()


def test_a_missing_need_is_named_with_its_remedy_and_so_is_one_that_it_implies(monkeypatch):
    monkeypatch.setattr(needs, "is_met", lambda name: name == "s3")
    agents, loopback = needs.missing(["s3", "agents"]).splitlines()
    assert "make agents" in agents and loopback.startswith("Needs loopback")
    with needs.declared(["agents"]), pytest.raises(RuntimeError, match="make agents"):
        modules()
