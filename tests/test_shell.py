"""The shell tool, its background jobs, and results that are too long."""

import os
import re
import shutil
import subprocess
from importlib import resources

import psutil
import pytest

from outpost_temporal import DockerSandbox, Permissions, Rule, ToolError, tool, tools
from outpost_temporal.domain.terminal_text import as_shown
from outpost_temporal.testing import call_tool
from tests.rig import docker
from tests.rig.repo import Repo
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import Gate, until

PLACES = pytest.mark.parametrize(
    "place", ["host", pytest.param("container", marks=pytest.mark.needs("docker"))]
)


def sandbox_in(place):
    return DockerSandbox(**docker.sandbox_table()) if place == "container" else None


def run(command, workspace=None, **inputs):
    return call_tool(tools.shell[0], {"command": command, **inputs}, workspace=workspace)


def job_in(result):
    return re.search(r"\[Job (\w+)", result)[1]


@PLACES
async def test_commands_run_in_bash_with_their_output_in_order(rig, place):
    await rig.serve(rig.agent(harness={"instructions": "Be brief."}), sandbox=sandbox_in(place))
    bashisms = "set -o pipefail; source /dev/null; [[ a == a ]] && echo 1; echo 2 >&2; echo 3; false | true"
    await rig.run([shell(bashisms), DONE])
    assert rig.last.results == ["1\n2\n3\nExit status 1."]
    assert "The shell is Bash" in str(rig.last.body["tools"])


async def test_without_bash_the_model_is_told_that_it_has_sh(rig, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    for entry in (each for path in ("/usr/bin", "/bin") for each in os.scandir(path)):
        if entry.name != "bash" and not os.path.lexists(folder / entry.name):
            (folder / entry.name).symlink_to(entry.path)
    await rig.serve(rig.agent(variables={"PATH": str(folder)}))
    await rig.run([shell('echo "${BASH_VERSION:-none}"'), DONE])
    assert rig.last.results == ["none"] and "Shell: POSIX sh" in rig.last.system


async def test_no_editor_waits_and_a_command_can_still_name_its_own(tmp_path):
    repo = Repo(tmp_path / "shop")
    for key, value in {"core.editor": "sleep 600 #", "user.name": "A", "user.email": "a@localhost"}.items():
        repo.git("config", key, value)
    with pytest.raises(ToolError, match="empty commit message"):
        await run("echo 1 >calc.py; git commit -a", repo.path)
    conflict = "git commit -qam one; git checkout -qb side HEAD~; echo 2 >calc.py; git commit -qam two; git rebase main"
    finish = "echo 3 >calc.py; git add calc.py; git rebase --continue"
    assert "Successfully rebased" in await run(f"{conflict}; {finish}", repo.path)
    await run("git -c sequence.editor='sed -i s/^pick/drop/' rebase -i main", repo.path)
    assert repo.git("log", "-1", "--format=%s").strip() == "one"


async def test_a_line_that_is_redrawn_is_shown_as_it_was_left_with_the_warning_between():
    loop = r"""for n in $(seq 6000); do
        printf '\r\033[K\033[32m%d of 6000\033[0m' $n; [ $n != 3000 ] || printf '\nwarning: low disk\n' >&2
    done"""
    assert await run(loop) == "3000 of 6000\nwarning: low disk\n6000 of 6000"


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("long line\rshort\r\n", "shortline\n"),
        ("a: 1\nb: 1\n\x1b[2A\x1b[2Ka: 2\n\x1b[Gb: 2\n", "a: 2\nb: 2\n"),
        ("wait|\b/\b-", "wait-"),
        ("\x1b]8;;http://localhost\x07link\x1b]8;;\x07\x1b[?25l\x1b(B", "link"),
        ("error\n\x1b[2J\x1b[Hdone", "error\ndone"),
        ("a\x1b[999999999999Cb", "a" + " " * 1000 + "b"),
    ],
)
def test_output_is_what_a_terminal_would_show(written, shown):
    assert as_shown(written) == shown


async def test_a_call_has_its_own_timeout_under_the_agents(rig):
    await rig.serve()
    await rig.run([calls(("shell", {"command": "echo begun; sleep 600", "timeout_s": 1})), DONE])
    first, *_, last = rig.last.results[0].splitlines()
    assert (first, last) == ("begun", "The command was stopped after its timeout_s of 1.")


@PLACES
async def test_a_job_runs_on_is_read_from_an_offset_and_is_stopped_without_asking_again(rig, place):
    def script(seen):
        if not seen.results:
            command = "echo one; until [ -e go ]; do sleep 0.05; done; echo two; exec sleep 600"
            return calls(("shell", {"command": command, "background": True}))
        job, last = job_in(seen.results[0]), seen.results[-1]
        if "was stopped" in last:
            return DONE
        if "one" not in str(seen.results):
            return calls(("shell", {"job": job}))
        if "two" in last:
            return calls(("shell", {"job": job, "stop": True, "offset": 8}))
        return calls(("write_file", {"path": "go", "content": ""}), ("shell", {"job": job, "offset": 4}))

    rules = [Rule(effect="allow", tools=["write_file"]), Rule(effect="deny", commands=["rm *"])]
    await rig.serve(rig.agent(harness={"permissions": Permissions(rules=rules)}), sandbox=sandbox_in(place))
    dispatch = await rig.start(script)
    await dispatch.result()
    job = job_in(rig.last.results[0])
    assert rig.last.results[-2:] == [
        f'two\n[Job {job} is running. For what it prints next, call with job="{job}", offset=8]',
        f"[Job {job} was stopped.]",
    ]
    await rig.assert_nothing_left(dispatch)


