"""The process primitive, on the host."""

import asyncio
import shutil
import uuid
from typing import ClassVar

import psutil
import pytest

from outpost_temporal import OutpostError
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Exit, Launch
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.testing import check_sandbox
from tests.rig.rig import DONE, Rig, shell
from tests.rig.waiting import processes_of, until


@pytest.fixture
async def processes(tmp_path):
    processes = Processes(HostSandbox(), Site(f"test-{uuid.uuid4().hex}", tmp_path), orphan_s=60)
    await processes.install()
    yield processes
    await processes.stop()
    assert processes_of(processes.site.name) == []


async def run(process, script, keep=1000, mask=None, **limits):
    return await complete(process, Launch(script, **limits), mask or Masker(), keep)


async def test_racing_starts_under_one_key_run_once(processes):
    done = await asyncio.gather(*(run(processes["key"], "echo >> ran; exit 3") for _ in range(10)))
    assert {each.exit_code for each in done} == {3}
    assert (processes.site.workspace / "ran").read_text() == "\n"


class Sluggish(HostSandbox):
    async def spawn(self, site, arguments, environment):
        await super().spawn(site, ["sh", "-c", 'sleep 0.3; exec "$@"', "-", *arguments], environment)


async def test_a_start_leaves_alone_one_that_is_still_on_its_way(processes):
    processes.sandbox = Sluggish()
    await processes["key"].start(Launch("cat", stdin=b"first"))
    assert (await run(processes["key"], "echo second", stdin=b"second")).stdout == "first"


async def test_a_start_after_its_stop_does_nothing(processes):
    await processes["key"].stop("cancelled")
    assert (await run(processes["key"], "touch ran")).stopped == "cancelled"
    assert not (processes.site.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("script", "limits", "reason"),
    [
        ("while :; do echo; sleep 0.1; done", {"deadline_s": 1, "idle_s": 30}, "deadline"),
        ("sleep 600", {"idle_s": 1}, "idle"),
        ("while :; do printf %01000d 0; sleep 0.01; done", {"max_output_bytes": 5000}, "output"),
        ("kill -9 $PPID; sleep 600", {}, "lost"),
    ],
)
async def test_the_sandbox_side_stops_a_whole_tree_at_its_limits(processes, script, limits, reason):
    stubborn = "sh -c 'trap \"\" TERM; while :; do sleep 1; done' & setsid sleep 600 &"
    assert (await run(processes["key"], f"{stubborn} {script}", **limits)).stopped == reason
    assert processes_of(processes.site.name) == []


async def test_a_tree_that_vanished_without_a_status_is_noticed(processes):
    await processes["key"].start(Launch("echo up; exec sleep 600"))
    await until(lambda: processes["key"].size("out"))
    tree = processes_of(processes.site.name)
    for process in tree:
        process.suspend()
    for process in tree:
        process.kill()
    assert await processes["key"].wait() == Exit(137, "lost")


async def test_writes_to_a_live_stdin_arrive_once_and_in_order(processes):
    await processes["key"].start(Launch("cat", live_input=True))
    for number in [*range(12), 3, 11]:
        processes["key"].send(f"write-{number}", f"{number} ".encode())
    processes["key"].send("end", b"")
    assert (await run(processes["key"], "unused")).stdout == "0 1 2 3 4 5 6 7 8 9 10 11 "


async def test_a_command_can_be_interrupted_as_at_a_terminal(processes):
    assert (await run(processes["key"], "kill -INT $$; echo ignored")).stdout == ""


async def test_kept_output_is_the_tail_from_a_character_boundary_and_says_so(processes):
    script = "printf 'ééééé'"
    assert (await run(processes["key"], script, keep=10)).stdout == "ééééé"
    assert (await run(processes["key"], script, keep=5)).stdout == "[… earlier output cut …]\néé"
    assert (await run(processes["key"], script, keep=0)).stdout == ""


async def test_no_cut_exposes_the_end_of_a_secret(processes):
    mask = Masker([("KEY", "0123456789")])
    for keep in range(1, 60):
        kept = (
            await run(processes["key"], "printf ..0123456789..0123456789..0123456789..", keep, mask)
        ).stdout
        assert not any(character.isdigit() for character in kept), keep


@pytest.mark.parametrize("sandbox", [HostSandbox, Sluggish])
async def test_the_host_sandbox_conforms_however_late_its_processes_begin(sandbox):
    await check_sandbox(sandbox())


