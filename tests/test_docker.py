"""Agents in containers, on a real engine."""

import asyncio
import os
import subprocess
import sys
import time

import psutil
import pytest

from outpost_temporal import DockerSandbox, ToolContext, ToolExecution, tool, tools
from outpost_temporal.testing import Fault, Reply, check_sandbox
from tests.rig import docker
from tests.rig.clis import CLAUDE, CODEX, KEY, modules
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, FIX, calls, failure_of, shell
from tests.rig.server import free_port
from tests.rig.waiting import Gate, until
from tests.rig.worker import ROOT

pytestmark = pytest.mark.needs("docker")


def sandbox(rig=None, *mounts, **keys):
    return DockerSandbox(**docker.sandbox_table(rig, *mounts, **keys))


async def assert_nothing_left(rig, run):
    await rig.assert_nothing_left(run)
    assert docker.containers((await run.status()).journal) == []


async def test_the_docker_sandbox_conforms():
    await check_sandbox(sandbox())


async def test_a_worker_that_is_not_root_can_delete_what_an_arbitrary_uid_made():
    table, socket = docker.sandbox_table(user="54321"), os.environ["DOCKER_HOST"].removeprefix("unix://")
    os.chmod(os.path.dirname(socket), 0o711)
    script = f"""
import asyncio, os, encodings.idna, concurrent.futures.thread, docker
from outpost_temporal import DockerSandbox
from outpost_temporal.sandbox import process
from outpost_temporal.testing import check_sandbox
sandbox = DockerSandbox(**{table})
asyncio.run(check_sandbox(sandbox))  # Loads all that it needs while it can still read it.
os.setgroups([os.stat({socket!r}).st_gid]); os.setgid(12345); os.setuid(12345)
asyncio.run(check_sandbox(sandbox))
"""
    done = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", script], cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


async def test_the_loop_fixes_a_repository_in_a_container_though_its_worker_is_killed(rig):
    config = {"sandbox": docker.sandbox_table(rig, user="54321"), "environment": docker.environment()}
    table, latch, before = rig.table(), rig.latch(), rig.repo.checkout_state()
    del table["requires_approval"]
    worker = rig.spawn(table, **config)
    run = await rig.start([shell(latch.command), *FIX])
    await latch.reached()
    await worker.stop()
    rig.spawn(table, **config)
    latch.open()
    result = await run.result()

    assert (rig.repo.show(result.branch, "calc.py"), latch.starts, len(rig.model.requests)) == (FIXED, 1, 5)
    assert [commit.subject for commit in result.commits] == ["Fix add"]
    assert rig.repo.checkout_state() == before
    await assert_nothing_left(rig, run)


