"""More than one host: moving, fencing, capacity, and a store or a disk that fails."""

import asyncio
import itertools
import shutil
import signal
import subprocess

import pytest
import structlog

from outpost_temporal import OutpostError, tool
from outpost_temporal.domain.calls import Address
from outpost_temporal.host.fence import Fence
from outpost_temporal.store.store import Store
from outpost_temporal.testing import Reply
from tests.rig.clis import CLAUDE, KEY
from tests.rig.rig import DONE, calls, shell
from tests.rig.s3 import S3
from tests.rig.server import free_port
from tests.rig.waiting import Gate, status_when, until


class Fleet:
    def __init__(self, rig, table=None, *, store=None, environment={}, **config):  # noqa: B006
        self._rig, self._table, self._environment = rig, table, environment
        store = store or (rig.folder / "shared store").as_uri()
        self._config = {"store": store, "host_timeout_s": 1, "sweep_s": 0.5, **config}

    def host(self, name):
        state, environment = self._rig.folder / name, self._environment
        return self._rig.spawn(
            self._table, name=name, state_dir=state, environment=environment, **self._config
        )

    async def lose(self, name, worker, run):
        await worker.stop()
        await self._rig.power_cut(run)
        shutil.rmtree(self._rig.folder / name)

    def clones(self, name):
        return list((self._rig.folder / name).glob("work/*/[!.]*"))


@pytest.mark.needs("s3")
async def test_a_dispatch_outlives_a_stalled_s3_server_and_the_loss_of_its_host(rig):
    s3 = await rig.enter_async_context(S3(rig.folder))
    setups, latch, gate = rig.folder / "setups", rig.latch(), Gate()
    repository = {"path": rig.repo.path, "setup": [f"echo >> {setups}; touch .env"]}
    fleet = Fleet(rig, store=s3.url, environment=s3.environment, repositories={"shop": repository})
    first = fleet.host("first")
    script = [
        shell(
            "head -c 300000 /dev/urandom > big && git add big && git commit -qm Big",
            text="First.",
            pause=gate,
        ),
        shell("echo draft > uncommitted; rm test_calc.py"),
        shell(latch.command),
        shell("git status --short; git log -1 --format=%s; ls .env"),
        DONE,
        DONE,
    ]
    run = await rig.start(script)

    async def collect():
        return [event async for event in run.events()]

    watching = asyncio.create_task(collect())
    await gate.reached()
    s3.process.send_signal(signal.SIGSTOP)
    gate.open()
    await run.steer("While the store is away.")
    await status_when(run, phase="running", step=0)
    s3.process.send_signal(signal.SIGCONT)
    await latch.reached()
    await fleet.lose("first", first, run)
    fleet.host("second")
    result = await run.result()

    assert "outcome is unknown" in rig.last.results[2] and "was lost" in rig.last.prompts[-1]
    assert rig.last.results[3].split("\n") == ["D  test_calc.py", "A  uncommitted", "Big", ".env"]
    assert (latch.starts, setups.read_text(), len(rig.model.requests)) == (1, "\n\n", 5)
    assert (result.usage.input, result.usage.complete, len(rig.last.prompts)) == (500, True, 3)
    assert [commit.subject for commit in result.commits] == ["Big", "Fix the failing test"]
    assert await watching == await collect() and (await watching)[-1].kind == "closed"
    assert (fleet.clones("second"), rig.repo.git("for-each-ref", "refs/outpost")) == ([], "")
    assert (await rig.run(brief="More.", continuation=run.id)).conversation == result.conversation


async def test_checkpoints_are_incremental_and_a_host_that_returns_is_fenced_off_and_cleans_up(rig):
    fleet, before, after = Fleet(rig), rig.latch(), rig.latch()
    first = fleet.host("first")
    commands = [
        "head -c 300000 /dev/urandom > big",
        "true",
        "touch small",
        f"touch stale; {before.command}",
        after.command,
    ]
    run = await rig.start([*map(shell, commands), DONE])
    await before.reached()
    sizes = sorted(path.stat().st_size for path in rig.folder.glob("shared store/*/*.bundle"))
    assert len(sizes) == 2 and sizes[0] < 2000

    tree = await rig.process_tree(run)
    await first.stop()
    fleet.host("second")
    await after.reached()
    assert rig.alive(tree)
    fleet.host("first")
    await until(lambda: not fleet.clones("first"))
    assert (rig.alive(tree), rig.repo.branches()) == ([], ["main"])
    after.open()
    assert set(rig.repo.files((await run.result()).branch)) - set(rig.repo.files("main")) == {"big", "small"}


async def test_a_frozen_host_that_thaws_with_a_reply_in_hand_neither_stores_nor_obeys_it(rig):
    fleet, gate, latch, stale = Fleet(rig), Gate(), rig.latch(), rig.folder / "stale"
    replies = iter(
        [shell("touch kept"), shell(f"touch {stale}", text="Stale", pause=gate), shell(latch.command), DONE]
    )
    first, run = fleet.host("first"), await rig.start(lambda seen: next(replies))
    await anext(event async for event in run.events() if event.kind == "text-delta")
    first.process.send_signal(signal.SIGSTOP)
    gate.open()
    fleet.host("second")
    await latch.reached()
    first.process.send_signal(signal.SIGCONT)
    await until(lambda: not fleet.clones("first"))
    latch.open()
    result = await run.result()

    assert (stale.exists(), latch.starts, "Stale" in str(rig.last.timeline)) == (False, 1, False)
    assert "kept" in rig.repo.files(result.branch) and not result.usage.complete


