"""The commands with no address set, on the server and worker that they share."""

import asyncio
import os
import shutil
import signal
import stat
import sys
from contextlib import ExitStack

import pytest
from temporalio.client import Client

from outpost_temporal.testing import Reply, ScriptedModel
from tests.rig.git_server import git_server
from tests.rig.repo import FIXED, Repo
from tests.rig.rig import FIX, MODEL, shell
from tests.rig.server import free_port
from tests.rig.terminal import Terminal
from tests.rig.waiting import Latch, until
from tests.rig.worker import write_config

pytestmark = pytest.mark.needs("temporal")

KEY, OTHER_KEY = "dummy-key-of-the-first-terminal", "dummy-key-of-the-second-terminal"
WORKER, SERVER = "outpost_temporal.cli.embedded", "start-dev"


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "shop")


@pytest.fixture
def model():
    with ScriptedModel(FIX) as model:
        yield model


@pytest.fixture
async def cli(tmp_path, repo, model):
    too_long_for_a_socket = tmp_path / ("state " * 25)
    async with Terminal(tmp_path, repo.path, too_long_for_a_socket) as cli:
        cli.env |= {"ANTHROPIC_BASE_URL": model.url}
        yield cli


def key_of(seen):
    return seen.headers.get("x-api-key") or seen.headers["authorization"].removeprefix("Bearer ")


def assert_no_key_is_kept(cli):
    for key in (KEY, OTHER_KEY):
        assert cli.processes(key) == []
        assert [p for p in cli.state.rglob("*") if p.is_file() and key.encode() in p.read_bytes()] == []


async def test_two_runs_share_one_server_and_a_third_terminal_steers_them(cli, repo, model, tmp_path):
    other, latch = Repo(tmp_path / "elsewhere" / "shop"), Latch(tmp_path / "latch")
    (other.path / "docs").mkdir()
    (repo.path / "notes.txt").write_text("uncommitted")

    def script(seen):
        if seen.step == 0:
            return shell(latch.command)
        return shell(f"echo {seen.prompts[-1]} > steered") if seen.step == 1 else Reply("Done.")

    model.script = script
    first = cli.spawn("run", "one", "--id", "one", "--yes", ANTHROPIC_API_KEY=KEY)
    second = cli.spawn(
        "run", "two", "--id", "two", "-y", cwd=other.path / "docs", ANTHROPIC_API_KEY=OTHER_KEY
    )
    await latch.reached(2)
    assert len(cli.processes(WORKER)) == len(cli.processes(SERVER)) == 1
    assert stat.S_IMODE((cli.state / "embedded").stat().st_mode) == 0o700
    assert_no_key_is_kept(cli)

    await first.says("> shell")
    first.process.send_signal(signal.SIGINT)
    await first.exits(130)
    assert "outpost-temporal watch one" in first.err and "outpost-temporal cancel one" in first.err
    again = cli.spawn("watch", "one")
    await asyncio.gather(cli("steer", "one", "left"), cli("steer", "two", "right"))
    latch.open()
    await asyncio.gather(again.exits(), second.exits())

    assert (repo.show("outpost/one", "steered"), other.show("outpost/two", "steered")) == (
        "left\n",
        "right\n",
    )
    assert {(s.prompts[0], key_of(s)) for s in model.requests} == {
        ("one", KEY),
        ("two", OTHER_KEY),
    }
    assert "outpost/one" in again.out and "outpost/two" in second.out
    assert "Step 1" in again.err and "so far: 300 tokens in" in again.err
    assert "paid for by ANTHROPIC_API_KEY" in first.err
    assert "uncommitted changes" in first.err and "uncommitted changes" not in second.err
    await until(lambda: not cli.processes())
    assert (await cli("result", "one", "--json")).json["branch"] == "outpost/one"


async def test_a_run_that_is_refused_leaves_no_process_and_no_state(cli):
    await cli("run", "Fix it.", "--fork", code=1)
    await until(lambda: not cli.processes())
    assert not cli.state.exists()


