"""Losing a worker with its disk, a pod, the API server or the gateway, on a real cluster."""

import tarfile

import pytest

from outpost_temporal import Budget
from outpost_temporal.testing import Reply
from tests.rig import kubernetes
from tests.rig.clis import CLAUDE, CODEX, KEY
from tests.rig.pods import Pods
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.waiting import Gate, until
from tests.test_kubernetes import waiting_for

pytestmark = pytest.mark.needs("kubernetes")
with_agents = pytest.mark.needs("agents")


@with_agents
@pytest.mark.parametrize(
    "cli", [CLAUDE, pytest.param(CODEX, marks=pytest.mark.slow)], ids=lambda cli: cli.name
)
async def test_a_new_worker_picks_up_a_real_cli_in_its_pod_and_its_command_runs_once(rig, cli):
    pods, latch = Pods(rig), rig.latch()
    first = pods.worker("first", agent := pods.cli(cli))
    await pods.start_gateway("first")
    script = [
        cli.shell(f"env >../home/env; {latch.command}; echo once >>made"),
        cli.shell("cat ../home/env"),
        DONE,
    ]
    run = await rig.start([*script, DONE], budget=Budget(total=100_000))
    await latch.reached()
    await run.steer("Before the loss.")
    await until(lambda: list(rig.folder.glob("first/work/*/*/control/*.steer-0*")))
    (pod,) = pods.all()
    await pods.lose("first", first)
    pods.worker("second", agent)
    await until(lambda: list(rig.folder.glob("second/work/*/*/ready")))
    assert pods.all()[0]["metadata"]["uid"] == pod["metadata"]["uid"]
    latch.open()
    result = await run.result()

    assert (latch.starts, rig.repo.show(result.branch, "made").strip(), result.warnings) == (1, "once", [])
    told = "\n".join(rig.last.prompts + rig.last.results)
    assert told.count("Before the loss.") == 1 and "was lost" not in told and KEY not in told
    assert result.usage.complete and result.usage.input == 100 * len(rig.model.requests)
    events = [event async for event in run.events()]
    assert [event.kind for event in events].count("tool") == 2
    assert pods.all() == []


@pytest.mark.slow
async def test_a_new_worker_picks_up_the_loops_command_and_the_old_one_leaves_the_pod_alone(rig):
    pods, latch, later = Pods(rig), rig.latch(), rig.latch()
    agent = rig.table(sandbox=pods.table())
    repositories = {"shop": {"path": rig.repo.path, "setup": ["echo >>../home/setups"]}}
    first = pods.worker("first", agent, repositories=repositories)
    script = [
        shell(f"touch made; {latch.command}; echo ended"),
        shell(f"{later.command}; wc -l <../home/setups"),
    ]
    run = await rig.start([*script, DONE])
    await latch.reached()
    await first.stop()
    pods.worker("second", agent, repositories=repositories)
    latch.open()
    await later.reached()
    pods.worker("first", agent, repositories=repositories)
    await until(lambda: not list(rig.folder.glob("first/work/*/[!.]*")))
    later.open()
    result = await run.result()
    assert [text.strip() for text in rig.last.results] == ["ended", "1"] and (latch.starts, later.starts) == (
        1,
        1,
    )
    assert "made" in rig.repo.files(result.branch) and result.warnings == [] and pods.all() == []


