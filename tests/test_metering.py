"""The real CLIs behind the gateway: keys, budgets and pools hold, with a worker or without."""

import json
import shlex

import pytest

from outpost_temporal import Agent, Budget, ClaudeCode, OutpostError, Pool
from outpost_temporal.engines.cli_agent import runner
from outpost_temporal.testing import Reply
from tests.rig import docker
from tests.rig.clis import CLAUDE, CODEX, KEY, modules
from tests.rig.evidence import files_holding
from tests.rig.gateway import kill_gateway
from tests.rig.rig import DONE, failure_of
from tests.rig.waiting import Gate, processes_of, status_when, until
from tests.test_rounds import replay

pytestmark = pytest.mark.needs("agents")
in_docker, slow = pytest.mark.needs("docker"), pytest.mark.slow
REQUEST = 110
"""The tokens of one scripted reply."""
EVERYWHERE = pytest.mark.parametrize(
    ("cli", "where"),
    [
        pytest.param(CLAUDE, "host", id="claude-host"),
        pytest.param(CODEX, "docker", id="codex-docker", marks=in_docker),
        pytest.param(CODEX, "host", id="codex-host", marks=slow),
        pytest.param(CLAUDE, "docker", id="claude-docker", marks=[in_docker, slow]),
    ],
)


def spawn(rig, cli, where, sandbox=None, **config):
    """A worker. In Docker the CLI has no network at all."""
    rig.model.api_key, table = KEY, cli.table(rig)
    if where == "host":
        return cli.spawn(rig, table, **config)
    mount = {"source": str(modules()), "target": "/opt/agents", "read_only": True}
    binary = f"/opt/agents/{cli.native_binary.relative_to(modules())}"
    table |= {"sandbox": docker.sandbox_table(rig, mount, **sandbox or {}), "binary": binary}
    return rig.spawn(table, environment={"DUMMY_KEY": KEY} | docker.environment(), **config)


def endless(cli, gate=None):
    return lambda seen: cli.shell(f"echo {seen.step} >> steps", pause=gate if seen.step == 1 else None)


@EVERYWHERE
async def test_a_budget_holds_while_the_worker_is_dead(rig, cli, where):
    gate, worker = Gate(), spawn(rig, cli, where)
    run = await rig.start(endless(cli, gate), budget=Budget(total=5 * REQUEST))
    await gate.reached()
    await worker.stop()
    gate.open()
    await until(
        lambda: any("over_budget" in file.read_text() for file in rig.state.glob("work/*/*/effects/*.spend"))
    )
    assert len(rig.model.requests) == 5

    spawn(rig, cli, where)
    error = await failure_of(run)
    assert (error.code, error.result.usage.total, error.result.usage.complete) == (
        "budget",
        5 * REQUEST,
        True,
    )
    assert len(rig.model.requests) == 5 and rig.repo.show(error.result.branch, "steps").split() == list(
        "01234"
    )
    assert list(rig.state.glob("gateway/*.grant")) + list(rig.state.glob("gateway/*.door")) == []


@pytest.mark.parametrize("cli", [CLAUDE, pytest.param(CODEX, marks=slow)], ids=lambda cli: cli.name)
async def test_a_pause_and_a_raised_budget_act_through_it(rig, cli):
    spawn(rig, cli, "host")
    script = [cli.shell("touch one"), cli.shell("touch two"), cli.shell("touch three"), DONE]
    run = await rig.start(
        lambda seen: script[min(3, len(seen.results))], budget=Budget(total=2 * REQUEST, on_exhausted="pause")
    )
    await status_when(run, phase="awaiting_budget")
    assert len(rig.model.requests) == 2
    await run.set_budget(Budget(total=100 * REQUEST))
    result = await run.result()
    assert result.usage.total == rig.model.served.total and "three" in rig.repo.files(result.branch)


@EVERYWHERE
async def test_a_gateway_that_is_killed_mid_stream_is_replaced(rig, cli, where):
    gate = Gate()
    spawn(rig, cli, where)
    run = await rig.start([cli.shell("touch made"), Reply("Done at last.", pause=gate)])
    await gate.reached()
    assert await kill_gateway(rig.state)
    await gate.reached(2)
    gate.open()
    result = await run.result()
    assert result.text == "Done at last." and "made" in rig.repo.files(result.branch)
    assert 2 * REQUEST <= result.usage.total <= rig.model.served.total and not result.usage.complete


