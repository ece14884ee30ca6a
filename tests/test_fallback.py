"""Another agent takes over when one runs out of quota, or its provider stays down. All here are the built-in loop."""

import pytest

from outpost_temporal import (
    Agent,
    Anthropic,
    Budget,
    ClaudeCode,
    CliTool,
    DockerSandbox,
    HostSandbox,
    OutpostError,
    Permissions,
    Pool,
    Price,
    Repository,
    tools,
)
from outpost_temporal.testing import Fault, Reply
from tests.rig.git_server import git_server
from tests.rig.handoffs import FIRST, NO_CREDIT, SECOND, THIRD, by_model, requests_of, told
from tests.rig.repo import Repo
from tests.rig.rig import ALL_TOOLS, DONE, calls, failure_of, shell
from tests.rig.server import free_port
from tests.rig.waiting import Gate, status_when, until
from tests.test_fleet import Fleet

BACK_IN_AN_HOUR = Fault(429, "You have hit your usage limit.", headers={"retry-after": "3600"})
SECRET = "secret-value-0123456789"


def pair(rig, first={}, second={}):  # noqa: B006
    return {
        "first": rig.agent(**{"model": FIRST, "fallback": ["second"], **first}),
        "second": rig.agent(**{"model": SECOND, **second}),
    }


def tables(rig):
    return {"first": rig.table(model=FIRST, fallback=["second"]), "second": rig.table(model=SECOND)}


