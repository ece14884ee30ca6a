"""`make live` and `doctor --live`, with the scripted model in place of a real one."""

import subprocess
import sys

import pytest

from benchmarks.live.tasks import TASKS, passes
from outpost_temporal import HostSandbox
from outpost_temporal.cli.trials import create_repository
from outpost_temporal.testing import Fault, Reply
from tests.rig.clis import CLAUDE, CODEX, KEY
from tests.rig.repo import Repo
from tests.rig.rig import DONE, calls, shell
from tests.rig.terminal import Terminal
from tests.rig.worker import ROOT, write_config


@pytest.fixture
async def cli(rig):
    async with Terminal(rig.folder, rig.folder, rig.state) as cli:
        cli.env |= {"DUMMY_KEY": KEY}
        yield cli


@pytest.mark.parametrize("name", TASKS)
async def test_a_task_fails_untouched_and_passes_with_its_known_fix(tmp_path, name):
    task = TASKS[name]
    path = await create_repository(tmp_path / "task", task.files)
    assert not await passes(task, path, "HEAD", HostSandbox())
    subprocess.run(["sh", "-ec", task.fix], cwd=path, check=True)
    Repo(path, create=False).git("commit", "-qam", "Fix")
    assert await passes(task, path, "HEAD", HostSandbox())


async def test_make_live_counts_a_claim_of_success_as_a_failure(rig, cli):
    def script(seen):
        (task,) = (task for task in TASKS.values() if task.brief == seen.prompts[0])
        return shell(task.fix) if seen.model == "worker" and not seen.step else DONE

    rig.model.script = script
    price = {"input": 1000, "output": 1000}
    agents = {
        name: rig.table(model=name, price=price, requires_approval=True) for name in ("worker", "boaster")
    }
    config = write_config(rig.folder / "outpost.toml", {"agents": agents, "state_dir": rig.state})
    cli.program = [sys.executable, "-m", "benchmarks.live"]
    out = (await cli(config, "--tasks", "rename,too-slow", cwd=ROOT)).out
    assert out.splitlines()[2:] == [
        "| worker | 2 of 2 | 4 | 2 | 440 | $0.4400 |",
        "| boaster | 0 of 2 | 2 | 0 | 220 | $0.2200 |",
    ]
    assert list(rig.state.iterdir()) == [] and cli.processes() == []


def live_checks(command):
    return {
        each["name"]: (each["ok"], each["detail"])
        for each in command.json["checks"]
        if "live" in each["name"]
    }


async def test_doctor_live_sends_each_model_one_request_and_says_what_it_cost(rig, cli):
    replies = {"chatty": Reply("Hello."), "absent": Fault(404, "No such model")}
    rig.model.script = lambda seen: replies.get(seen.model, calls(("ping", {"word": "hello"})))
    agents = {"good": rig.table(), **{name: rig.table(model=name) for name in replies}}
    write_config(rig.folder / "outpost.toml", {"agents": agents})
    good, chatty, absent = live_checks(await cli("doctor", "--live", "--json", code=1)).values()
    assert good == (True, "claude-sonnet-5-5 called a tool; 100 tokens in (40 cached), 10 out, $0.0002")
    assert not chatty[0] and "did not call the tool (100 tokens" in chatty[1]
    assert not absent[0] and "Check the model's name" in absent[1]
    assert len(rig.model.requests) == 3


@pytest.mark.needs("agents")
@pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=lambda agent: agent.name)
async def test_doctor_live_runs_a_real_cli(rig, cli, agent):
    rig.model.script = lambda seen: Reply("hello") if seen.results else agent.shell("cat word.txt")
    write_config(rig.folder / "outpost.toml", {"agents": {"cli": agent.table(rig, requires_approval=True)}})
    ((ok, detail),) = live_checks(await cli("doctor", "--live", "--json")).values()
    assert (
        ok
        and "it called a tool; 200 tokens in" in detail
        and "$" in detail
        and "hello" in rig.last.results[0]
    )


@pytest.mark.parametrize(("flags", "api"), [([], "openai-responses"), (["--model", "qwen3"], "openai")])
async def test_with_only_an_openai_key_its_own_models_get_the_responses_api(rig, cli, flags, api):
    variables = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{rig.model.url}/v1"}
    await cli("run", "--yes", *flags, "Say done.", cwd=rig.repo.path, **variables)
    assert rig.last.format == api and "update_plan" in rig.last.tools


async def test_doctor_live_fails_a_server_that_loses_arguments_or_cannot_hold_the_budget(rig, cli):
    replies = {"lossy": calls(("ping", {})), "silent": calls(("ping", {"word": "hello"}), usage=None)}
    rig.model.script = lambda seen: replies[seen.model]
    agents = {name: rig.table(model=name, budget={"total": 1000}) for name in replies}
    write_config(rig.folder / "outpost.toml", {"agents": agents})
    lossy, silent = live_checks(await cli("doctor", "--live", "--json", code=1)).values()
    assert not lossy[0] and "did not call the tool" in lossy[1]
    assert not silent[0] and "reports no usage" in silent[1]