async def test_once_another_host_has_taken_over_the_old_one_cannot_write(tmp_path):
    store = Store(tmp_path, tmp_path.as_uri())
    old, new = (Fence(store, Address(name="job", epoch=epoch)) for epoch in (0, 1))
    await old.take()
    await store.guarded(old.check).write("job/1", b"old")
    await new.take()
    await store.guarded(new.check).write("job/1", b"new")
    with pytest.raises(OutpostError, match="moved"):
        await store.guarded(old.check).write("job/1", b"stale")
    assert await store.read("job/1") == b"new"


@pytest.mark.needs("agents")
async def test_claude_code_moves_with_its_files_its_conversation_and_its_steers(rig):
    environment = {"HOME": str(rig.folder), "DUMMY_KEY": KEY}
    fleet, latch = Fleet(rig, CLAUDE.table(rig), environment=environment, checkpoint_s=0.5), rig.latch()
    first = fleet.host("first")
    run = await rig.start([CLAUDE.shell("touch kept"), CLAUDE.shell(latch.command), DONE, DONE])
    await latch.reached()
    await run.steer("Only queued.")
    versions = set()
    (so_far,) = rig.folder.glob("shared store/*/*.so-far")
    await until(lambda: versions.add(so_far.stat().st_mtime_ns) or len(versions) >= 3)
    await fleet.lose("first", first, run)
    fleet.host("second")
    result = await run.result()

    said = " ".join(text for _, text in rig.last.timeline)
    assert [said.count(text) for text in ("Fix the failing test.", "Only queued.", "was lost")] == [1, 1, 1]
    assert (result.text, latch.starts, result.steering[0].delivery) == ("Done.", 1, "resumed")
    assert "kept" in rig.repo.files(result.branch) and result.usage.input == 300


async def test_a_dispatch_that_is_cancelled_on_a_lost_host_has_its_work_saved_by_another(rig):
    fleet, latch = Fleet(rig), rig.latch()
    first, run = fleet.host("first"), await rig.start([shell("touch kept"), shell(latch.command)])
    await latch.reached()
    await fleet.lose("first", first, run)
    await run.cancel()
    fleet.host("second")
    assert "kept" in rig.repo.files((await run.result()).branch)


async def test_hosts_keep_to_their_capacity_and_a_continuation_finds_its_host(rig):
    log = rig.folder / "log"
    for name in ("first", "second"):
        await rig.serve(state_dir=rig.folder / name, capacity=2)
    script = [shell(f"echo +$PWD >> {log}; sleep 0.5; echo -$PWD >> {log}"), DONE, DONE]
    runs = [await rig.start(script) for _ in range(8)]
    results = await asyncio.gather(*(run.result() for run in runs))

    for name in ("first", "second"):
        marks = [1 if mark[0] == "+" else -1 for mark in log.read_text().split() if f"/{name}/" in mark]
        assert 1 <= max(itertools.accumulate(marks)) <= 2
    again = await asyncio.gather(*(rig.run(brief="More.", id=run.id, continuation=run.id) for run in runs))
    assert [result.conversation for result in again] == [result.conversation for result in results]


async def test_a_full_host_that_returns_too_late_takes_its_own_dispatch_back(rig):
    fleet, latch = Fleet(rig, capacity=1), rig.latch()
    first, run = fleet.host("first"), await rig.start([shell("touch kept"), shell(latch.command), DONE])
    await latch.reached()
    await first.stop()
    await rig.serve(agents={}, state_dir=rig.folder / "bystander")

    async def has_left():
        return "was lost" in str((await status_when(run)).warnings)

    await until(has_left)
    fleet.host("first")
    assert "kept" in rig.repo.files((await run.result()).branch)
    await until(lambda: not fleet.clones("first"))


async def test_a_check_that_is_lost_with_its_host_runs_again_after_setup(rig):
    latch = rig.latch()
    repository = {"path": rig.repo.path, "setup": ["touch .env"], "check": f"{latch.command}; ls .env"}
    fleet = Fleet(rig, repositories={"shop": repository})
    first, run = fleet.host("first"), await rig.start([shell("touch kept"), DONE])
    await latch.reached()
    await fleet.lose("first", first, run)
    latch.open()
    fleet.host("second")
    assert (await run.result()).check.exit_code == 0


async def test_a_host_that_is_lost_just_after_it_moved_the_branch_causes_no_conflict(rig):
    fleet = Fleet(rig, environment={"DIE_AFTER": "OutpostSave"})
    first, run = fleet.host("first"), await rig.start([shell("touch kept"), DONE])
    await until(lambda: first.process.poll())
    head = rig.repo.git("rev-parse", f"outpost/{run.id}").strip()
    next(rig.folder.glob("shared store/*/landing")).unlink()
    await fleet.lose("first", first, run)
    Fleet(rig).host("second")
    assert (await run.result()).head == head


