"""Fallbacks and handoffs with the real Claude Code and Codex."""

import json
import signal

import pytest

from outpost_temporal import Budget, ClaudeCode, Codex
from outpost_temporal.testing import Fault
from tests.rig import docker
from tests.rig.clis import CLAUDE, CODEX, KEY
from tests.rig.handoffs import NO_CREDIT, SECOND, by_model, requests_of, told
from tests.rig.rig import DONE, shell
from tests.rig.server import free_port
from tests.rig.waiting import Gate, status_when, until

NO_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "0"}


@pytest.mark.needs("agents")
async def test_claude_code_runs_out_of_credit_half_way_and_codex_finishes(rig):
    agents = {"claude": CLAUDE.table(rig, fallback=["codex"]), "codex": CODEX.table(rig)}
    CLAUDE.spawn(rig, agents=agents)
    claude_works, codex_works, gate = rig.latch(), rig.latch(), Gate()

    def script(seen):
        if seen.model == CODEX.model:
            return DONE if seen.step else CODEX.shell(f"cat half > whole; {codex_works.command}")
        if seen.step == 0:
            return CLAUDE.shell(
                f"echo half > half; git add half; git commit -qm Half; {claude_works.command}"
            )
        if seen.step == 1:
            return CLAUDE.shell("touch uncommitted", text="Half of it is done.")
        gate()
        return NO_CREDIT

    async def steer(text):
        """Return once the host has it."""
        before = len(list(rig.state.glob("store/*/steer-*")))
        await run.steer(text)
        await until(lambda: len(list(rig.state.glob("store/*/steer-*"))) > before)

    run = await rig.start(script, agent="claude", budget=Budget(usd=1))
    await claude_works.reached()
    await steer("Read by the first.")
    claude_works.open()
    await gate.reached()
    await steer("Sent as the credit ran out.")
    gate.open()
    await codex_works.reached()
    assert not list(rig.state.glob("work/*/*/home/projects"))
    await steer("Sent to the second.")
    codex_works.open()
    result = await run.result()

    assert (result.agents, result.text, result.commits[0].subject) == (("claude", "codex"), "Done.", "Half")
    assert {"half", "uncommitted", "whole"} < set(rig.repo.files(result.branch))
    assert rig.repo.git("branch", "--list", "outpost*").split() == [result.branch]
    spent = {model: tokens.input for model, tokens in result.usage.by_model.items()}
    assert spent == {CLAUDE.model: 200, CODEX.model: 100 * len(requests_of(rig, CODEX.model))}
    assert result.usage.complete and result.usage.usd
    assert rig.last.model == CODEX.model
    for text in ["Fix the failing test.", "Half of it is done.", *(each.text for each in result.steering)]:
        assert told(rig.last, text) == 1, text
    assert len(result.steering) == 3 and "undelivered" not in [each.delivery for each in result.steering]
    await rig.assert_nothing_left(run)


@pytest.mark.needs("agents")
@pytest.mark.parametrize("gateway", [True, False])
async def test_the_loop_takes_over_from_a_cli_whose_provider_is_down(rig, gateway):
    """Only the gateway knows that the provider cannot be reached, or only the adapter that it answers 503."""
    claude = CLAUDE.table(
        rig, fallback=["loop"], fallback_on=["provider"], variables=NO_RETRIES, gateway=gateway
    )
    if gateway:
        claude |= {"cli": "tests.rig.handoffs:Reticent", "base_url": f"http://127.0.0.1:{free_port()}"}
    CLAUDE.spawn(rig, agents={"claude": claude, "loop": rig.table(model=SECOND)})
    script = by_model(
        first=[CLAUDE.shell("touch one"), Fault(503, "Down.")], second=[shell("touch two"), DONE]
    )
    result = await rig.run(script, agent="claude")
    assert result.agents == ("claude", "loop") and "`provider`" in result.warnings[-1]
    assert told(rig.last, "Fix the failing test.") == 1
    assert told(rig.last, "touch one") == ("one" in rig.repo.files(result.branch)) == (not gateway)


