"""The real Claude Code and Codex, against the scripted model."""

import re
import signal
import time

import pytest

from outpost_temporal import Budget, Continuation
from outpost_temporal.testing import Fault, Reply
from tests.rig.clis import CLAUDE, CODEX, KEY
from tests.rig.evidence import files_holding, most_attempts, processes_with_argument
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, calls, failure_of
from tests.rig.terminal import Terminal
from tests.rig.waiting import Gate, processes_of, status_when, until
from tests.rig.wrapper import wrap

pytestmark = pytest.mark.needs("agents")
both = pytest.mark.parametrize("cli", [CLAUDE, CODEX], ids=lambda cli: cli.name)


def heard(rig, text):
    """How often the model's latest request holds the text."""
    return sum(said.count(text) for _, said in rig.last.timeline)


def counts(usage):
    return usage.input, usage.cached, usage.output


def agent_pids(journal, cli):
    return {process.pid for process in processes_of(journal) if cli.name in (process.info["name"] or "")}


@both
async def test_a_task_its_resume_and_its_fork_each_end_on_a_branch_with_exact_usage(rig, cli):
    cli.spawn(rig)
    script = [cli.shell("sed -i 's/a - b/a + b/' calc.py && python3 test_calc.py"), Reply("Fixed.")]
    run = await rig.start([*script, cli.shell("touch more"), Reply("More.")])
    first = await run.result()
    assert (first.text, rig.repo.show(first.branch, "calc.py")) == ("Fixed.", FIXED)
    assert "tests pass" in rig.last.results[0] and KEY in str(rig.last.headers)

    fork = await rig.run(brief="Aside.", continuation=Continuation(dispatch=run.id, fork=True))
    resumed = await rig.run(brief="/clear", continuation=run.id)

    assert (heard(rig, "Fix the failing test."), heard(rig, "/clear") > 0, heard(rig, "Aside.")) == (
        1,
        True,
        0,
    )
    assert (resumed.branch, resumed.conversation) == (first.branch, first.conversation)
    assert fork.branch != first.branch and fork.conversation != first.conversation
    for result in (first, fork, resumed):
        assert (counts(result.usage), result.usage.complete) == ((200, 80, 20), True)
        assert result.usage.usd > 0 and list(result.usage.by_model) == [cli.model]
    assert all("more" in rig.repo.files(result.branch) for result in (fork, resumed))
    assert counts(rig.model.served) == (600, 240, 60)
    kinds = {event.kind async for event in run.events()}
    assert {"conversation", "tool", "tool-result", "text-delta", "text", "usage", "finished"} <= kinds
    await rig.assert_nothing_left(run)


@both
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
async def test_the_same_agent_process_outlives_its_worker_and_is_steered_once(rig, cli, how):
    worker, latch = cli.spawn(rig), rig.latch()
    run = await rig.start([cli.shell(f"{latch.command}; touch done"), DONE])
    await latch.reached()
    await run.steer("Sent before.")
    journal = (await run.status()).journal
    await until(lambda: list(rig.state.glob("work/*/*/control/*.steer-0*")))
    agents = agent_pids(journal, cli)

    await worker.stop(how)
    await run.steer("Sent meanwhile.")
    cli.spawn(rig)
    await until(lambda: list(rig.state.glob("work/*/*/control/*.steer-1*")))
    assert agents and agents <= agent_pids(journal, cli)
    assert processes_with_argument(KEY) == []
    latch.open()
    result = await run.result()

    assert (heard(rig, "Sent before."), heard(rig, "Sent meanwhile.")) == (1, 1)
    assert [steer.delivery for steer in result.steering] == ["injected"] * 2
    assert (len(rig.model.requests), result.turns, latch.starts) == (2, 1, 1)
    assert (counts(result.usage), result.usage.complete) == ((200, 80, 20), True)
    assert "done" in rig.repo.files(result.branch)
    assert [event.kind async for event in run.events()].count("tool") == 1