async def test_a_terminated_dispatch_is_continued_on_another_host_before_its_own_would_sweep(rig):
    latch, settings = rig.latch(), {"store": (rig.folder / "shared").as_uri(), "sweep_s": 3600}
    await rig.serve(state_dir=rig.folder / "first", **settings)
    run = await rig.start([shell(f"touch kept; {latch.command}"), shell("ls kept"), DONE])
    await latch.reached()
    await rig.serve(state_dir=rig.folder / "second", **settings)
    await run.handle.terminate()
    again = await rig.start(brief="Go on.", continuation=run.id)
    await again.result()
    assert ((await rig.summaries(again))[1:3], rig.last.results[-1]) == (["Sweep", "Plan"], "kept")


async def test_a_tools_result_waits_out_a_store_that_cannot_be_read(rig):
    store, tickets = rig.folder / "shared", []

    @tool
    async def open_ticket() -> str:
        tickets.append(next(store.glob("*/start")).with_name("checkpoints"))
        tickets[0].mkdir()  # In the place of a record, which then cannot be read.
        return "ticket 42"

    await rig.serve(rig.agent(tools=[open_ticket]), store=store.as_uri())
    with structlog.testing.capture_logs() as logs:
        run = await rig.start([calls(("open_ticket", {})), DONE])
        await until(lambda: "cannot be used" in str(logs))
    tickets[0].rmdir()
    await run.result()
    assert (len(tickets), rig.last.results) == (1, ["ticket 42"])


async def test_a_store_that_cannot_be_reached_stops_a_worker_from_starting(rig):
    settings = {
        "AWS_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "AWS_ACCESS_KEY_ID": "a",
        "AWS_SECRET_ACCESS_KEY": "b",
    }
    worker = rig.spawn(store="s3://outpost", environment=settings | {"AWS_ALLOW_HTTP": "true"})
    await until(lambda: worker.process.poll())
    assert "Check its address and credentials" in worker.log.read_text()
    with pytest.raises(OutpostError, match="store"):
        rig.plugin(store="/a/plain/path")


async def test_a_reply_waits_out_a_store_that_is_gone_and_is_paid_once(rig):
    store, gate = rig.folder / "shared store", Gate()
    worker, run = Fleet(rig).host("only"), await rig.start([Reply("Done.", pause=gate)], idle_s=5)
    await anext(event async for event in run.events() if event.kind == "text-delta")
    store.rename(rig.folder / "away")
    store.touch()
    gate.open()
    # The pauses between so many tries add up to more than `idle_s`.
    await until(lambda: worker.log.read_text().count("waiting for the store") >= 10)
    store.unlink()
    (rig.folder / "away").rename(store)
    assert ((await run.result()).usage.complete, len(rig.model.requests)) == (True, 1)


@pytest.mark.parametrize("moment", ["in a request", "in a command"])
@pytest.mark.needs("root")
async def test_a_full_disk_delays_a_dispatch_and_costs_it_nothing(rig, moment):
    rig.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", rig.state], check=True)
    rig.callback(subprocess.run, ["umount", "--lazy", rig.state])
    worker, gate, latch = rig.spawn(), Gate(), rig.latch()
    run = await rig.start([shell(f"echo >> ran; {latch.command}"), Reply("Done.", pause=gate)])
    await latch.reached()
    if moment == "in a request":
        latch.open()
        await gate.reached()
    subprocess.run(["cp", "/dev/zero", rig.state / "ballast"], capture_output=True)
    latch.open()
    gate.open()
    await until(
        lambda: (
            "No space left" in worker.log.read_text() or list(rig.state.glob("work/*/*/output/1.*.status.*"))
        )
    )
    (rig.state / "ballast").unlink()
    result = await run.result()

    assert (result.text, rig.repo.show(result.branch, "ran"), len(rig.model.requests)) == ("Done.", "\n", 2)
    assert rig.last.results == ["(no output)"]


async def test_a_takeover_waits_for_a_repository_that_is_away(rig):
    fleet, latch = Fleet(rig), rig.latch()
    first, run = fleet.host("first"), await rig.start([shell("touch kept"), shell(latch.command), DONE])
    await latch.reached()
    await fleet.lose("first", first, run)
    rig.repo.path.rename(rig.folder / "away")
    second = fleet.host("second")
    await until(lambda: "not a git repository" in second.log.read_text())
    (rig.folder / "away").rename(rig.repo.path)
    assert "kept" in rig.repo.files((await run.result()).branch)


async def test_a_dispatch_with_no_workspace_yet_does_not_wait_for_a_host_that_is_gone(rig):
    worker, run = rig.spawn(rig.table(requires_approval=True)), await rig.start()
    await status_when(run, phase="awaiting_approval")
    await worker.stop()
    await rig.serve(state_dir=rig.folder / "other")
    await run.approve()
    assert (await run.result()).outcome == "succeeded"
