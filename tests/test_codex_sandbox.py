"""On the host nothing else confines Codex, so its own sandbox has to stay on."""

import tempfile
from pathlib import Path

import pytest

from outpost_temporal import Continuation
from tests.rig.clis import CODEX
from tests.rig.rig import DONE


@pytest.fixture
def outside():
    """A writable folder that is not under /tmp, where Codex's sandbox allows writes."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.mark.needs("agents")
async def test_codex_on_the_host_cannot_write_outside_its_workspace_or_use_the_network(rig, outside):
    CODEX.spawn(rig)
    port = rig.model.url.rpartition(":")[2]
    connect = f"python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'"
    attempts = f"touch {outside}/file; echo write=$? >> log; {connect}; echo connect=$? >> log"
    rig.model.script = lambda seen: DONE if seen.step % 2 else CODEX.shell(attempts)
    refused = ["write=1", "connect=1"]

    first = await rig.start()
    assert rig.repo.show((await first.result()).branch, "log").split() == refused
    for fork in (True, False):
        later = await rig.run(brief="Again.", continuation=Continuation(dispatch=first.id, fork=fork))
        assert rig.repo.show(later.branch, "log").split() == refused * 2
    assert list(outside.iterdir()) == []
