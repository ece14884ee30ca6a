"""Hooks, subagents, instructions, skills and routing."""

import pytest

from outpost_temporal import (
    Anthropic,
    Budget,
    Cap,
    FromRepository,
    Harness,
    Hooks,
    Limits,
    Model,
    OutpostError,
    Permissions,
    Price,
    Routing,
    Rule,
    Skill,
    Subagent,
    tool,
    tools,
)
from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, FIX, MODEL, calls, failure_of, shell
from tests.rig.waiting import status_when


async def test_hooks_run_in_order_and_may_change_what_the_model_reads(rig):
    seen = []

    async def stop(context, text):
        done = await context.sandbox.run("test -e proof")
        return "Prove it." if done.exit_code else None

    hooks = Hooks(
        session_start=[lambda context, prompt: f"The brief was: {prompt}"],
        before_model=[lambda context, messages: seen.append(f"before {len(messages)}")],
        after_model=[lambda context, reply: seen.append(f"after {reply.text}")],
        before_tool=[lambda context, call: seen.append(call.name)],
        after_tool=[
            lambda context, call, result: f"{result.content}!",
            lambda context, call, result: result.content * 2,
        ],
        stop=[stop],
    )
    await rig.serve(rig.agent(harness={"hooks": hooks}))
    result = await rig.run([Reply("Easy."), shell("touch proof; echo ok"), DONE])

    assert seen == ["before 1", "after Easy.", "before 3", "after ", "shell", "before 5", "after Done."]
    assert (rig.last.prompts[1], rig.last.results, result.turns) == ("Prove it.", ["ok!ok!"], 1)
    assert rig.last.system.endswith("The brief was: Fix the failing test.")


@pytest.mark.parametrize(
    ("point", "spent"), [("before_model", 100), ("after_model", 200), ("after_tool", 100), ("stop", 200)]
)
async def test_a_hook_that_raises_fails_clearly_and_keeps_work_and_spend(rig, point, spent):
    async def fussy(context, *_):
        if not (await context.sandbox.run("test -e kept")).exit_code:
            raise KeyError("oops")

    await rig.serve(rig.agent(harness={"hooks": Hooks(**{point: [fussy]})}))
    error = await rig.fail([shell("touch kept"), DONE])
    assert f"The {point} function fussy raised KeyError" in error.message
    assert "kept" in rig.repo.files(error.result.branch) and error.result.usage.input == spent


async def test_features_that_are_not_used_cost_no_activity_and_those_that_are_need_few(rig):
    busy = {
        "hooks": Hooks(before_model=[lambda *_: None], before_tool=[lambda *_: None], stop=[lambda *_: None]),
        "permissions": Permissions(),
        "instructions": [FromRepository("AGENTS.md")],
        "routing": Routing(lambda *_: None, {"only": MODEL}),
    }
    await rig.serve(agents={"plain": rig.agent(), "busy": rig.agent(harness=busy)})
    for agent in ("plain", "busy"):
        run = await rig.start(FIX, agent=agent)
        await run.result()
        # Plan, open, four requests, four calls, save and close.
        assert len(await rig.summaries(run)) == 12


def subagent(rig, name="explore", *, model=None, tools=(tools.shell,), **options):
    provider = Anthropic(base_url=rig.model.url, api_key_env=False)
    return Subagent(
        name, "Looks around.", Harness(provider, instructions=name, tools=tools, **options), model=model
    )


def by_agent(**scripts):
    return lambda seen: scripts.get(seen.system, scripts["root"])[seen.step]


DELEGATE = calls(("explore", {"prompt": "Look."}))


async def test_a_subagent_has_its_own_history_in_the_same_sandbox_and_its_steps_show_under_its_name(rig):
    latch = rig.latch()
    await rig.serve(
        rig.agent(tools=[subagent(rig, model="claude-opus-5-5"), tools.shell]), max_history_events=20
    )
    script = by_agent(
        root=[DELEGATE, shell("cat found"), DONE],
        explore=[shell(f"{latch.command}; echo it > found"), Reply("Found.")],
    )
    run = await rig.start(script)
    await latch.reached()
    await run.steer("For the parent.")
    latch.open()
    result = await run.result()

    child = [request for request in rig.model.requests if request.system == "explore"]
    assert (child[-1].prompts, rig.last.results, rig.last.prompts[1]) == (
        ["Look."],
        ["Found.", "it"],
        "For the parent.",
    )
    assert {model: tokens.input for model, tokens in result.usage.by_model.items()} == {
        MODEL: 300,
        "claude-opus-5-5": 200,
    }
    assert "[explore] Step 2: ask the model" in await rig.summaries(run)
    assert [event.subagent async for event in run.events() if event.kind == "step"] == [
        None,
        "explore",
        "explore",
        None,
        None,
    ]


async def test_a_subagent_inherits_permissions_and_its_approvals_surface_and_cancellation_reaches_it(rig):
    rules = [Rule(effect="deny", commands=["rm *"]), Rule(effect="ask", commands=["touch *"])]
    child = subagent(rig, permissions=Permissions(rules=[Rule(effect="allow")]))
    await rig.serve(rig.agent(tools=[child], harness={"permissions": Permissions(rules=rules)}))
    latch = rig.latch()
    run = await rig.start(
        by_agent(root=[DELEGATE], explore=[shell("rm calc.py"), shell(f"touch kept; {latch.command}")])
    )
    (approval,) = (await status_when(run, phase="awaiting_approval")).pending_approvals
    assert approval.subagent == "explore" and "Denied" in rig.last.results[0]
    await run.approve(approval.id)
    await latch.reached()
    await run.cancel()
    assert {"kept", "calc.py"} < set(rig.repo.files((await run.result()).branch))
    await rig.assert_nothing_left(run)