@in_docker
async def test_in_docker_the_key_is_nowhere_and_the_token_is_metered_whoever_spends_it(rig):
    body = {
        "model": CLAUDE.model,
        "max_tokens": 9,
        "stream": True,
        "messages": [{"role": "user", "content": "Aside"}],
    }
    aside = (
        "import os, urllib.request as web; "
        "text = open('/proc/' + os.environ['CLI'] + '/environ').read(); "
        "found = dict(it.split('=', 1) for it in text.split(chr(0)) if it); "
        f"request = web.Request(found['ANTHROPIC_BASE_URL'] + '/v1/messages', {json.dumps(body).encode()!r}, "
        "{'x-api-key': found['ANTHROPIC_API_KEY']}); print(web.urlopen(request).read()[-30:])"
    )
    latch = rig.latch()
    look = f"cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > seen; CLI=$PPID python3 -c {shlex.quote(aside)}"
    spawn(rig, CLAUDE, "docker")
    run = await rig.start(
        lambda seen: (
            DONE if seen.step or seen.prompts == ["Aside"] else CLAUDE.shell(f"{look}; {latch.command}")
        )
    )
    await latch.reached()
    (container,) = docker.containers((await run.status()).journal)
    assert files_holding(rig.state, KEY) == [] and KEY not in str(container.attrs)
    latch.open()
    result = await run.result()
    seen = rig.repo.show(result.branch, "seen")
    assert "ANTHROPIC_API_KEY=outpost." in seen and KEY not in seen
    assert (result.usage.total, len(rig.model.requests)) == (3 * REQUEST, 3)


async def test_a_pool_holds_for_two_agents_whose_worker_is_dead(rig):
    gate, worker = Gate(), spawn(rig, CODEX, "host")
    budget = Budget(pool=Pool(name=rig.queue, total=10 * REQUEST))
    runs = [await rig.start(endless(CODEX, gate), budget=budget) for _ in range(2)]
    await gate.reached(2)
    await worker.stop()
    gate.open()
    await until(
        lambda: (
            sum("over_budget" in file.read_text() for file in rig.state.glob("work/*/*/effects/*.spend")) == 2
        )
    )
    assert len(rig.model.requests) == 4

    spawn(rig, CODEX, "host")
    errors = [await failure_of(run) for run in runs]
    assert [error.code for error in errors] == ["budget"] * 2
    assert 9 <= len(rig.model.requests) <= 10 + len(runs)
    assert sum(error.result.usage.total for error in errors) == rig.model.served.total
    await replay(rig, runs[0])


@slow
async def test_a_host_that_is_cut_off_spends_only_its_slice_which_counts_as_spent(rig):
    gate, settings = (
        Gate(),
        {"store": (rig.folder / "shared").as_uri(), "host_timeout_s": 6, "checkpoint_s": 1},
    )
    worker = spawn(rig, CLAUDE, "host", **settings)
    run = await rig.start(endless(CLAUDE, gate), budget=Budget(total=30 * REQUEST))
    await gate.reached()
    await worker.stop()
    gate.open()
    spawn(rig, CLAUDE, "host", name="second", state_dir=rig.folder / "second", **settings)
    error = await failure_of(run)
    assert error.code == "budget" and not error.result.usage.complete
    assert 27 <= len(rig.model.requests) <= 32


def claude(rig, **options):
    adapter = ClaudeCode(binary=str(CLAUDE.binary), base_url=rig.model.url, **options)
    return Agent(adapter, model=CLAUDE.model, requires_approval=False)


async def test_an_agent_that_cannot_use_it_is_refused_or_warned_of_and_kept_on_a_short_leash(
    rig, monkeypatch
):
    monkeypatch.setenv("DUMMY_TOKEN", KEY)
    token = {"auth": "token", "api_key_env": "DUMMY_TOKEN"}
    await rig.serve(agents={"must": claude(rig, gateway=True, **token), "may": claude(rig, **token)})
    with pytest.raises(OutpostError, match="cannot use the gateway, since it signs in with a token"):
        await rig.run(agent="must")

    latch = rig.latch()
    run = await rig.start([CLAUDE.shell(latch.command), DONE], agent="may", budget=Budget(total=10_000))
    await latch.reached()
    scripts = [it.cmdline() for it in processes_of((await run.status()).journal) if "run" in it.cmdline()]
    assert {words[-2] for words in scripts if words[5].startswith("turn")} == {
        str(runner.UNMETERED_ORPHAN_S + 1)
    }
    latch.open()
    assert "does not use the gateway" in (await run.result()).warnings[0]
