"""An agent CLI as a tool of the built-in loop."""

import math

import pytest

from examples.mycli import MyCli
from outpost_temporal import Agent, Budget, CliTool, DockerSandbox, Limits, OutpostError
from outpost_temporal.testing import Reply
from tests.rig.adapters import MYCLI
from tests.rig.clis import CLAUDE
from tests.rig.rig import DONE, MODEL, calls
from tests.rig.user_code import no_secrets
from tests.rig.waiting import status_when


def helper(name="helper", *, cap=2**20, policy={"requires_approval": False}, **options):  # noqa: B006
    return CliTool(name, Agent(MyCli(binary=MYCLI, max_output_bytes=cap), **policy), **options)


async def test_a_pinned_folder_leaves_the_schema_and_an_unpinned_one_stays_in_the_workspace(rig):
    rig.repo.commit({"web/a": "", "api/a": ""})
    await rig.serve(rig.agent(tools=[helper("pinned", cwd="web"), helper("free", cap=5, timeout_s=2)]))
    where = 'say "${PWD##*/}"; spend 7'
    made = [("pinned", {"prompt": where, "cwd": "api"}), ("free", {"prompt": where, "cwd": "api"})]
    made += [
        ("free", {"prompt": where, "cwd": ".."}),
        ("free", {"prompt": "say 0123456789"}),
        ("free", {"prompt": "sleep 600"}),
    ]
    run = await rig.start([calls(*made), DONE])
    result = await run.result()

    assert [list(tool["input_schema"]["properties"]) for tool in rig.last.body["tools"]] == [
        ["prompt"],
        ["prompt", "cwd"],
    ]
    expected = ["web", "api", "outside the workspace", "[… earlier output cut …]\n56789", "outran"]
    assert all(part in text for part, text in zip(expected, rig.last.results, strict=True))
    assert (result.text, result.turns, result.usage.input) == ("Done.", 1, 214)
    await rig.assert_nothing_left(run)


async def test_each_call_passes_the_tools_own_policies(rig):
    policy = {
        "evaluators": [no_secrets],
        "requires_idempotency_key": True,
        "rate_limit": "1/day",
        "on_limit": "refuse",
    }
    await rig.serve(rig.agent(tools=[helper(policy=policy)]), max_history_events=20)
    work = {"prompt": "echo >> ran; say Worked", "idempotency_key": "a"}
    inputs = [
        {"prompt": "true"},
        work | {"prompt": "password"},
        work,
        work,
        work | {"prompt": "other"},
        work | {"idempotency_key": "b"},
    ]
    run = await rig.start([calls(*(("helper", each) for each in inputs)), DONE])
    approved = []
    while len(approved) < 2:
        (approval,) = (await status_when(run, phase="awaiting_approval")).pending_approvals
        await run.approve(approval.id)
        approved.append(approval.input["idempotency_key"])
    result = await run.result()

    expected = [
        "idempotency_key",
        "no_secrets",
        "Worked",
        "Worked",
        "different request",
        "rate_limit is 1/day",
    ]
    assert all(part in text for part, text in zip(expected, rig.last.results, strict=True))
    assert (approved, rig.repo.show(result.branch, "ran")) == (["a", "b"], "\n")


async def test_the_budget_stops_a_cli_that_is_a_tool(rig):
    await rig.serve(rig.agent(tools=[helper()]))
    error = await rig.fail(
        [calls(("helper", {"prompt": "spend 500; tool; sleep 600"}))], budget=Budget(input=200)
    )
    assert (error.code, error.result.usage.input) == ("budget", 600)


@pytest.mark.needs("agents")
async def test_the_real_claude_code_as_a_tool_outlives_its_worker(rig):
    table, latch = rig.table(tools=[], cli_tools={"claude": CLAUDE.table(rig, timeout_s=90)}), rig.latch()
    worker = CLAUDE.spawn(rig, table)
    outer, inner = (
        [calls(("claude", {"prompt": "Do it."})), DONE],
        [CLAUDE.shell(f"{latch.command}; touch done"), Reply("Did it.")],
    )
    run = await rig.start(lambda seen: (outer if seen.tools == ["claude"] else inner)[seen.step])
    await latch.reached()
    await worker.stop()
    CLAUDE.spawn(rig, table)
    latch.open()
    result = await run.result()
    assert (rig.last.results, result.usage.by_model[MODEL].input, latch.starts) == (["Did it."], 400, 1)
    assert "done" in rig.repo.files(result.branch)


@pytest.mark.parametrize(
    "options",
    [
        *({"timeout_s": bad} for bad in (math.nan, math.inf, -1, 0)),
        *({"cap": bad} for bad in (math.nan, math.inf, -1, 0.5)),
        *(
            {"policy": {"rate_limit": bad}}
            for bad in ("nan/hour", "inf/hour", "-1/hour", "0/hour", "10/fortnight")
        ),
        {"cwd": ""},
        {"cwd": "../up"},
        {"require_egress": ["https://api.example/v1"]},
    ],
    ids=str,
)
def test_a_malformed_option_fails_at_construction(options):
    with pytest.raises(OutpostError):
        helper(**options)


async def test_a_list_of_hosts_is_accepted_where_the_sandbox_reaches_no_other(rig):
    agent = rig.agent(tools=[helper(require_egress=["*.example.com", "api.example.org"])])
    for egress in ([], ["api.example.org:443", "a.example.com"]):
        rig.plugin(agent, sandbox=DockerSandbox(image="any", egress=egress))
    for egress in (None, ["example.com"], ["api.example.org:22"]):
        with pytest.raises(OutpostError, match="cannot enforce"):
            rig.plugin(agent, sandbox=DockerSandbox(image="any", egress=egress))


async def test_an_egress_rule_needs_a_sandbox_that_enforces_it(rig):
    agent = rig.agent(tools=[helper(require_egress="none")])
    rig.plugin(agent, sandbox=DockerSandbox(image="any", network="none"))
    for sandbox in (None, DockerSandbox(image="any")):
        with pytest.raises(OutpostError, match="cannot enforce"):
            rig.plugin(agent, sandbox=sandbox)


async def test_a_usage_limit_cannot_hold_over_a_tool_that_reports_none(rig):
    limits = Limits(usage={"total": 10_000})
    await rig.serve(rig.agent(tools=[helper()], harness={"limits": limits}))
    assert (await rig.run([calls(("helper", {"prompt": "say Hi; spend 1"})), DONE])).text == "Done."

    error = await rig.fail([calls(("helper", {"prompt": "touch made; say Hi"})), DONE])
    assert (error.code, "limits.usage cannot hold" in error.message) == ("configuration", True)
    assert "made" in rig.repo.files(error.result.branch)
