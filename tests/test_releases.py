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

RELEASES = sorted(Path(__file__).parent.glob("releases/[0-9]*"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
each_engine = pytest.mark.parametrize("engine", ["loop", "cli"])


def recorded(release, name):
    histories = json.loads(gzip.decompress((release / name).read_bytes()))
    return [WorkflowHistory.from_json(id, history) for id, history in histories]


async def replay(histories):
    replayer = Replayer(workflows=[], plugins=[OutpostPlugin()])
    for history in histories:
        await replayer.replay_workflow(history)


@each_release
async def test_its_histories_replay(release):
    histories = recorded(release, "histories.json.gz")
    await replay(histories)
    assert {"governed", "cli", "cancelled", "live"} < {history.workflow_id for history in histories}


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
async def test_its_histories_of_later_features_replay(release):
    histories = recorded(release, "features.json.gz")
    await replay(histories)
    kinds = {
        each.events[0].workflow_execution_started_event_attributes.workflow_type.name for each in histories
    }
    assert kinds == {"OutpostDispatch", "OutpostPullRequest", "OutpostNotice"}


async def replayed_wait(release, id):
    """The events of one dispatch in `waits.json.gz`, which has replayed and is known to have succeeded."""
    (history,) = (each for each in recorded(release, "waits.json.gz") if each.workflow_id == id)
    await replay([history])
    (result,) = history.events[-1].workflow_execution_completed_event_attributes.result.payloads
    assert json.loads(result.data)["outcome"] == "succeeded"
    return history.events


def of_kind(events, kind):
    """The attributes of the events of one kind, such as "timer_started"."""
    field = f"{kind}_event_attributes"
    return [getattr(event, field) for event in events if event.HasField(field)]


def split_at(events, kind):
    """The events before and after the only one of its kind."""
    (at,) = (at for at, event in enumerate(events) if of_kind([event], kind))
    return events[:at], events[at + 1 :]


def asks_the_agent(events):
    names = {each.activity_type.name for each in of_kind(events, "activity_task_scheduled")}
    return bool(names & {"OutpostAskModel", "OutpostRunTurn"})


@each_engine
@each_release
async def test_its_move_between_hosts_replays(release, engine):
    events = await replayed_wait(release, f"moved-{engine}")
    scheduled = of_kind(events, "activity_task_scheduled")
    opened_on = [each.task_queue.name for each in scheduled if each.activity_type.name == "OutpostOpen"]
    assert [queue.partition("@")[2] for queue in opened_on] == ["first", "second"]
    assert of_kind(events, "activity_task_timed_out")
    assert of_kind(events, "activity_task_completed")[-1].identity.split()[0] == "second"


@each_engine
@each_release
async def test_its_wait_for_a_quota_replays(release, engine):
    before, after = split_at(await replayed_wait(release, f"quota-{engine}"), "timer_fired")
    results = [
        json.loads(each.result.payloads[0].data) for each in of_kind(before, "activity_task_completed")
    ]
    assert [each for each in results if "usage" in each][-1]["failure"]["code"] == "quota"
    assert asks_the_agent(after)


@each_engine
@each_release
async def test_its_pause_for_a_budget_replays(release, engine):
    events = await replayed_wait(release, f"budget-{engine}")
    (raised,) = (
        at
        for at, event in enumerate(events)
        if event.workflow_execution_signaled_event_attributes.signal_name == "set_budget"
    )
    memo = of_kind(events[:raised], "workflow_properties_modified")[-1].upserted_memo
    assert "awaiting_budget" in str(memo)
    assert asks_the_agent(events[:raised]) and asks_the_agent(events[raised:])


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


@each_release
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