@both
async def test_steers_before_the_conversation_during_the_answer_and_at_the_last_instant_arrive_once(rig, cli):
    starting, in_tool, answering, exiting = rig.latch(), rig.latch(), Gate(), rig.latch()
    replies = {0: cli.shell(in_tool.command), 1: Reply("Nearly.", pause=answering)}
    run = await rig.start(lambda seen: replies.get(seen.step, DONE))
    await run.steer("Steer A, before any process.")
    binary = wrap(rig, cli, before=starting.command, after=exiting.command)
    cli.spawn(rig, cli.table(rig, binary=binary), max_history_events=20)

    async def steer_and_wait_for_the_host(text):
        async def passed_on():
            return sum("steer" in summary for summary in await rig.summaries(run))

        async def one_more():
            return await passed_on() > before

        before = await passed_on()
        await run.steer(text)
        await until(one_more)

    await starting.reached()
    await steer_and_wait_for_the_host("Steer B, before the conversation.")
    starting.open()
    await in_tool.reached()
    await run.steer("Steer C, in a tool call.")
    await until(lambda: list(rig.state.glob("work/*/*/control/*.steer-1*")))
    in_tool.open()
    await answering.reached()
    await run.steer("Steer D, in the answer.")
    await until(lambda: list(rig.state.glob("work/*/*/control/*.steer-2*")))
    answering.open()
    await exiting.reached()
    await steer_and_wait_for_the_host("Steer E, as the process exits.")
    exiting.open()
    result = await run.result()

    assert [steer.delivery for steer in result.steering] == ["injected"] * 4 + ["resumed"]
    assert re.findall(r"Steer ([A-E]),", str(rig.last.timeline)) == list("ABCDE")
    assert (result.text, result.turns, in_tool.starts) == ("Done.", 2, 1)
    assert counts(result.usage) == counts(rig.model.served)


@both
@pytest.mark.parametrize("ending", ["cancel", "deadline_s", "idle_s", "budget"])
async def test_every_early_ending_keeps_the_work_and_leaves_no_process(rig, cli, ending):
    cli.spawn(rig)
    latch = rig.latch()
    options = {"deadline_s": 12, "idle_s": 8, "budget": Budget(input=150)}
    hang = cli.shell(f"touch kept; nohup sleep 600 >/dev/null 2>&1 & {latch.command}")
    script = [hang] if ending != "budget" else lambda seen: cli.shell("touch kept; sleep 1")
    run = await rig.start(script, **{key: value for key, value in options.items() if key == ending})
    if ending == "cancel":
        await latch.reached()
        tree = await rig.process_tree(run)
        await run.cancel()
        result = await run.result()
        assert (result.outcome, rig.alive(tree)) == ("cancelled", [])
    else:
        error = await failure_of(run)
        result = error.result
        assert error.code == ("budget" if ending == "budget" else "timeout") and ending in error.message

    assert "kept" in rig.repo.files(result.branch) and len(rig.model.requests) <= 3
    assert (result.usage.input, result.usage.complete) == (rig.model.served.input, True)
    await rig.assert_nothing_left(run)


@both
async def test_an_agent_whose_worker_stays_away_is_stopped_and_later_resumed(rig, cli):
    worker, latch = cli.spawn(rig, orphan_s=1), rig.latch()
    run = await rig.start([cli.shell("true"), cli.shell(f"touch kept; {latch.command}"), DONE, DONE])
    await latch.reached()
    await until(lambda: _has_spent(run))
    journal = (await run.status()).journal
    await worker.stop()
    await until(lambda: not processes_of(journal))

    cli.spawn(rig)
    result = await run.result()
    assert (result.text, result.turns, latch.starts, heard(rig, "You were interrupted")) == ("Done.", 2, 1, 1)
    assert "kept" in rig.repo.files(result.branch)
    assert 200 <= result.usage.input <= rig.model.served.input == 300


async def _has_spent(run):
    return (await run.status()).usage.input


@both
async def test_an_exhausted_quota_is_waited_out_and_the_conversation_resumed(rig, cli):
    table = cli.table(rig, auth="token") if cli is CLAUDE else None
    cli.spawn(rig, table)
    resets = []

    def script(seen):
        if seen.step == 0:
            return cli.shell("touch kept")
        if resets and time.time() >= resets[0]:
            return DONE
        resets.append(int(time.time()) + 4)
        headers = {
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-reset": str(resets[0]),
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
            "x-codex-primary-used-percent": "100",
            "x-codex-primary-reset-at": str(resets[0]),
        }
        return Fault(
            429, "Limit reached.", code="usage_limit_reached" if cli is CODEX else None, headers=headers
        )

    run = await rig.start(script)
    status = await status_when(run, phase="awaiting_quota")
    assert processes_of(status.journal) == []
    result = await run.result()
    assert (result.text, result.turns, counts(result.usage)) == ("Done.", 2, (200, 80, 20))
    assert heard(rig, "Fix the failing test.") == 1


@both
async def test_a_refused_key_fails_soon_with_its_cause(rig, cli):
    cli.spawn(rig)
    error = await rig.fail(lambda seen: Fault(401, "Bad key."))
    assert error.code == "process" and "401" in error.message


async def test_background_work_after_a_first_result_is_waited_for(rig):
    CLAUDE.spawn(rig)
    background = calls(("Bash", {"command": "sleep 2; touch late", "run_in_background": True}))
    result = await rig.run([background, Reply("Started."), Reply("Finished.")])
    assert (result.text, counts(result.usage)) == ("Finished.", (300, 120, 30))
    assert "late" in rig.repo.files(result.branch)