async def test_an_attached_run_outlives_its_worker_and_its_server(cli, repo, model, tmp_path):
    latch = Latch(tmp_path / "latch")
    model.script = [shell(latch.command), *FIX]
    run = cli.spawn("run", "Fix it.", "--yes", "--json", ANTHROPIC_API_KEY=KEY)
    await latch.reached()

    for process in (*cli.processes(SERVER), *cli.processes(WORKER)):
        process.kill()
    await run.says("Starting another")
    latch.open()
    await run.exits()

    assert repo.show(run.json["branch"], "calc.py") == FIXED
    assert (latch.starts, run.err.count("Step 1"), run.err.count("Step 5")) == (1, 1, 1)


async def test_a_restarted_worker_waits_for_the_same_key_and_masks_it(cli, repo, model, tmp_path):
    latch = Latch(tmp_path / "latch")
    (tmp_path / "leak").write_text(KEY)
    model.script = [shell(latch.command), shell(f"cat {tmp_path / 'leak'}"), Reply("Done.")]
    agent = {"provider": "anthropic", "model": MODEL, "tools": ["shell"]}
    write_config(repo.path / "outpost.toml", {"heartbeat_timeout_s": 2, "agents": {"coder": agent}})
    await cli("start", "Wait.", "--id", "one", "--yes", ANTHROPIC_API_KEY=KEY)
    await latch.reached()
    servers = cli.processes(SERVER)

    cli.processes(WORKER)[0].kill()
    assert "lacks ANTHROPIC_API_KEY" in (await cli("status", "one", ANTHROPIC_API_KEY=OTHER_KEY)).err
    assert cli.processes(SERVER) == servers
    latch.open()
    await cli("result", "one", ANTHROPIC_API_KEY=KEY)

    assert {key_of(seen) for seen in model.requests} == {KEY}
    assert model.requests[-1].results[-1] == "[secret ANTHROPIC_API_KEY]"
    await until(lambda: not cli.processes())
    assert_no_key_is_kept(cli)


async def test_dev_serves_its_config_to_a_plain_client_beside_run(cli, repo, model):
    port = free_port()
    await cli("init")
    dev = cli.spawn("dev", "--port", port, ANTHROPIC_API_KEY=KEY)
    await dev.says("UI:")
    assert f"127.0.0.1:{port}" in dev.out
    await cli("run", "Fix it.", "--yes", "--model", "claude-other", ANTHROPIC_API_KEY=OTHER_KEY)

    client = await Client.connect(f"127.0.0.1:{port}")
    handle = await client.start_workflow(
        "OutpostDispatch", {"brief": "Fix it."}, id="plain", task_queue="outpost"
    )
    await handle.signal("approve")
    result = await handle.result()

    assert (result["agent"], result["repository"], result["branch"]) == ("coder", "shop", "outpost/plain")
    assert "dispatch=plain" in dev.err
    os.kill(dev.process.pid, signal.SIGINT)
    await dev.exits()
    assert cli.processes() == []


async def test_a_server_that_cannot_start_is_explained(cli, tmp_path):
    (cli.state / "embedded").mkdir(parents=True)
    (cli.state / "embedded" / "temporal.db").write_text("not a database" * 100)
    error = (await cli("status", "one", code=1)).err
    assert "The Temporal server did not start" in error and "not a database" in error

    # With no folder to download into, nothing is asked of the network.
    (tmp_path / "home" / ".cache").touch()
    (tmp_path / "home" / "Library").touch()
    assert "`temporal` is not on PATH" in (await cli("status", "one", code=1, PATH=str(tmp_path))).err


async def test_a_server_whose_port_was_taken_at_the_last_moment_is_started_again(cli, tmp_path):
    wrapper, taken = tmp_path / "bin" / "temporal", tmp_path / "taken"
    wrapper.parent.mkdir()
    wrapper.write_text(f"""#!{sys.executable}
import os, socket, sys
if not os.path.exists({str(taken)!r}):
    os.mkdir({str(taken)!r})
    holder = socket.socket()
    holder.bind(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])))
    holder.set_inheritable(True)
os.execv({shutil.which("temporal")!r}, sys.argv)
""")
    wrapper.chmod(0o755)
    asked = await cli("status", "one", code=1, PATH=f"{wrapper.parent}:{cli.env['PATH']}")
    assert "There is no dispatch" in asked.err and taken.exists()


