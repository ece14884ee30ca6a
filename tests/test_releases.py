"""What users stored with a release opens whole in this one."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import pytest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from outpost_temporal import OutpostPlugin
from outpost_temporal.domain.text import digest
from outpost_temporal.store.shared_journal import journal_of
from outpost_temporal.store.store import Store
from outpost_temporal.store.transcript import Transcripts
from tests.releases.record import SCRATCH, agents
from tests.rig.rig import DONE
from tests.rig.waiting import until

pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("releases/[0-9]*")), ids=lambda path: path.name
)


async def test_its_histories_replay(release):
    histories = json.loads(gzip.decompress((release / "histories.json.gz").read_bytes()))
    replayer = Replayer(workflows=[], plugins=[OutpostPlugin()])
    for id, history in histories:
        await replayer.replay_workflow(WorkflowHistory.from_json(id, history))
    assert {"governed", "cli", "cancelled", "live"} < {id for id, _ in histories}


async def adopt(rig, release):
    """Unpack its state folder and repository, as if this test's server and queue had been its own."""
    shutil.rmtree(rig.repo.path)
    with tarfile.open(release / "state.tar.gz") as archive:
        archive.extractall(rig.folder, filter="fully_trusted")
    request = DescribeNamespaceRequest(namespace=rig.client.namespace)
    namespace = (await rig.client.workflow_service.describe_namespace(request)).namespace_info.id
    (work,) = rig.state.glob("work/*")
    (live,) = work.rename(work.with_name(digest(namespace, rig.queue)[:8])).glob("[!.]*")
    (live / "objects").unlink()
    (live / "objects").symlink_to(rig.repo.path / ".git/objects")
    (live / "manifest.json").write_text(
        (live / "manifest.json").read_text().replace(str(SCRATCH), str(rig.folder))
    )
    for ending in list(rig.state.glob("shared/ended/*")):
        previous = json.loads(ending.read_text())["previous"]
        ending.rename(ending.with_name(digest(namespace, previous["transcript"].partition("-")[0])))


async def test_its_state_folder_is_swept_read_and_continued(rig, release):
    await adopt(rig, release)
    url = (rig.state / "shared").as_uri()
    await rig.serve(agents=agents(rig), store=url)
    await until(lambda: not rig.clones())
    assert {"checkpointed", "live"} < set(rig.repo.files("outpost/live"))

    await rig.run(lambda seen: DONE, brief="Go on.", continuation="continued")
    assert rig.last.prompts == ["Fix the failing test."] * 2 + ["Go on."]
    assert (await rig.run(brief="cat ~/.mycli/log", continuation="cli")).text == "Remembered\n"

    store = Store(rig.folder / "copies", url)
    for folder in rig.state.glob("shared/*-*"):
        assert (await journal_of(store, folder.name).read(0, wait_s=0)).events[-1].kind == "closed"
        for segment in folder.glob("[0-9]") if folder.name.startswith(("failed", "live")) else ():
            assert await Transcripts(store).messages(f"{folder.name}/{segment.name}")
