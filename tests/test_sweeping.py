"""The sweep outlives its own faults, takes only what has ended, and a state folder has one host."""

import asyncio
import shutil
import uuid

import pytest
import structlog
from temporalio.api.workflowservice.v1 import PauseWorkflowExecutionRequest, UnpauseWorkflowExecutionRequest

from outpost_temporal import OutpostError
from outpost_temporal.activities.sweep import has_ended
from outpost_temporal.host import identity, saving
from outpost_temporal.host.host import Host
from outpost_temporal.host.observers import Observers
from tests.rig import server
from tests.rig.rig import DONE, Rig, shell
from tests.rig.waiting import until


@pytest.mark.parametrize("fault", ["raises", "hangs"])
async def test_a_sweep_that_fails_or_hangs_keeps_no_other_dispatch_from_being_swept(rig, monkeypatch, fault):
    latch, save, stuck = rig.latch(), saving.save, []

    def fail(*_):
        raise OSError("Broken.")

    async def misbehave(*_):
        await (asyncio.Event().wait() if fault == "hangs" else fail())

    async def save_all_but_the_first(dispatch, call):
        stuck.append(dispatch)
        return await (misbehave() if dispatch is stuck[0] else save(dispatch, call))

    monkeypatch.setattr(saving, "save", save_all_but_the_first)
    monkeypatch.setattr(Host, "empty_trash", misbehave)
    monkeypatch.setattr(Observers, "resume", fail)
    await rig.serve(sweep_s=0.2)
    first, second = [await rig.start([shell(f"touch kept; {latch.command}"), DONE]) for _ in range(2)]
    await latch.reached(2)
    await first.handle.terminate()
    await until(lambda: stuck)
    await second.handle.terminate()
    await until(lambda: len(rig.clones()) == 1)
    assert "kept" in rig.repo.files(f"outpost/{second.id}")


async def test_the_sweep_stops_processes_while_the_store_is_down_and_saves_when_it_is_back(rig):
    latch, store = rig.latch(), rig.folder / "shared"
    await rig.serve(store=store.as_uri(), sweep_s=0.2)
    run = await rig.start([shell(f"touch kept; {latch.command}"), DONE])
    await latch.reached()
    tree, tenure = await rig.process_tree(run), next(store.glob("*/tenure"))
    tenure.rename(rig.folder / "away")
    tenure.mkdir()  # In the place of the record that says whose the dispatch is, which then cannot be read.
    await run.handle.terminate()
    await until(lambda: not rig.alive(tree))
    assert rig.clones()
    tenure.rmdir()
    (rig.folder / "away").rename(tenure)
    await until(lambda: not rig.clones())
    assert "kept" in rig.repo.files(f"outpost/{run.id}")


@pytest.mark.needs("temporal")
async def test_a_paused_workflow_is_not_swept(tmp_path, monkeypatch):
    pausing = ["--dynamic-config-value", "frontend.WorkflowPauseEnabled=true"]
    monkeypatch.setattr(server, "UNTHROTTLED", [*server.UNTHROTTLED, *pausing])
    async with await server.start_server() as temporal, Rig(temporal.client, tmp_path) as rig:
        latch, service = rig.latch(), rig.client.workflow_service
        await rig.serve(sweep_s=0.05)
        run = await rig.start([shell(f"{latch.command}; touch later"), DONE])
        await latch.reached()
        which = {"namespace": rig.client.namespace, "workflow_id": run.id}
        await service.pause_workflow_execution(
            PauseWorkflowExecutionRequest(**which, request_id=str(uuid.uuid4()))
        )
        with structlog.testing.capture_logs() as logs:
            for _ in range(20):
                assert not await has_ended(rig.client, run.id, run.handle.first_execution_run_id)
        await service.unpause_workflow_execution(
            UnpauseWorkflowExecutionRequest(**which, request_id=str(uuid.uuid4()))
        )
        latch.open()
        assert "later" in rig.repo.files((await run.result()).branch) and "sweep" not in str(logs)


def test_a_copy_of_a_state_folder_is_refused_until_it_is_told_to_take_over(tmp_path):
    (state := tmp_path / "state").mkdir()
    name = identity.host_id(state)
    copy = shutil.copytree(state, tmp_path / "copy")
    with pytest.raises(OutpostError, match=f"is a copy of {state}"):
        identity.host_id(copy)
    assert identity.host_id(state.rename(tmp_path / "renamed")) == name
    (copy / identity.PLACE).unlink()
    assert identity.host_id(copy) == name

    backup = shutil.copytree(copy, tmp_path / "backup")
    shutil.rmtree(copy)
    assert identity.host_id(backup.rename(copy)) == name


def test_a_disk_image_on_another_machine_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_machine", lambda: "first")
    name = identity.host_id(tmp_path)
    monkeypatch.setattr(identity, "_machine", lambda: "second")
    with pytest.raises(OutpostError, match="is a copy"):
        identity.host_id(tmp_path)
    (tmp_path / "host-id").unlink()
    assert identity.host_id(tmp_path) != name