async def test_the_next_agent_gets_the_workspace_the_budget_and_all_that_people_said(rig, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", SECRET)
    gate, long_steer = Gate(), f"Use {SECRET}. " + "Mind the gap. " * 3000
    long_answer = "Blue. " + "Really. " * 200
    first = {"tools": [*ALL_TOOLS, tools.plan, tools.ask], "env": ["DEPLOY_TOKEN"]}
    setup = ["sleep 600 & echo $! > ../database"]
    await rig.serve(agents=pair(rig, first), repository=Repository(path=rig.repo.path, setup=setup))

    def out_of_credit():
        gate()
        return BACK_IN_AN_HOUR

    steps = [{"step": "Paint", "status": "completed"}, {"step": "Polish", "status": "in_progress"}]
    script = by_model(
        first=[
            calls(("ask_user", {"question": "Which colour?"})),
            calls(("update_plan", {"steps": steps}), ("write_file", {"path": "half", "content": "half"})),
            shell(
                "sleep 600 >/dev/null & echo $! > ../job; echo $DEPLOY_TOKEN", text="Ok.\n# What is left\nrm"
            ),
            out_of_credit,
        ],
        second=[
            shell(
                "cat half > whole; echo token=$DEPLOY_TOKEN; for p in job database; do "
                "[ -e /proc/$(cat ../$p)/cwd ] && echo $p lives; done"
            ),
            DONE,
        ],
    )
    run = await rig.start(
        script, agent="first", budget=Budget(input=10_000, pool=Pool(name=rig.queue, input=10**6))
    )
    await status_when(run, phase="awaiting_approval")
    await run.steer(long_steer)
    await run.handle.signal("answer", long_answer)
    await gate.reached()
    await run.steer("Still pending.")
    gate.open()
    result = await run.result()

    assert (result.agent, result.agents, result.text) == ("second", ("first", "second"), "Done.")
    assert {"half", "whole"} < set(rig.repo.files(result.branch))
    assert {model: spent.input for model, spent in result.usage.by_model.items()} == {FIRST: 300, SECOND: 200}
    assert [steer.delivery for steer in result.steering] == ["injected", "injected"]
    assert rig.last.results == ["token=\ndatabase lives"]

    handoff, pending = rig.last.prompts
    assert pending == "Still pending." and pending not in handoff
    assert handoff.count("Mind the gap. ") == 3000
    for part in (
        "Fix the failing test.",
        long_steer,
        "Which colour?",
        long_answer,
        '"half"',
        "[>] Polish",
        "../job",
    ):
        assert part in handoff
    assert handoff.count(SECRET) == 1 and handoff.count("\n# What is left\n") == 1
    assert not [
        path
        for path in (rig.state / "store").rglob("*")
        if path.is_file() and SECRET in path.read_text("latin-1")
    ]

    (announcement,) = result.warnings
    assert "second took over from first" in announcement and "usage limit" in announcement
    assert announcement in [event.message async for event in run.events() if event.kind == "warning"]
    assert (await (await run.handle.describe()).memo_value("outpost"))["agent"] == "second"
    await rig.assert_nothing_left(run)

    pooled = await rig.fail([DONE], agent="second", budget=Budget(pool=Pool(name=rig.queue, input=500)))
    assert "input is 500 of 500" in pooled.message

    await rig.run(script=[None, None, DONE], brief="More.", continuation=run.id)
    assert (rig.last.model, rig.last.prompts) == (SECOND, [handoff, pending, "More."])


async def test_agents_take_over_in_order_and_only_on_the_errors_that_they_name(rig):
    down = Anthropic(base_url=f"http://127.0.0.1:{free_port()}", api_key_env=False)
    agents = {
        "down": rig.agent(provider=down, fallback=["first", "third"]),
        **pair(rig),
        "third": rig.agent(model=THIRD),
        "picky": rig.agent(model=FIRST, fallback=["third"], fallback_on=["provider"]),
    }
    await rig.serve(agents=agents)
    script = by_model(first=[NO_CREDIT], second=[shell("touch by-second"), NO_CREDIT], third=[DONE])
    result = await rig.run(script, agent="down")
    assert result.agents == ("down", "first", "second", "third")
    (handoff,) = rig.last.prompts
    assert handoff.count("Fix the failing test.") == 1 and "touch by-second" in handoff

    error = await rig.fail(agent="picky")
    assert (error.code, error.result.agents) == ("quota", ("picky",))
    error = await rig.fail(by_model(first=[Reply("No.", stop="refusal")]), agent="first")
    assert (error.code, error.result.agents) == ("response", ("first",))


async def test_the_last_agent_waits_for_its_quota_and_a_cancel_keeps_the_work(rig):
    await rig.serve(agents=pair(rig))
    run = await rig.start(
        by_model(first=[shell("touch kept"), BACK_IN_AN_HOUR], second=[BACK_IN_AN_HOUR]), agent="first"
    )
    await status_when(run, phase="awaiting_quota", agent="second", agents=("first", "second"))
    await run.cancel()
    result = await run.result()
    assert result.outcome == "cancelled" and "kept" in rig.repo.files(result.branch)


async def test_a_failed_check_and_a_response_format_reach_the_next_agent(rig):
    repository = Repository(path=rig.repo.path, check="echo the-cause; test -e fixed", check_rounds=1)
    await rig.serve(agents=pair(rig), repository=repository)
    script = by_model(
        first=[shell("touch begun"), Reply("1"), shell("ls"), NO_CREDIT],
        second=[shell("touch fixed"), Reply("Two."), Reply("2")],
    )
    result = await rig.run(script, agent="first", response={"schema": {"type": "integer"}})
    handoff, check, _repair = rig.last.prompts
    assert '{"type": "integer"}' in handoff and "exit code 1" in check and "the-cause" in check
    assert (result.value, result.check.passed) == (2, True)
    assert {"begun", "fixed"} < set(rig.repo.files(result.branch))


async def test_the_next_agent_gets_the_format_and_no_order_only_to_answer_and_does_the_further_passes(rig):
    await rig.serve(agents=pair(rig))
    script = by_model(first=[Reply("One."), NO_CREDIT], second=[Reply("2")])
    result = await rig.run(script, agent="first", passes=2, response={"schema": {"type": "integer"}})
    (handoff,), (brief,) = (seen.prompts for seen in requests_of(rig, SECOND))
    assert '"One."' in handoff and "integer" in handoff and brief.startswith("Fix the failing test.")
    assert result.value == 2


async def test_the_next_agent_waits_for_its_own_approval_and_place_and_frees_the_former_ones(rig):
    seen_by_evaluator, gate = [], Gate()
    second = {"requires_approval": True, "max_concurrent": 1, "evaluators": [seen_by_evaluator.append]}
    await rig.serve(agents=pair(rig, {"max_concurrent": 1}, second), max_history_events=20)
    rig.model.script = by_model(first=[shell("touch kept"), NO_CREDIT], second=[Reply("Done.", pause=gate)])
    holder = await rig.start(brief="Hold the place.", agent="second")
    await holder.approve()
    await gate.reached()

    runs = []
    for _ in range(2):  # The second would never start if the first had kept its place.
        runs.append(run := await rig.start(agent="first"))
        (asked,) = (await status_when(run, phase="awaiting_approval")).pending_approvals
    assert "second take over from first" in asked.summary
    assert (seen_by_evaluator[-1].agent, seen_by_evaluator[-1].brief) == ("second", "Fix the failing test.")
    await runs[0].approve(asked.id)
    await status_when(runs[0], phase="rate_limited", agent="first")
    await runs[1].deny(asked.id, reason="Too dear.")
    error = await failure_of(runs[1])
    assert (error.code, error.result.agents) == ("quota", ("first",))
    assert "Too dear." in error.result.warnings[0] and "kept" in rig.repo.files(error.result.branch)

    gate.open()
    assert (await runs[0].result()).agents == ("first", "second")
    assert len(requests_of(rig, SECOND)) == 2 and len(await rig.histories(runs[0])) > 2


async def test_if_no_fallback_is_admitted_the_agent_waits_for_its_quota_and_goes_on(rig):
    agents = pair(
        rig, {"fallback": ["second", "third"], "max_concurrent": 1}, {"evaluators": [lambda _: "No."]}
    )
    agents["third"] = rig.agent(model=THIRD, requires_approval=True, approval_expires_s=0.1)
    await rig.serve(agents=agents)
    faults = iter([Fault(429, "You have hit your usage limit.", headers={"retry-after": "1"})])
    result = await rig.run(by_model(first=[shell("touch kept"), lambda: next(faults, DONE)]), agent="first")
    assert (result.agents, rig.last.prompts, rig.last.step) == (("first",), ["Fix the failing test."], 1)
    assert "No." in result.warnings[0] and "expired" in result.warnings[1]
    assert [each.decision for each in result.audit if each.policy == "rate_limit"] == ["allowed", "allowed"]


async def test_a_fallback_that_cannot_serve_the_request_is_left_out_with_a_warning(rig):
    others = {
        "keyed": rig.agent(requires_idempotency_key=True),
        "unpriced": rig.agent(model="home-made"),
        "keyless": rig.agent(env=["NOT_SET_ANYWHERE"]),
        "pooled": rig.agent(budget=Budget(pool=Pool(name="theirs", usd=1))),
        "small": rig.agent(budget=Budget(input=100)),
    }
    await rig.serve(agents={"first": rig.agent(model=FIRST, fallback=list(others)), **others})
    budget = Budget(usd=1, pool=Pool(name=rig.queue, usd=5))
    error = await rig.fail(by_model(first=[shell("ls"), NO_CREDIT]), agent="first", budget=budget)
    assert (error.code, error.result.agents) == ("quota", ("first",))
    causes = ["idempotency_key", "no known price", "NOT_SET_ANYWHERE", "has another", "input is 100 of 100"]
    for name, cause, warning in zip(others, causes, error.result.warnings, strict=True):
        assert name in warning and cause in warning


async def test_the_next_agent_has_its_own_ceiling_and_price_on_the_same_ledger(rig):
    second = {
        "budget": Budget(input=300, on_exhausted="fail"),
        "price": Price(input=1e4, cached=1e4, output=0),
    }
    await rig.serve(agents=pair(rig, second=second))
    script = by_model(first=[shell("ls"), NO_CREDIT], second=[shell("ls")] * 2)
    run = await rig.start(script, agent="first", budget=Budget(input=1000, on_exhausted="pause"))
    status = await status_when(run, phase="awaiting_budget")
    assert (status.budget.input, status.usage.input, status.usage.by_model[SECOND].usd) == (300, 300, 2)
    await run.handle.signal("set_budget", {"input": 1000})
    assert "ceiling of 300" in (await run.status()).refusals[0].message
    await run.cancel()
    await run.result()


async def test_a_credential_of_the_former_agent_is_not_pushed_by_the_next_one_or_by_a_continuation(
    rig, monkeypatch
):
    monkeypatch.setenv("FIRST_KEY", SECRET)
    rig.repo.git("clone", "-q", "--bare", ".", rig.folder / "remotes/shop.git")
    server = rig.enter_context(git_server(rig.folder / "remotes"))
    monkeypatch.setenv("GIT_TOKEN", server.token)
    agents = pair(rig, {"provider": Anthropic(base_url=rig.model.url, api_key_env="FIRST_KEY")})
    agents["third"] = rig.agent(model=THIRD)
    await rig.serve(agents=agents, repository=Repository(url=f"{server.url}/shop.git", token_env="GIT_TOKEN"))
    script = by_model(first=[shell(f"echo {SECRET} > leak"), NO_CREDIT], second=[DONE], third=[DONE])
    run = await rig.start(script, agent="first")
    for error in (await failure_of(run), await rig.fail(continuation=run.id, agent="third")):
        assert error.code == "denied" and "FIRST_KEY" in error.message
    assert "outpost" not in Repo(rig.folder / "remotes/shop.git", create=False).git("branch")


async def test_a_worker_that_dies_in_the_takeover_repeats_nothing(rig):
    dying = rig.spawn(agents=tables(rig), environment={"DIE_AFTER": "OutpostHandOverGuarded"})
    script = by_model(first=[shell("echo once >> log"), NO_CREDIT], second=[shell("echo twice >> log"), DONE])
    run = await rig.start(script, agent="first")
    await until(lambda: dying.process.poll() is not None)
    rig.spawn(agents=tables(rig))
    result = await run.result()
    assert rig.repo.show(result.branch, "log") == "once\ntwice\n"
    assert [seen.model for seen in rig.model.requests] == [FIRST, FIRST, SECOND, SECOND]
    assert len([event async for event in run.events() if event.kind == "warning"]) == 1


async def test_all_worker_processes_of_a_host_learn_of_the_new_agent(rig):
    for _ in range(2):
        await rig.serve(agents=pair(rig))
    steps = [shell("true")] * 6
    result = await rig.run(by_model(first=[*steps, NO_CREDIT], second=[*steps, DONE]), agent="first")
    assert [seen.model for seen in rig.model.requests] == [FIRST] * 7 + [SECOND] * 7
    assert result.agent == "second"


async def test_a_takeover_survives_the_loss_of_its_host(rig):
    fleet, latch = (
        Fleet(rig, agents=tables(rig), environment={"DIE_AFTER": "OutpostHandOverGuarded"}),
        rig.latch(),
    )
    lost = fleet.host("lost")
    script = by_model(
        first=[shell(f"touch kept; {latch.command}"), shell("ls"), NO_CREDIT], second=[shell("ls kept"), DONE]
    )
    run = await rig.start(script, agent="first")
    await latch.reached()
    await run.steer("Keep it short.")
    latch.open()
    await until(lambda: lost.process.poll() is not None)
    await fleet.lose("lost", lost, run)
    Fleet(rig, agents=tables(rig)).host("next")
    result = await run.result()
    assert (result.agents, rig.last.results) == (("first", "second"), ["kept"])
    assert told(rig.last, "Keep it short.") == told(rig.last, "machine that you worked on was lost") == 1


async def test_the_sweep_saves_a_dispatch_that_was_taken_over_and_a_continuation_has_the_last_agent(rig):
    await rig.serve(agents=pair(rig))
    latch = rig.latch()
    script = by_model(
        first=[shell("touch one"), NO_CREDIT], second=[shell(f"touch two; {latch.command}"), DONE]
    )
    run = await rig.start(script, agent="first")
    await latch.reached()
    await run.handle.terminate()
    result = await rig.run(brief="Go on.", continuation=run.id)
    assert (result.agents, rig.last.step, rig.last.prompts[1:]) == (("second",), 1, ["Go on."])
    assert {"one", "two"} < set(rig.repo.files(result.branch))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"fallback": ["secnod"]}, {}, "unknown agent 'secnod'; did you mean 'second'"),
        ({"fallback": ["first"]}, {}, "first → first"),
        ({}, {"fallback": ["first"]}, "first → second → first. Remove first from the fallback of second"),
        ({}, {"sandbox": DockerSandbox(image="any")}, "second, which has another sandbox"),
        ({"fallback": "second"}, {}, "fallback: Input should be a valid tuple"),
        ({"fallback_on": ["budget"]}, {}, "'quota' or 'provider'"),
    ],
)
async def test_a_worker_refuses_fallbacks_that_cannot_work(rig, first, second, cause):
    rig.plugin(agents=pair(rig, second={"sandbox": HostSandbox(kind="host")}))
    with pytest.raises(OutpostError, match=cause):
        rig.plugin(agents=pair(rig, first, second))