async def test_a_dev_server_left_in_the_background_is_stopped_and_the_answer_stands(rig):
    CLAUDE.spawn(rig, CLAUDE.table(rig, background_wait_s=0))
    server = calls(("Bash", {"command": "touch made; sleep 600", "run_in_background": True}))
    run = await rig.start([server, Reply("It is up."), Reply("It went down.")])
    result = await run.result()
    assert (result.text, result.turns, "made" in rig.repo.files(result.branch)) == ("It is up.", 1, True)
    assert ["background_wait_s" in warning for warning in result.warnings] == [True]
    await rig.assert_nothing_left(run)


async def test_a_first_result_is_no_answer_once_the_agent_is_back_at_work(rig):
    CLAUDE.spawn(rig)
    latch, background = rig.latch(), calls(("Bash", {"command": "sleep 2", "run_in_background": True}))
    run = await rig.start([background, Reply("Started."), CLAUDE.shell(latch.command), DONE, DONE])
    await latch.reached()
    await anext(event async for event in run.events() if event.kind == "tool" and "until" in str(event.input))
    await rig.power_cut(run)
    latch.open()
    result = await run.result()
    assert (result.text, result.turns) == ("Done.", 2)


async def test_a_dollar_budget_holds_for_a_model_that_only_claude_code_can_price(rig):
    CLAUDE.spawn(rig, CLAUDE.table(rig, model="sonnet"))
    run = await rig.start(lambda seen: CLAUDE.shell("touch kept"), budget=Budget(usd=0.0006))
    assert ((await failure_of(run)).code, len(rig.model.requests)) == ("budget", 3)
    error = await rig.fail(brief="Go on.", continuation=run.id, budget=Budget(usd=0.0006))
    assert (error.code, len(rig.model.requests), error.result.turns) == ("budget", 6, 1)


async def test_a_login_is_used_in_place_and_never_copied(rig):
    login = rig.folder / "home/.claude/.credentials.json"
    login.parent.mkdir(parents=True)
    oauth = '"accessToken": "own-login", "refreshToken": "single-use", "expiresAt": 9999999999999'
    login.write_text(f'{{"claudeAiOauth": {{{oauth}, "scopes": ["user:inference"]}}}}')
    tokens, written = ("own-login", "single-use"), login.read_bytes()
    table = CLAUDE.table(rig)
    del table["api_key_env"]
    CLAUDE.spawn(rig, table)
    latch = rig.latch()
    run = await rig.start([CLAUDE.shell(latch.command), DONE, DONE])
    await latch.reached()
    assert files_holding(rig.folder, *tokens) == [login]
    claudes = [each for each in processes_of((await run.status()).journal) if "claude" in each.info["name"]]
    given = str([(each.info["environ"], each.cmdline()) for each in claudes])
    assert claudes and not any(token in given for token in tokens)
    latch.open()
    await run.result()

    await rig.run(brief="Again.", continuation=run.id)
    assert "own-login" in rig.last.headers["authorization"] and heard(rig, "Fix the failing test.") == 1
    assert (files_holding(rig.folder, *tokens), login.read_bytes()) == ([login], written)
    history = await rig.history_bytes(run)
    assert not any(token.encode() in history for token in tokens)

    for transcript in login.parent.glob("projects/*/*.jsonl"):
        transcript.unlink()
    requests = len(rig.model.requests)
    lost = await rig.start(brief="Again.", continuation=run.id)
    error = await failure_of(lost)
    assert (error.code, error.result.turns, await most_attempts(rig, lost)) == ("conversation", 1, 1)
    assert len(rig.model.requests) == requests


async def test_run_names_who_pays_for_a_cli_and_continues_it(rig):
    rig.model.script = [CLAUDE.shell("touch one"), DONE, CLAUDE.shell("touch two"), DONE]
    async with Terminal(rig.folder, rig.repo.path, rig.state) as terminal:
        terminal.env |= {
            "PATH": f"{CLAUDE.binary.parent}:/usr/bin:/bin:{terminal.env['PATH']}",
            "DUMMY_KEY": KEY,
        }
        agent = ("--cli", "claude", "--base-url", rig.model.url, "--api-key-env", "DUMMY_KEY")
        first = await terminal("run", "One.", "--id", "job", "--yes", *agent)
        assert "Using claude, paid for by DUMMY_KEY." in first.err and "Bash: touch one" in first.err
        await until(lambda: not terminal.processes("embedded"))
        second = await terminal("run", "--continue", "job", "--yes", "--json")
    assert {"one", "two"} < set(rig.repo.files(second.json["branch"]))