async def test_a_subagents_own_limit_goes_back_to_its_parent_but_shared_ones_end_the_dispatch(rig):
    child = subagent(rig, limits=Limits(max_steps=3))
    capped = rig.agent(tools=[child], harness={"limits": Limits(usage=Cap(input=250))})
    await rig.serve(agents={"free": rig.agent(tools=[child]), "capped": capped})
    rig.model.script = by_agent(root=[DELEGATE, DONE], explore=[shell("true")] * 9)

    assert (await rig.run(agent="free")).usage.input == 500 and "limits.max_steps" in rig.last.results[0]
    errors = [await rig.fail(agent="capped"), await rig.fail(agent="free", budget=Budget(input=200))]
    assert [(error.code, error.result.usage.input) for error in errors] == [("limit", 300), ("budget", 200)]


async def test_a_child_cannot_raise_the_depth_limit(rig):
    child = subagent(rig, tools=[subagent(rig, "deeper")], limits=Limits(max_depth=8))
    await rig.serve(rig.agent(tools=[child], harness={"limits": Limits(max_depth=1)}))
    await rig.run(by_agent(root=[DELEGATE, DONE], explore=[calls(("deeper", {"prompt": "Go."})), DONE]))
    assert rig.model.requests[2].tools == [] and "unknown tool" in rig.model.requests[2].results[0]


async def test_instructions_are_settled_once_and_skills_load_on_demand(rig):
    @tool
    def deploy() -> str:
        return "Deployed."

    rig.repo.commit(
        {
            "AGENTS.md": "\ufeffUse tabs.\r\n",
            "skills/style/SKILL.md": "---\r\ndescription: >\r\n  House\r\n  style\r\n---\r\nBe brief.",
            "skills/broken/SKILL.md": "No front matter.",
        }
    )
    (folder := rig.folder / "my skills/pdf").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: pdf\ndescription: Reads PDFs\n---\nSee forms.md.")
    (folder / "forms.md").write_text("Fill them in.")
    options = {
        "instructions": [
            "Be careful.",
            FromRepository("AGENTS.md"),
            FromRepository("absent"),
            lambda context: context.model,
        ],
        "skills": [
            Skill("release", "Ships it", "Tag first.", [deploy]),
            folder.parent,
            FromRepository("skills"),
        ],
    }
    await rig.serve(rig.agent(harness=options))
    loads = [
        {"name": "release"},
        {"name": "style"},
        {"name": "pdf", "file": "forms.md"},
        {"name": "pdf", "file": "../../shop/calc.py"},
    ]
    made = [("deploy", {}), *(("load_skill", load) for load in loads), ("deploy", {})]
    run = await rig.start([shell("echo changed > AGENTS.md"), calls(*made), DONE])
    await run.result()

    (system,) = {request.system for request in rig.model.requests}
    assert system.startswith(f"Be careful.\n\nUse tabs.\n\n{MODEL}\n\nSkills.") and "Tag first." not in system
    assert system.endswith("- release: Ships it\n- pdf: Reads PDFs\n- style: House style")
    expected = [
        "Call load_skill first",
        "Tag first.",
        "Be brief.",
        "Fill them in.",
        "has no file",
        "Deployed.",
    ]
    assert all(part in text for part, text in zip(expected, rig.last.results[1:], strict=True))
    assert ["skills/broken" in event.message async for event in run.events() if event.kind == "warning"] == [
        True
    ]


async def test_routing_picks_each_steps_model_falls_back_and_prices_each_by_itself(rig):
    choices, hooked = iter(["big", "typo", ZeroDivisionError, None]), []

    def choose(context, messages):
        if (choice := next(choices)) is ZeroDivisionError:
            raise choice
        return choice

    options = {
        "routing": Routing(
            choose, {"big": Model(name="large", max_output_tokens=7), "small": "tiny"}, fallback="small"
        ),
        "hooks": Hooks(before_model=[lambda context, messages: hooked.append(context.model)]),
    }
    prices = {"large": Price(input=1000, output=0), "tiny": Price(input=10, output=0)}
    await rig.serve(rig.agent(harness=options, price=prices))
    run = await rig.start([*[shell("true")] * 3, DONE], budget=Budget(usd=1))
    result = await run.result()

    recorded = [event.model async for event in run.events() if event.kind == "step"]
    assert (
        [request.model for request in rig.model.requests]
        == recorded
        == hooked
        == ["large", "tiny", "tiny", "tiny"]
    )
    assert (rig.model.requests[0].body["max_tokens"], result.usage.usd) == (7, 0.103)


async def test_routing_candidates_are_checked_up_front(rig):
    def routed(model):
        return rig.agent(harness={"routing": Routing(lambda *_: None, {"other": model})})

    with pytest.raises(OutpostError, match="minimal"):
        routed(Model(name=MODEL, reasoning="minimal")).prepare()
    await rig.serve(routed("home-made"))
    assert "no known price" in (await failure_of(await rig.start(budget=Budget(usd=1)))).message