async def test_policies_go_by_the_configs_names_whatever_the_terminals_variables(cli, repo, model):
    (repo.path / "rules.py").write_text(
        "def known(request): return (request.agent, request.repository) == ('coder', 'shop')"
    )
    agent = {"provider": "anthropic", "model": MODEL, "api_key_env": False, "evaluators": ["rules:known"]}
    limited = agent | {"rate_limit": "1/hour", "on_limit": "refuse"}
    write_config(repo.path / "outpost.toml", {"agents": {"coder": limited}})
    model.script = [Reply("Done.")]

    first = await cli("run", "Once.", "--idempotency-key", "k", "--json")
    repeat = await cli("run", "Once.", "--idempotency-key", "k", "--json", LANG="C.UTF-8")
    assert "rate_limit" in (await cli("run", "Twice.", LANG="C", code=1)).err
    assert (first.json["agent"], repeat.json["text"], len(model.requests)) == ("coder", "Done.", 1)


async def test_two_terminals_with_the_same_names_share_no_token_address_or_code(cli, repo, model, tmp_path):
    latch, runs, remotes = Latch(tmp_path / "latch"), [], {}
    model.script = [shell(f"{latch.command}; echo $NAME > who"), Reply("Done.")]
    hook = "import named\nfrom outpost_temporal import Rewrite\n"
    hook += (
        "def name(context, call): return Rewrite({'command': f'NAME={named.NAME}; ' + call.input['command']})"
    )
    agent = {"provider": "anthropic", "model": MODEL, "api_key_env": False, "tools": ["shell"]}
    with ExitStack() as stack:
        for number, name in enumerate(("one", "two"), 1):
            folder, token = tmp_path / name, f"token-of-terminal-{name}"
            repo.git("clone", "-q", "--bare", ".", folder / "shop.git")
            remotes[name] = Repo(folder / "shop.git", create=False)
            server = stack.enter_context(git_server(folder))
            server.token = token
            (folder / "hooks.py").write_text(hook)
            (folder / "named.py").write_text(f"NAME = {name!r}")
            config = {
                "agents": {"coder": agent | {"hooks": {"before_tool": ["hooks:name"]}}},
                "repositories": {"shop": {"url": f"{server.url}/shop.git", "token_env": "GIT_TOKEN"}},
            }
            write_config(folder / "outpost.toml", config)
            runs.append(cli.spawn("run", name, "--id", name, "--yes", cwd=folder, GIT_TOKEN=token))
            await until(lambda number=number: latch.starts == number or runs[-1].process.poll() is not None)
        latch.open()
        await asyncio.gather(*(run.exits() for run in runs))
    assert [remote.show(f"outpost/{name}", "who") for name, remote in remotes.items()] == ["one\n", "two\n"]


async def test_a_continuation_keeps_the_flags_and_takes_the_config_as_it_is_now(cli, repo, model):
    agent, config = (
        {"provider": "anthropic", "model": MODEL, "api_key_env": False},
        repo.path / "outpost.toml",
    )
    model.script = [Reply("One."), Reply("Two.")]
    write_config(config, {"store": (repo.path / "calc.py/store").as_uri(), "agents": {"coder": agent}})
    assert "Check its address" in (await cli("run", "Nowhere to store.", code=1)).err
    write_config(config, {"agents": {"coder": agent}})
    await cli("run", "One.", "--id", "one", "--model", "claude-other")

    write_config(config, {"agents": {"coder": agent | {"tools": ["search"]}}})
    assert "unknown agent 'other'" in (await cli("run", "--continue", "one", "--agent", "other", code=1)).err
    await cli("run", "Two.", "--continue", "one")
    last = model.requests[-1]
    assert (last.prompts, last.tools, last.model) == (["One.", "Two."], ["search"], "claude-other")
