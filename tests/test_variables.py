"""`variables`, which are plain, and `setup_env`, which only `setup` gets."""

import pytest

from examples.mycli import MyCli
from outpost_temporal import Agent, CliTool, OutpostError, Repository
from tests.rig.adapters import MYCLI
from tests.rig.evidence import files_holding
from tests.rig.repo import Repo
from tests.rig.rig import ALL_TOOLS, DONE, calls, failure_of, shell
from tests.rig.terminal import Terminal
from tests.rig.worker import ROOT, write_config

TOKEN = "registry-token-0123"
SHOW = 'echo "$MODE $REGION ${NPM_TOKEN:-none}"'


async def test_variables_reach_every_command_unmasked_and_setup_env_reaches_setup_alone(rig):
    repository = {"path": rig.repo.path, "variables": {"MODE": "production", "REGION": "overridden"}}
    repository |= {"setup_env": ["NPM_TOKEN"], "setup": [f"{SHOW} > .env"], "check": SHOW}
    helper = {"cli": "examples.mycli:MyCli", "binary": MYCLI, "requires_approval": False}
    table = rig.table(
        variables={"REGION": "eu-central"}, cli_tools={"helper": helper | {"variables": {"MODE": "helping"}}}
    )
    worker = rig.spawn(table, repositories={"shop": repository}, environment={"NPM_TOKEN": TOKEN})
    run = await rig.start([shell(f"cat .env; {SHOW}"), calls(("helper", {"prompt": SHOW})), DONE])
    result = await run.result()

    assert rig.last.results == [
        "production eu-central [secret NPM_TOKEN]\nproduction eu-central none",
        "helping eu-central none\n",
    ]
    assert result.check.output == "production eu-central none"
    assert files_holding(rig.state, TOKEN) == []
    assert TOKEN.encode() not in await rig.history_bytes(run) + worker.log.read_bytes()


async def test_an_agents_variables_need_a_new_worker_and_a_missing_setup_env_is_refused(rig):
    cli = Agent(MyCli(binary=MYCLI), variables={"MODE": "production"}, requires_approval=False)
    agents = {"cli": cli, "loop": rig.agent(tools=[*ALL_TOOLS, CliTool("helper", cli)])}
    needy = Repository(path=rig.repo.path, setup_env=["UNSET_TOKEN"])
    await rig.serve(agents=agents, repositories={"shop": rig.repo.path, "needy": needy})

    for agent, text in (("cli", "production"), ("loop", "Done.")):
        run = await rig.start(brief="say $MODE", agent=agent, repository="shop")
        assert (await run.result()).text == text
        assert b'"variables"' in await rig.history_bytes(run)
    error = await failure_of(await rig.start(agent="cli", repository="needy"))
    assert error.code == "configuration" and "lacks UNSET_TOKEN" in error.message
    assert rig.clones() == []


@pytest.mark.parametrize(
    "options",
    [
        {"variables": {"CI": 1}},
        {"variables": {"A B": "x"}},
        {"variables": {"A": "\0"}},
        {"variables": ["MODE"]},
        {"variables": {"MODE": "x"}, "env": ["MODE"]},
    ],
)
def test_variables_that_no_command_could_get_are_refused(options):
    with pytest.raises(OutpostError, match="variables"):
        Agent(MyCli(), **options)


@pytest.mark.needs("temporal")
async def test_setup_env_reaches_the_embedded_worker_from_the_terminal(tmp_path):
    repo = Repo(tmp_path / "shop")
    repository = {"path": ".", "setup_env": ["NPM_TOKEN"], "setup": [f"{SHOW} > .env"]}
    agent = {"cli": "examples.mycli:MyCli", "binary": MYCLI, "variables": {"MODE": "a", "REGION": "b"}}
    write_config(
        repo.path / "outpost.toml", {"repositories": {"shop": repository}, "agents": {"coder": agent}}
    )
    async with Terminal(tmp_path, repo.path, tmp_path / "state") as cli:
        cli.env["PYTHONPATH"] = str(ROOT)
        run = await cli("run", f"cat .env; {SHOW}", "--yes", "--json", NPM_TOKEN=TOKEN)

    assert run.json["text"] == "a b [secret NPM_TOKEN]\na b none\n"
    assert files_holding(tmp_path / "state", TOKEN) == []
