"""The adapter for any ACP agent, in dispatches of a small agent of our own."""

import signal
import sys
from pathlib import Path

import pytest

from outpost_temporal import Acp, Agent, Permissions, Repository, Rule
from tests.rig.rig import failure_of
from tests.rig.waiting import status_when, until

FAKE = str(Path(__file__).parent / "rig/fake_acp.py")


def agent(*args, **options):
    return Agent(Acp(binary=sys.executable, args=[FAKE, *args], **options), requires_approval=False)


async def test_without_permissions_it_never_waits_and_its_usage_is_unknown(rig):
    await rig.serve(agent())
    result = await rig.run(brief="run touch made")
    assert (result.text, "made" in rig.repo.files(result.branch)) == ("Heard: run touch made", True)
    assert (result.usage.total, result.usage.complete) == (0, False)


async def test_a_steer_that_a_dead_worker_was_holding_is_sent_once(rig):
    table = {"cli": "acp", "binary": sys.executable, "args": [FAKE], "requires_approval": False}
    worker, latch = rig.spawn(table), rig.latch()
    run = await rig.start(brief=f"run {latch.command}")
    await latch.reached()
    await run.steer("run echo steered >> count")
    await until(lambda: list(rig.state.glob("work/*/*/control/*.steer-0*")))
    await worker.stop(signal.SIGKILL)
    latch.open()
    rig.spawn(table)
    result = await run.result()
    assert (rig.repo.show(result.branch, "count").split(), latch.starts) == (["steered"], 1)
    assert ([steer.delivery for steer in result.steering], result.turns) == (["injected"], 1)


async def test_a_continuation_shows_none_of_the_replayed_past(rig):
    await rig.serve(agent("--sessions", str(rig.folder / "sessions")))
    first = await rig.start(brief="One.")
    await first.result()
    second = await rig.start(brief="Two.", continuation=first.id)
    assert (await second.result()).text == "Heard: Two."
    assert [event.text async for event in second.events() if event.kind == "text-delta"] == ["Heard: Two."]


async def test_an_agent_that_cannot_load_a_session_cannot_be_continued(rig):
    await rig.serve(agent())
    first = await rig.start(brief="One.")
    await first.result()
    error = await rig.fail(brief="Two.", continuation=first.id)
    assert (error.code, "cannot load sessions" in error.message) == ("conversation", True)


@pytest.mark.parametrize(("brief", "cause"), [("stop refusal", "refused"), ("exit", "without finishing")])
async def test_words_are_no_success_unless_the_turn_ends_well(rig, brief, cause):
    await rig.serve(agent())
    error = await rig.fail(brief=brief)
    assert (error.code, cause in error.message) == ("process", True)


async def test_an_agent_that_stops_at_a_denial_is_told_to_go_on(rig):
    allowed = Rule(effect="allow", commands=("touch one",))
    await rig.serve(agent(permissions=Permissions(rules=(allowed,), default="ask")))
    run = await rig.start(brief="run touch one\nrun touch two")
    (asked,) = (await status_when(run, phase="awaiting_approval")).pending_approvals
    assert (asked.tool, asked.input) == ("shell", {"command": "touch two"})
    await run.deny(asked.id)
    result = await run.result()
    assert {"one", "two"} & set(rig.repo.files(result.branch)) == {"one"}
    assert "say what is left undone" in result.text


async def test_it_is_refused_a_repository_whose_settings_are_not_trusted(rig):
    await rig.serve(agent(), repository=Repository(path=rig.repo.path, trust_settings=False))
    error = await failure_of(await rig.start(brief="run touch made"))
    assert (error.code, "trust_settings" in error.message) == ("configuration", True)