@pytest.mark.needs("agents")
async def test_a_cli_that_takes_over_from_the_loop_is_metered_and_a_spent_budget_is_no_cause_to_fall_back(
    rig,
):
    agents = {
        "loop": rig.table(model=SECOND, fallback=["claude"]),
        "claude": CLAUDE.table(rig, fallback=["codex"]),
        "codex": CODEX.table(rig),
    }
    CLAUDE.spawn(rig, agents=agents)
    script = by_model(first=[CLAUDE.shell("ls")] * 3, second=[shell("ls"), NO_CREDIT])
    run = await rig.start(script, agent="loop", budget=Budget(input=300, on_exhausted="pause"))
    status = await status_when(run, phase="awaiting_budget")
    assert (status.agents, status.usage.input) == (("loop", "claude"), 300)
    assert list(rig.state.glob("work/*/*/effects/*.spend")) and len(requests_of(rig, CLAUDE.model)) == 2
    await run.cancel()
    await run.result()


@pytest.mark.needs("agents", "docker")
async def test_in_a_container_the_former_agents_jobs_end_and_the_next_one_reaches_the_gateway(rig):
    mount = {"source": str(CLAUDE.native_binary), "target": "/opt/claude", "read_only": True}
    agents = {
        "loop": rig.table(model=SECOND, fallback=["claude"]),
        "claude": CLAUDE.table(rig, binary="/opt/claude"),
    }
    environment = docker.environment() | {"DUMMY_KEY": KEY}
    rig.spawn(agents=agents, sandbox=docker.sandbox_table(None, mount), environment=environment)
    script = by_model(
        first=[CLAUDE.shell("test -e /proc/$(cat job)/cwd || touch stopped"), DONE],
        second=[shell("sleep 600 >/dev/null & echo $! > job"), NO_CREDIT],
    )
    result = await rig.run(script, agent="loop")
    assert result.agent == "claude" and {"job", "stopped"} < set(rig.repo.files(result.branch))


@pytest.mark.needs("agents")
async def test_an_agent_that_is_now_another_cli_or_the_loop_goes_on_from_a_handoff(rig):
    worker, id = CLAUDE.spawn(rig), f"changing-{rig.queue}"
    await rig.run([CLAUDE.shell("touch one"), DONE], brief="Alpha.", id=id)
    for brief, table in (("Beta.", CODEX.table(rig)), ("Gamma.", rig.table())):
        await worker.stop(signal.SIGTERM)
        worker = CLAUDE.spawn(rig, table)
        result = await rig.run([DONE], brief=brief, id=id, continuation=id)
        assert [told(rig.last, text) for text in ("Alpha.", "touch one", brief)] == [1, 1, 1]
    assert told(rig.last, "Beta.") == 1 and "one" in rig.repo.files(result.branch)


@pytest.mark.parametrize(
    ("adapter", "error", "is_down"),
    [
        (ClaudeCode, {"api_error_status": 529}, True),
        (ClaudeCode, {"api_error_status": None, "api_error": "connection_failed"}, True),
        (ClaudeCode, {"api_error_status": None, "api_error": "max_output_tokens"}, False),
        (ClaudeCode, {"api_error_status": 400}, False),
        (Codex, {"httpConnectionFailed": {"httpStatusCode": 503}}, True),
        (Codex, {"responseStreamDisconnected": {"httpStatusCode": None}}, True),
        (Codex, {"httpConnectionFailed": {"httpStatusCode": 401}}, False),
        (Codex, "contextWindowExceeded", False),
    ],
)
def test_an_adapter_tells_an_outage_from_a_refusal_by_the_type_of_the_error(adapter, error, is_down):
    if adapter is ClaudeCode:
        line = {"type": "result", "is_error": True, "result": "503 Overloaded", **error}
    else:
        turn = {"status": "failed", "error": {"message": "503 Overloaded", "codexErrorInfo": error}}
        line = {"method": "turn/completed", "params": {"turn": turn}}
    (failed,) = [event for event in adapter().events(json.dumps(line)) if event.kind == "failure"]
    assert failed.provider_down == is_down


@pytest.mark.needs("agents")
async def test_a_cli_that_would_sleep_through_a_long_retry_after_has_run_out_of_quota(rig):
    CODEX.spawn(rig, agents={"codex": CODEX.table(rig, fallback=["loop"]), "loop": rig.table(model=SECOND)})
    later = Fault(429, "Slow down.", headers={"retry-after": "3600"})
    result = await rig.run(lambda seen: DONE if seen.model == SECOND else later, agent="codex")
    assert result.agents == ("codex", "loop") and "takes no request until" in result.warnings[0]
