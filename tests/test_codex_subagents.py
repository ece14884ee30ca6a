"""The real Codex's subagents and web search, which depend on the gateway and on egress lists."""

import json
from dataclasses import replace

import pytest

from outpost_temporal import Agent, Codex
from outpost_temporal.testing import Call, Fault, Reply
from tests.rig.clis import CODEX
from tests.rig.rig import DONE

pytestmark = pytest.mark.needs("agents")


def codex(rig, model=CODEX.model, *, gateway, confined=False):
    class Told(Codex):
        def live_input(self, turn):
            return super().live_input(replace(turn, egress=confined))

    url = rig.model.url + CODEX.path
    adapter = Told(binary=str(CODEX.binary), base_url=url, api_key_env=False, gateway=gateway)
    return Agent(adapter, model=model, requires_approval=False)


def collaborate(name, **arguments):
    return Reply(calls=[Call(name, arguments, namespace="multi_agent_v1")])


@pytest.mark.parametrize(
    "last", [Reply("The child's answer."), Fault(400, "No good.")], ids=["ends", "fails"]
)
async def test_a_subagent_is_shown_and_counted_but_does_not_end_the_turn(rig, last):
    def script(seen):
        if "Child's task." in seen.prompts:
            return last if seen.step else CODEX.shell("touch by-child")
        if seen.step == 0:
            return collaborate("spawn_agent", message="Child's task.")
        if seen.step == 1:
            return collaborate("wait_agent", targets=[json.loads(seen.results[0])["agent_id"]])
        return Reply("The main answer.")

    await rig.serve(codex(rig, gateway=True))
    run = await rig.start(script)
    result = await run.result()

    assert (result.text, result.turns, result.usage.input) == ("The main answer.", 1, rig.model.served.input)
    assert "by-child" in rig.repo.files(result.branch)
    seen = [event async for event in run.events()]
    main, child = ([event for event in seen if bool(event.subagent) is own] for own in (False, True))
    assert [event.name for event in main if event.kind == "tool"] == ["spawnAgent", "wait"]
    assert [event.kind for event in main if event.kind in ("failure", "finished")] == ["finished"]
    assert {"tool", "usage", "text" if isinstance(last, Reply) else "failure"} <= {
        each.kind for each in child
    }

    again = await rig.run(brief="Again.", continuation=run.id)
    assert (again.conversation, again.usage.input) == (result.conversation, 100)


async def test_subagents_need_the_gateway_and_web_search_needs_an_open_network(rig):
    agents = {
        "plain": codex(rig, gateway=False),
        "egress": codex(rig, gateway=False, confined=True),
        "newer": codex(rig, "gpt-6-sol", gateway=False),
        "newer-metered": codex(rig, "gpt-6-sol", gateway=True),
    }
    await rig.serve(agents=agents)
    offered = {}
    for name in agents:
        await rig.run([DONE], agent=name)
        offered[name] = [tool for tool in ("spawn_agent", "web_search") if tool in json.dumps(rig.last.body)]
    assert offered == {"plain": ["web_search"], "egress": [], "newer": [], "newer-metered": ["spawn_agent"]}