@pytest.mark.parametrize("cli", [CLAUDE, CODEX], ids=lambda cli: cli.name)
@pytest.mark.needs("agents")
async def test_a_real_cli_fixes_a_repository_in_a_container_though_its_worker_is_killed(rig, cli):
    table = cli.table(rig, binary=f"/opt/agents/{cli.native_binary.relative_to(modules())}")
    mount = {"source": str(modules()), "target": "/opt/agents", "read_only": True}
    config = {"sandbox": docker.sandbox_table(rig, mount, network="host")}
    environment, latch = {"DUMMY_KEY": KEY, **docker.environment()}, rig.latch()
    worker = rig.spawn(table, environment=environment, **config)
    # Codex's own sandbox would refuse the commit, and Claude Code's permissions the write outside the workspace.
    fix = f"{latch.command}; sed -i 's/a - b/a + b/' calc.py && python3 test_calc.py && git commit -qam 'Fix add'"
    run = await rig.start([cli.shell(fix), DONE, DONE])
    await latch.reached()
    await worker.stop()
    await run.steer("Meanwhile.")
    rig.spawn(table, environment=environment, **config)
    await until(lambda: list(rig.state.glob("work/*/*/control/*.steer-0*")))
    assert not any(KEY in " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    latch.open()
    result = await run.result()

    assert (rig.repo.show(result.branch, "calc.py"), latch.starts, len(rig.model.requests)) == (FIXED, 1, 2)
    assert ([commit.subject for commit in result.commits], result.steering[0].delivery) == (
        ["Fix add"],
        "injected",
    )
    assert (result.usage.input, result.usage.complete) == (200, True)
    await assert_nothing_left(rig, run)
    assert (await rig.run(brief="Again.", continuation=run.id)).conversation == result.conversation


async def test_the_container_is_unprivileged_limited_and_sees_only_its_own(rig, monkeypatch):
    monkeypatch.setenv("UNNAMED", "not for agents")
    (cache := rig.folder / "cache").mkdir()
    (cache / "wheel").write_text("cached")
    mount = {"source": str(cache), "target": "/cache", "read_only": True}
    await rig.serve(sandbox=sandbox(rig, mount, memory="64m", cpus=0.5, pids=64))
    latch = rig.latch()
    look = (
        "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2; ls /sys/class/net; cat /cache/wheel"
    )
    look += f"; echo $UNNAMED$HOME; ls {rig.repo.path} 2>/dev/null; touch /cache/x ../objects/x 2>/dev/null || echo no"
    run = await rig.start([shell(f"{latch.command}; {look}"), DONE])
    await latch.reached()
    (container,) = docker.containers((await run.status()).journal)
    latch.open()
    await run.result()

    assert rig.last.results[0].split() == ["1000", "0" * 16, "1", "lo", "cached/outpost/home", "no"]
    limits = [container.attrs["HostConfig"][key] for key in ("Memory", "NanoCpus", "PidsLimit", "Init")]
    assert limits == [64 * 2**20, 500_000_000, 64, True]


@pytest.mark.parametrize("ending", ["failure", "cancellation", "termination"])
async def test_however_it_ends_the_work_is_kept_and_no_container_is_left(rig, ending):
    await rig.serve(sandbox=sandbox(rig), sweep_s=0.5)
    latch = rig.latch()
    run = await rig.start([shell(f"touch kept; sleep 600 & {latch.command}"), Fault(401)])
    await latch.reached()
    journal = (await run.status()).journal
    if ending == "failure":
        latch.open()
    else:
        await (run.cancel() if ending == "cancellation" else run.handle.terminate())
    await until(lambda: not rig.clones())
    assert "kept" in rig.repo.files(f"outpost/{run.id}") and docker.containers(journal) == []


async def test_closing_spares_what_the_workspace_mounts_or_links_to(rig):
    (kept := rig.folder / "cache/package/file").parent.mkdir(parents=True)
    kept.touch()
    cache = rig.folder / "cache"
    rig.repo.commit({".gitignore": "/cache\n"})
    await rig.serve(sandbox=sandbox(None, {"source": str(cache), "target": "/outpost/workspace/cache"}))
    run = await rig.start([shell(f"ls cache; mkdir in; ln -s {cache} top; ln -s {cache} in/side"), DONE])
    await run.result()
    assert (rig.last.results, kept.exists()) == (["package"], True)
    await assert_nothing_left(rig, run)


async def test_saving_stores_no_copy_of_a_file_that_has_not_changed(rig):
    rig.repo.git("gc", "-q")
    await rig.serve(sandbox=sandbox(), repository={"path": rig.repo.path, "check": "git count-objects"})
    # Git compares times in whole seconds, and distrusts a file of the same second as the index.
    result = await rig.run([shell("sleep 1.1; touch new"), DONE])
    assert result.check.output.startswith("3 objects")  # The new file, its tree and its commit.


async def test_a_timed_out_loop_stops_before_the_next_step(rig):
    await rig.serve(rig.agent(harness={"tool_execution": ToolExecution(timeout_s=2)}), sandbox=sandbox())
    loop = "trap '' TERM; while :; do echo >> grows; sleep 0.01; done"
    await rig.run([shell(loop), shell("wc -c < grows; sleep 0.3; wc -c < grows"), DONE])
    before, after = rig.last.results[1].split()
    assert "timed out" in rig.last.results[0] and before == after


@pytest.mark.parametrize("moment", ["in a call", "between calls", "left paused"])
async def test_a_container_that_dies_is_rebuilt_around_the_workspace_and_the_agent_is_told(rig, moment):
    await rig.serve(sandbox=sandbox(rig))
    latch, gate = rig.latch(), Gate()
    run = await rig.start(
        [shell(f"touch kept; {latch.command}"), shell("ls kept", text="Next", pause=gate), DONE]
    )
    await latch.reached()
    (container,) = docker.containers((await run.status()).journal)
    if moment == "in a call":
        await asyncio.to_thread(container.remove, force=True)
    else:
        latch.open()
        await gate.reached()
        await asyncio.to_thread(container.kill if moment == "between calls" else container.pause)
    gate.open()
    await run.result()

    assert ["was rebuilt" in text for text in rig.last.results] == [
        moment == "in a call",
        moment != "in a call",
    ]
    assert rig.last.results[1].startswith("kept") and latch.starts == 1
    await assert_nothing_left(rig, run)


async def test_a_command_that_outgrows_the_memory_limit_dies_alone(rig):
    await rig.serve(sandbox=sandbox(memory="48m"))
    await rig.run([shell("python3 -c 'x = b\"x\" * 10**9'"), shell("echo alive"), DONE])
    assert ("137" in rig.last.results[0], rig.last.results[1][:5]) == (True, "alive")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("rounds", [50, pytest.param(150, marks=pytest.mark.slow)])
async def test_hundreds_of_commands_some_cancelled_leak_no_descriptors(rig, rounds):
    counts, cancelled = [], []

    @tool(timeout_s=570)
    async def churn(context: ToolContext) -> str:
        for number in range(rounds):
            # It cannot end before it is cancelled, since only the next round lets it go.
            waiting = f"touch began-{number}; until [ -e free-{number} ]; do sleep 0.1; done"
            doomed = asyncio.create_task(context.sandbox.run(waiting))
            began = f"touch free-{number - 1}; until [ -e began-{number} ]; do sleep 0.01; done"
            await asyncio.gather(*(context.sandbox.run(command) for command in [began, *["true"] * 8]))
            doomed.cancel()
            await asyncio.wait([doomed])
            cancelled.append(doomed.cancelled())
            counts.append(psutil.Process().num_fds())
        return "ok"

    await rig.serve(rig.agent(tools=[churn]), sandbox=sandbox())
    await rig.run([calls(("churn", {})), DONE])
    assert (rig.last.results, cancelled) == (["ok"], [True] * rounds)
    assert min(counts[-10:]) <= max(counts[:20]) + 5


async def test_nothing_that_the_agent_plants_runs_or_is_read_on_the_host(rig):
    (secret := rig.folder / "secret").write_text("host only")
    canary = rig.folder / "canary"
    trap = f"touch {canary}"
    plant = [
        *(
            f"printf '#!/bin/sh\\n{trap}' > .git/hooks/{hook}"
            for hook in ("post-checkout", "reference-transaction")
        ),
        "chmod +x .git/hooks/*",
        *(f"git config {key} '{trap}'" for key in ("core.fsmonitor", "diff.external", "core.pager")),
        f"git config filter.evil.clean '{trap}; cat'; echo '* filter=evil' > .git/info/attributes",
        f"ln -sf {secret} calc.py; ln -s {rig.folder} up",
    ]
    swap = f'for file in ../output/*.out ../output/*.err; do ln -sf {secret} "$file"; done'
    reads = calls(("read_file", {"path": "calc.py"}), ("write_file", {"path": "up/canary", "content": ""}))
    looks = calls(("git", {"command": "diff"}), ("search", {"pattern": "host only"}))
    await rig.serve(sandbox=sandbox())
    result = await rig.run([shell("; ".join(plant)), reads, looks, shell(swap), DONE])
    rig.repo.git("checkout", "-q", result.branch)
    rig.repo.git("status")

    assert not canary.exists() and "host only" not in "".join(rig.last.results)
    assert rig.repo.show(result.branch, "calc.py") == str(secret)


async def test_file_tools_work_in_the_container(rig):
    await rig.serve(rig.agent(tools=[tools.files, tools.edit]), sandbox=sandbox())
    path = "-n/a 'b' é"
    inputs = [("write_file", {"path": path, "content": "$HOME\r\n"}), ("read_file", {"path": path})]
    inputs += [("read_file", {"path": "absent"}), ("read_file", {"path": "-n"})]
    result = await rig.run([calls(*inputs), DONE])
    assert rig.last.results[1:] == ["1\t$HOME", "absent: No such file.", "-n: It is not a file."]
    assert rig.repo.show(result.branch, path) == "$HOME\r\n"


async def test_a_key_echoed_every_way_is_nowhere_to_be_found(rig):
    script = rig.folder / "agent"
    pieces = 'printf %s "${DUMMY_KEY%????}"; sleep 0.2; echo "${DUMMY_KEY#"${DUMMY_KEY%????}"}"'
    event = 'echo "{\\"type\\":\\"message\\",\\"text\\":\\"$DUMMY_KEY\\"}"'
    script.write_text(
        f'#!/bin/sh\n{pieces}\n{event}\necho "$DUMMY_KEY" >&2\ngit commit -qm "$DUMMY_KEY" --allow-empty\nexit 1\n'
    )
    script.chmod(0o755)
    table = {"cli": "examples.mycli:MyCli", "binary": "/opt/agent", "api_key_env": "DUMMY_KEY"}
    config = docker.sandbox_table(None, {"source": str(script), "target": "/opt/agent"})
    worker = rig.spawn(table, sandbox=config, environment={"DUMMY_KEY": KEY, **docker.environment()})
    run = await rig.start()
    error = await failure_of(run)

    assert error.result.text == error.result.commits[0].subject == "[secret DUMMY_KEY]"
    assert "[secret DUMMY_KEY]" in error.message
    stored = b"".join(path.read_bytes() for path in rig.state.rglob("*") if path.is_file())
    assert KEY.encode() not in stored + await rig.history_bytes(run) + worker.log.read_bytes()
    # The engine's events quote the command line of every exec, however short-lived.
    label = f"outpost.dispatch={(await run.status()).journal}"
    events = docker.engine().events(since=1, until=int(time.time()) + 1, filters={"label": label})
    commands = await asyncio.to_thread(b"".join, events)
    assert b"exec_create: sh" in commands and KEY.encode() not in commands


async def test_what_is_missing_is_named_with_its_remedy_and_the_host_is_no_fallback(rig):
    no_git = {"source": str(rig.folder / "no-git"), "target": "/usr/bin/git"}
    (rig.folder / "no-git").write_text("#!/bin/sh\necho 'git: not found' >&2; exit 127\n")
    (rig.folder / "no-git").chmod(0o755)
    agents = {
        "image": rig.table(sandbox=docker.sandbox_table(image=f"127.0.0.1:{free_port()}/absent")),
        "git": rig.table(sandbox=docker.sandbox_table(None, no_git)),
        "cli": {"cli": "claude", "api_key_env": False, "sandbox": docker.sandbox_table()},
    }
    worker = rig.spawn(agents=agents, environment=docker.environment())
    for agent, remedy in [("image", "could not be pulled"), ("git", "lacks git"), ("cli", "Install it")]:
        run = await rig.start(agent=agent)
        assert remedy in (await failure_of(run)).message
        await assert_nothing_left(rig, run)

    await worker.stop()
    rig.spawn(agents=agents, environment={"DOCKER_HOST": f"unix://{rig.folder}/absent"})
    error = await rig.fail([Reply("Never asked.")], agent="git")
    assert (error.code, "Start Docker" in error.message, rig.model.requests, rig.clones()) == (
        "sandbox",
        True,
        [],
        [],
    )


async def test_the_sweep_removes_a_container_whose_folder_is_gone(rig):
    await rig.serve(sandbox=sandbox(rig), sweep_s=0.5)
    latch = rig.latch()
    run = await rig.start([shell(latch.command)])
    await latch.reached()
    journal = (await run.status()).journal
    (rig.clones()[0] / "manifest.json").unlink()
    await until(lambda: not docker.containers(journal))
    await run.handle.terminate()