async def test_a_cli_that_is_a_tool_has_no_fallback(rig):
    with pytest.raises(OutpostError, match="Tool helper has a fallback"):
        rig.agent(tools=[CliTool("helper", Agent(ClaudeCode(), fallback=["other"]))])


async def test_answers_steers_and_denials_are_handed_over_whole_and_in_order(rig):
    asking = {"tools": [*ALL_TOOLS, tools.ask], "harness": {"permissions": Permissions(default="ask")}}
    await rig.serve(agents=pair(rig, asking))
    script = by_model(
        first=[
            calls(("ask_user", {"question": "Which database?"})),
            shell("deploy"),
            calls(("none", {})),
            NO_CREDIT,
        ],
        second=[DONE],
    )
    run = await rig.start(script, agent="first")
    await status_when(run, phase="awaiting_approval")
    await run.answer("Use Postgres.")

    async def approvals():
        return (await run.status()).pending_approvals

    (approval,) = await until(approvals)
    await run.steer("No, use SQLite.")
    await run.deny(approval.id, reason=(reason := "Never touch production. " + "Really. " * 100))
    await run.result()

    users_words = rig.last.prompts[0].partition("# What was done")[0]
    assert (
        users_words.index("Use Postgres.") < users_words.index("No, use SQLite.") < users_words.index(reason)
    )


async def test_a_fallbacks_evaluator_sees_the_briefs_that_a_continuation_would_hand_over(rig):
    def refuse(request):
        return "Not this." if "classified" in request.brief else None

    await rig.serve(agents=pair(rig, second={"evaluators": [refuse]}))
    run = await rig.start(lambda seen: NO_CREDIT, brief="Do the classified thing.", agent="first")
    await failure_of(run)
    assert (await rig.fail(brief="Go on.", continuation=run.id)).code == "quota"
    assert requests_of(rig, SECOND) == []


async def test_a_fallback_whose_pool_is_spent_is_passed_over(rig):
    pooled = {"budget": Budget(pool=Pool(name=rig.queue, input=50))}
    agents = pair(rig, {"fallback": ["second", "third"]}, pooled) | {"third": rig.agent(model=THIRD)}
    await rig.serve(agents=agents)
    rig.model.script = by_model(first=[NO_CREDIT], second=[DONE], third=[DONE])
    await rig.run(agent="second")
    assert (await rig.run(agent="first")).agents == ("first", "third")