async def test_a_job_that_fails_is_an_error_and_looking_at_it_needs_no_permission(rig):
    def script(seen):
        if seen.step == 0:
            return calls(("shell", {"command": "ls absent", "background": True}))
        return calls(("shell", {"job": job_in(seen.results[0]), "timeout_s": 60})) if seen.step == 1 else DONE

    rules = Permissions(default="deny", rules=[Rule(effect="allow", commands=["ls *"])])
    await rig.serve(rig.agent(harness={"permissions": rules}))
    await rig.run(script)
    assert "No such file" in rig.last.results[1] and "has ended. Exit status 2." in rig.last.results[1]
    assert rig.last.body["messages"][-1]["content"][0]["is_error"]


async def test_a_job_outlives_its_worker_and_orphan_s_while_nobody_reads_it(rig):
    latch, gate = rig.latch(), Gate()

    def script(seen):
        if seen.step == 0:
            return calls(("shell", {"command": f"{latch.command}; echo finished", "background": True}))
        gate()
        return calls(("shell", {"job": job_in(seen.results[0]), "timeout_s": 60})) if seen.step == 1 else DONE

    worker = rig.spawn(orphan_s=12)
    dispatch = await rig.start(script)
    await gate.reached()
    await worker.stop()
    rig.spawn(orphan_s=12)
    (age,) = await until(lambda: list(rig.state.glob("work/*/*/output/job-*.age")))
    await until(lambda: int(age.read_text() or 0) > 15, 60)
    latch.open()
    gate.open()
    await dispatch.result()
    assert rig.last.results[1].startswith("finished\n") and latch.starts == 1


async def test_a_secret_in_a_jobs_output_is_masked_from_any_offset(rig, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "key-0123456789-abcdefghij")

    def script(seen):
        if seen.step == 0:
            return calls(("shell", {"command": "echo $DEPLOY_KEY", "background": True, "timeout_s": 60}))
        return calls(("shell", {"job": job_in(seen.results[0]), "offset": 3})) if seen.step == 1 else DONE

    await rig.serve(rig.agent(env=["DEPLOY_KEY"]))
    await rig.run(script)
    assert [result.partition("\n")[0] for result in rig.last.results] == ["[secret DEPLOY_KEY]"] * 2


@PLACES
@pytest.mark.parametrize("separator", ["\n", " "], ids=["many lines", "one line"])
async def test_what_is_cut_from_a_result_can_be_read_in_pages_that_miss_nothing(rig, place, separator):
    whole = separator.join(f"<{number}>" for number in range(40_000))

    @tool
    def dump() -> str:
        return whole

    def script(seen):
        if seen.step == 0:
            return calls(("dump", {}))
        path = re.search(r'path="(.*?)"', seen.results[0])[1]
        if more := re.search(r"offset=(\d+)(?:, column=(\d+))?", seen.results[-1]):
            return calls(("read_file", {"path": path, "offset": int(more[1]), "column": int(more[2] or 1)}))
        return DONE if seen.results[-1] == "40000" else shell(f"wc -w <{path}")

    rules = Permissions(default="deny", rules=[Rule(effect="allow", tools=["dump", "shell"])])
    agent = rig.agent(tools=[dump, tools.files, tools.shell], harness={"permissions": rules})
    await rig.serve(agent, sandbox=sandbox_in(place))
    await rig.run(script)
    first, *pages, _ = rig.last.results
    read = first.partition("\n[…")[0] + "".join(re.sub(r"(?m)^\d+\t|^\[.*\]$", "", page) for page in pages)
    assert read.replace("\n", "") == whole.replace("\n", "")


async def test_a_tree_is_stopped_where_ps_shows_no_environments(tmp_path):
    """As on macOS, which has no /proc either. The branch for it runs here, with a `ps` that ignores -E."""
    for name in ("control", "output", "bin"):
        (tmp_path / name).mkdir()
    script = resources.files("outpost_temporal.sandbox").joinpath("process.sh").read_text()
    (file := tmp_path / "control/process.sh").write_text(script.replace("[ -d /proc/self ]", "false"))
    (tmp_path / "bin/ps").write_text(f'#!/bin/sh\nshift; exec {shutil.which("ps")} -Aww "$@"\n')
    (tmp_path / "bin/ps").chmod(0o755)
    (tmp_path / "control/key.sh").write_text(f"sleep 600 & echo $! >{tmp_path}/child; wait")
    environment, mark = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}, f"site-{os.getpid()}"
    running = subprocess.Popen(
        ["sh", file, "run", tmp_path, mark, "key", "60", "0", "60", "1000"], env=environment
    )
    child = psutil.Process(int(await until(lambda: (pid := tmp_path / "child").exists() and pid.read_text())))
    stop = subprocess.Popen(["sh", file, "stop", tmp_path, mark, "key", "stopped", ""], env=environment)
    await until(lambda: running.poll() is not None and stop.poll() is not None, 30)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("ending", ["sleep 600", "sleep 600 &"])
async def test_a_job_that_still_runs_at_the_answer_is_a_warning(rig, monkeypatch, ending):
    monkeypatch.setenv("DEPLOY_KEY", "key-0123456789-abcdefghij")
    jobs = [
        ("shell", {"command": "true", "background": True, "timeout_s": 60}),
        ("shell", {"command": f": key-0123456789-abcdefghij; {ending}", "background": True}),
    ]
    await rig.serve(rig.agent(env=["DEPLOY_KEY"]))
    dispatch = await rig.start([calls(*jobs), DONE])
    (warning,) = (await dispatch.result()).warnings
    assert warning.endswith(f"may be unfinished: : [secret DEPLOY_KEY]; {ending}")
    await rig.assert_nothing_left(dispatch)