class Forgetful(HostSandbox):
    async def spawn(self, site, arguments, environment):
        await super().spawn(site, arguments, {"OUTPOST_PROCESS": environment.get("OUTPOST_PROCESS", "")})


class Boastful(HostSandbox):
    isolated: ClassVar = True


@pytest.mark.parametrize(("sandbox", "rule"), [(Forgetful, "environment"), (Boastful, "read-only")])
async def test_the_suite_catches_a_faulty_sandbox(sandbox, rule):
    with pytest.raises(AssertionError, match=rule):
        await check_sandbox(sandbox())


@pytest.mark.parametrize(
    ("script", "orphan_s"),
    [
        ("trap 'kill 0' EXIT; mkfifo up; sh -c 'echo >up; exec sleep 600' & read line <up; exit 3", 600),
        ("sh -c \"trap '' TERM; kill 0; exit 3\"", 600),
        # A child that has only just been forked can miss the signal, and then lasts until `orphan_s`.
        ("trap 'kill 0' EXIT; sleep 600 & exit 3", 1),
    ],
)
async def test_a_command_that_signals_its_own_group_has_its_own_exit_status(processes, script, orphan_s):
    processes.orphan_s = orphan_s
    done = await run(processes["key"], script)
    assert (done.exit_code, done.stopped) == (3, None)
    await until(lambda: not processes_of(processes.site.name))


@pytest.mark.parametrize("key", ["key", ""])
async def test_a_stopped_script_does_not_go_on_to_its_next_command(processes, key):
    await processes["key"].start(Launch("echo up; sleep 600; touch next"))
    await until(lambda: processes["key"].size("out"))
    await processes.stop(key)
    assert not (processes.site.workspace / "next").exists()


async def test_the_deadline_holds_when_the_watchdog_has_been_killed(processes):
    await processes["key"].start(launch := Launch("echo $PPID; sleep 600", deadline_s=5))
    runner = psutil.Process(int(await until(lambda: processes["key"].read("out", 0, 20))))
    (watchdog,) = (child for child in runner.children() if child.cmdline() == runner.cmdline())
    watchdog.kill()
    assert (await complete(processes["key"], launch, Masker(), 100)).stopped == "deadline"


async def test_a_command_whose_folder_is_removed_is_ended_and_reported(tmp_path):
    (root := tmp_path / "site").mkdir()
    processes = Processes(HostSandbox(), Site(f"test-{uuid.uuid4().hex}", root), orphan_s=60)
    await processes.install()
    running = asyncio.create_task(run(processes["key"], "trap '' TERM; echo up; sleep 600"))
    await until(lambda: processes["key"].size("out"))
    shutil.rmtree(root.rename(tmp_path / "trash"), ignore_errors=True)
    with pytest.raises(OutpostError, match="was removed"):
        await running
    await until(lambda: not processes_of(processes.site.name))


async def test_a_background_job_that_prints_for_ever_is_stopped_though_its_output_was_deleted(processes):
    job = "(until [ -e go ]; do sleep 0.05; done; while :; do printf %01000d 0; sleep 0.01; done) &"
    processes.orphan_s = 10_000
    assert (await run(processes["key"], job, max_output_bytes=5000)).exit_code == 0
    processes["key"].discard()
    (processes.site.workspace / "go").touch()
    await until(lambda: not processes_of(processes.site.name))


async def test_a_background_job_lives_only_while_its_host_has_a_worker(rig):
    latch = rig.latch()
    worker = rig.spawn(orphan_s=4)
    count = "(while :; do echo >> ../home/beats; sleep 0.5; done) >/dev/null 2>&1 &"
    dispatch = await rig.start([shell(count), shell(latch.command), DONE])
    await latch.reached()
    (clone,) = rig.clones()
    await until(lambda: (clone / "home/beats").stat().st_size > 16)
    await worker.stop()
    await until(lambda: not processes_of(clone.name))
    await dispatch.handle.terminate()


async def test_a_daemon_that_drops_its_parent_and_its_environment_is_still_stopped(processes):
    await run(processes["key"], "(env -i setsid sh -c 'echo $$ > pid; exec sleep 600' >/dev/null 2>&1 &)")
    pid = processes.site.workspace / "pid"
    daemon = psutil.Process(int(await until(lambda: pid.exists() and pid.read_text())))
    await processes.stop("another")
    assert Rig.alive([daemon])
    await processes.stop()
    assert not Rig.alive([daemon])