@pytest.mark.parametrize("has_store", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_a_deleted_pod_is_replaced_from_the_last_checkpoint(rig, has_store):
    pods, latch = Pods(rig), rig.latch()
    await rig.serve(sandbox=pods.sandbox(), store=pods.store if has_store else None, capacity=1)
    commit = "touch committed && git add . && git commit -qm Early && touch draft"
    run = await rig.start([shell(commit), shell(f"touch late; {latch.command}"), shell("ls"), DONE])
    await latch.reached()
    pods.kubectl("delete", "pod", pods.name)
    result = await run.result()

    assert (
        "outcome is unknown" in rig.last.results[1]
        and "was lost" in rig.last.prompts[-1]
        and latch.starts == 1
    )
    assert {"committed", "draft", "late"} & set(rig.repo.files(result.branch)) == {"committed", "draft"}
    assert result.commits[0].subject == "Early"
    assert any("was deleted" in warning and "last checkpoint" in warning for warning in result.warnings)
    assert pods.all() == []
    await rig.assert_nothing_left(run)


@with_agents
async def test_a_real_cli_whose_pod_is_deleted_mid_turn_resumes_and_its_spend_is_exact(rig):
    pods, latch = Pods(rig), rig.latch()
    pods.worker("first", pods.cli(CLAUDE), checkpoint_s=1)
    await pods.start_gateway("first")

    def script(seen):
        if any("was lost" in prompt for prompt in seen.prompts):
            return Reply("Resumed.")
        return CLAUDE.shell(latch.command if seen.results else "touch early")

    run = await rig.start(script, budget=Budget(total=100_000))
    await latch.reached()
    records = lambda: [file.stat().st_mtime for file in rig.folder.glob("shared store/*/1.so-far")]  # noqa: E731
    for _ in range(2):  # The second of these checkpoints began after the command did.
        await until(lambda before=records(): records() != before)  # noqa: B008
    pods.kubectl("delete", "pod", pods.name)
    result = await run.result()

    assert result.text == "Resumed." and "early" in rig.repo.files(result.branch) and latch.starts == 1
    assert rig.last.results and result.usage.complete and result.usage.input == 100 * len(rig.model.requests)


async def test_a_dispatch_waits_for_the_api_server_and_loses_nothing(rig):
    pods, latch = Pods(rig), rig.latch()
    await rig.serve(sandbox=pods.sandbox())
    run = await rig.start([shell(f"{latch.command}; echo ended | tee made"), DONE])
    await latch.reached()
    async with kubernetes.api_server_stopped():
        await waiting_for(run, "API server")
        latch.open()
    result = await run.result()
    assert (rig.last.results[0].strip(), latch.starts, result.warnings) == ("ended", 1, [])
    assert "made" in rig.repo.files(result.branch)


@pytest.mark.parametrize(
    "gone",
    ["worker", pytest.param("nothing", marks=pytest.mark.slow), pytest.param("both", marks=pytest.mark.slow)],
)
async def test_a_terminated_dispatch_has_its_work_saved_and_its_pod_removed(rig, gone):
    pods, latch = Pods(rig), rig.latch()
    first = pods.worker("first", agent := rig.table(sandbox=pods.table()))
    run = await rig.start([shell("touch early"), shell(f"touch late; {latch.command}"), DONE])
    await latch.reached()
    if gone != "nothing":
        await pods.lose("first", first)
    await run.handle.terminate()
    if gone == "both":
        pods.kubectl("delete", "pod", pods.name)
    pods.worker("second", agent)
    await until(lambda: list(rig.folder.glob("shared store/ended/*")))

    files = set(rig.repo.files(f"outpost/{run.id}"))
    assert {"early", "late"} & files == ({"early"} if gone == "both" else {"early", "late"})
    assert pods.all() == [] and not list(rig.folder.glob("shared store/sandboxes/*/*"))


@pytest.mark.slow
@with_agents
async def test_the_gateway_holds_a_cli_to_its_budget_with_no_worker_and_across_its_own_restart(rig):
    pods, gate = Pods(rig), Gate()
    first = pods.worker("first", agent := pods.cli(CLAUDE))
    gateway = await pods.start_gateway("first")
    run = await rig.start(lambda seen: CLAUDE.shell("true", pause=gate), budget=Budget(input=1000))
    await gate.reached()
    await pods.lose("first", first)
    gateway.terminate()
    gate.open()
    await until(lambda: gateway.poll() is not None)
    await pods.start_gateway("first")
    await until(
        lambda: any(
            b"over_budget" in file.read_bytes() for file in rig.folder.glob("shared*/*/*/spend-*/[!.]*")
        )
    )
    assert len(rig.model.requests) == 1  # Its first slice is a tenth of the budget.

    pods.worker("second", agent)
    error = await failure_of(run)
    assert error.code == "budget" and error.result.usage.input == 100 * len(rig.model.requests) == 1000
    assert error.result.usage.complete


@pytest.mark.slow
async def test_a_command_that_runs_out_of_memory_is_reported_and_the_files_remain(rig):
    pods = Pods(rig)
    await rig.serve(sandbox=pods.sandbox(memory="64m"))
    result = await rig.run([shell("touch early; python3 -c \"b'x' * 2**29\""), shell("ls"), DONE])
    killed, listed = rig.last.results
    assert "137" in killed and "early" in listed and "early" in rig.repo.files(result.branch)


async def test_a_full_workspace_is_a_clear_failure_with_the_files_kept(rig):
    pods = Pods(rig, restricted=True)
    small = {"name": "outpost", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}
    await rig.serve(sandbox=pods.sandbox(pod={"volumes": [small]}))
    error = await rig.fail([shell("echo kept >early"), shell("head -c 9000000 /dev/urandom >big"), DONE])

    assert "No space left" in rig.last.results[1]
    assert error.code == "workspace" and "No space left" in error.message and pods.all() == []
    with tarfile.open(next(rig.state.glob("work/*/*/workspace/*.tar"))) as tar:
        assert tar.extractfile("workspace/early").read() == b"kept\n"
