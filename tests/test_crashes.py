"""Workers that are killed, and the work that goes on regardless."""

import errno
import json
import signal
from contextlib import suppress

import pytest

from outpost_temporal import Budget, HostSandbox, OutpostError, Tokens
from outpost_temporal.testing import Fault, Reply
from tests.rig.clis import CLAUDE
from tests.rig.rig import DONE, calls, failure_of, shell
from tests.rig.waiting import Gate, processes_of, status_when, until


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
async def test_a_crash_in_the_second_of_three_calls_repeats_nothing_and_a_steer_follows_the_results(rig, how):
    worker, latch = rig.spawn(), rig.latch()
    commands = ["echo one | tee -a ran", f"{latch.command}; echo two | tee -a ran", "echo three | tee -a ran"]
    run = await rig.start([calls(*(("shell", {"command": command}) for command in commands)), DONE])
    await latch.reached()

    await worker.stop(how)
    await run.steer("Meanwhile.")
    rig.spawn()
    await status_when(run, phase="running")
    latch.open()
    result = await run.result()

    assert rig.last.timeline[-4:] == [
        ("result", "one"),
        ("result", "two"),
        ("result", "three"),
        ("user", "Meanwhile."),
    ]
    assert (latch.starts, rig.repo.show(result.branch, "ran")) == (1, "one\ntwo\nthree\n")
    assert (len(rig.model.requests), result.usage.input, result.usage.complete) == (2, 200, True)
    kinds = [event.kind async for event in run.events()]
    assert (kinds.count("tool"), kinds.count("tool-result"), kinds.count("steer")) == (3, 3, 1)
    await rig.assert_nothing_left(run)


async def test_a_commit_made_while_no_worker_ran_is_reported(rig):
    worker, latch = rig.spawn(), rig.latch()
    run = await rig.start([shell(f"{latch.command}; git commit -qm Alone --allow-empty"), DONE])
    await latch.reached()
    journal = (await run.status()).journal
    await worker.stop()
    latch.open()
    await until(lambda: not processes_of(journal))
    rig.spawn()
    assert [commit.subject for commit in (await run.result()).commits] == ["Alone"]


async def test_a_request_that_dies_with_its_worker_still_counts(rig):
    worker, gate = rig.spawn(), Gate()
    attempts = iter(
        [Reply("Dying", usage=Tokens(input=800), pause=gate), shell("true", usage=Tokens(input=300))]
    )
    run = await rig.start(lambda seen: next(attempts), budget=Budget(input=1000))
    await anext(event async for event in run.events() if event.kind == "text-delta")

    await worker.stop()
    rig.spawn()
    error = await failure_of(run)
    gate.open()

    assert (error.code, error.result.usage.input, error.result.usage.complete) == ("budget", 1100, False)


@pytest.mark.needs("agents")
async def test_claude_codes_guess_at_the_output_of_a_cut_stream_is_not_reported_as_exact(rig):
    CLAUDE.spawn(rig)
    attempts = iter([Reply("Breaking off here.", cut=True), DONE])
    usage, served = (await rig.run(lambda seen: next(attempts))).usage, rig.model.served
    assert (usage.output, usage.complete) == (served.output, False) and usage.input <= served.input


async def test_a_crash_in_a_request_repeats_only_that_request_and_a_steer_arrives_once(rig):
    worker, gate = rig.spawn(), Gate()
    run = await rig.start([shell("echo >> ran"), shell("echo >> ran", text="Again", pause=gate), DONE])
    await gate.reached()

    await worker.stop()
    await run.steer("Meanwhile.")
    gate.open()
    rig.spawn()
    result = await run.result()

    assert [request.step for request in rig.model.requests] == [0, 1, 1, 2]
    assert (rig.last.prompts[1:], rig.repo.show(result.branch, "ran")) == (["Meanwhile."], "\n\n")


@pytest.mark.parametrize(
    "activity", ["OutpostOpen", "OutpostAskModel", "OutpostRunTool", "OutpostSave", "OutpostClose"]
)
async def test_a_crash_between_an_effect_and_its_report_repeats_nothing(rig, activity):
    worker = rig.spawn(environment={"DIE_AFTER": activity})
    edit = ("edit_file", {"path": "calc.py", "old_text": "b\n", "new_text": "b\n# once\n"})
    run = await rig.start([calls(edit), DONE])
    await run.steer("Early.")
    await until(lambda: worker.process.poll() == -signal.SIGKILL)
    rig.spawn()
    result = await run.result()

    assert (len(rig.model.requests), result.usage.input, result.usage.complete) == (2, 200, True)
    assert (rig.last.results, rig.last.prompts[1:]) == (["Edited calc.py."], ["Early."])
    assert (rig.repo.show(result.branch, "calc.py").count("once"), len(result.commits)) == (1, 1)
    await rig.assert_nothing_left(run)


async def test_sigterm_lets_a_request_finish_so_that_it_is_paid_once(rig):
    worker, gate = rig.spawn(), Gate()
    run = await rig.start([Reply("Done.", pause=gate)])
    await gate.reached()
    worker.process.terminate()
    await until(lambda: rig.has_retrying_activity(run))
    rig.spawn()
    gate.open()
    result = await run.result()
    assert (len(rig.model.requests), result.usage.complete) == (1, True)


async def test_a_frozen_worker_and_its_replacement_do_not_both_pay(rig):
    worker, gate = rig.spawn(), Gate()
    run = await rig.start([Reply("Done.", pause=gate)])
    await gate.reached()
    worker.process.send_signal(signal.SIGSTOP)
    rig.spawn()
    await until(lambda: rig.has_retrying_activity(run))
    gate.open()
    worker.process.send_signal(signal.SIGCONT)
    assert ((await run.result()).text, len(rig.model.requests)) == ("Done.", 1)


@pytest.mark.parametrize(
    ("name", "starts", "told"), [("charge", 1, "outcome is unknown"), ("refresh", 2, "ok")]
)
async def test_an_interrupted_tool_of_the_users_runs_again_only_if_idempotent(rig, name, starts, told):
    table, latch = rig.table(tools=[f"tests.rig.user_code:{name}"]), rig.latch()
    worker = rig.spawn(table)
    run = await rig.start([calls((name, {"command": latch.command})), DONE])
    await latch.reached()
    await worker.stop()
    latch.open()
    rig.spawn(table)
    await run.result()
    assert latch.starts == starts and told in rig.last.results[0]


async def test_a_command_that_is_silent_for_three_heartbeat_timeouts_runs_once(rig):
    await rig.serve(heartbeat_timeout_s=2)
    result = await rig.run([shell("echo >> ran; sleep 6.5; echo woke"), DONE])
    assert (rig.repo.show(result.branch, "ran"), rig.last.results) == ("\n", ["woke"])


async def test_a_command_is_stopped_when_no_worker_returns_and_is_not_run_again(rig):
    worker, latch = rig.spawn(orphan_s=1), rig.latch()
    run = await rig.start([shell(f"touch kept; {latch.command}"), DONE])
    await latch.reached()
    journal = (await run.status()).journal
    await worker.stop()
    await until(lambda: not processes_of(journal))
    rig.spawn()
    result = await run.result()
    assert latch.starts == 1 and "outcome is unknown" in rig.last.results[0]
    assert "kept" in rig.repo.files(result.branch)


async def test_a_dispatch_waits_for_its_own_host_and_says_so(rig):
    worker, latch = rig.spawn(), rig.latch()
    run = await rig.start([shell(latch.command), DONE])
    await latch.reached()
    await worker.stop()
    await rig.serve(state_dir=rig.folder / "elsewhere")

    await status_when(run, phase="awaiting_host")
    latch.open()
    rig.spawn()
    assert ((await run.result()).outcome, latch.starts) == ("succeeded", 1)


async def test_a_secret_reaches_its_command_and_nothing_that_is_stored_or_shown(rig):
    key, token = "sk-test-0123456789abcdef", "token-9876543210"
    environment = {"MODEL_KEY": key, "DEPLOY_TOKEN": token, "UNNAMED": "not-for-agents"}
    worker = rig.spawn(rig.table(api_key_env="MODEL_KEY", env=["DEPLOY_TOKEN"]), environment=environment)
    echo = 'echo "$DEPLOY_TOKEN $MODEL_KEY$UNNAMED."; echo "$DEPLOY_TOKEN" >&2'
    run = await rig.start([shell(echo, text=f"I guess {token} and {key}."), Fault(400, f"Bad: {token}")])
    error = await failure_of(run)

    assert key in str(rig.last.headers)
    assert rig.last.results == ["[secret DEPLOY_TOKEN] .\n[secret DEPLOY_TOKEN]"]
    streamed = "".join([event.text async for event in run.events() if event.kind == "text-delta"])
    assert streamed == "I guess [secret DEPLOY_TOKEN] and [secret MODEL_KEY]."
    stored = b"".join(path.read_bytes() for path in rig.state.rglob("*") if path.is_file())
    everything = stored + await rig.history_bytes(run) + worker.log.read_bytes() + error.message.encode()
    assert key.encode() not in everything and token.encode() not in everything


@pytest.mark.parametrize(("bugs", "outcome"), [(2, "succeeded"), (3, "failed")])
async def test_an_unexpected_error_gets_three_tries_however_many_went_before(rig, bugs, outcome):
    faults = [OSError(errno.ENOSPC, "No space left")] * 3 + [KeyError("bug")] * bugs

    class Flaky(HostSandbox):
        async def open(self, site):
            if faults:
                raise faults.pop(0)

    await rig.serve(sandbox=Flaky())
    run = await rig.start([DONE])
    with suppress(OutpostError):
        await run.result()
    assert ((await run.status()).result.outcome, faults) == (outcome, [])


async def test_a_power_cut_that_loses_unflushed_files_repeats_no_command(rig):
    worker, latch = rig.spawn(), rig.latch()
    run = await rig.start([shell(f"touch kept; {latch.command}"), DONE])
    await latch.reached()
    await worker.stop()
    await rig.power_cut(run)
    (site,), (started,) = rig.clones(), rig.state.glob("store/*/*.started")
    started.write_text(json.dumps(json.loads(started.read_text()) | {"boot": "an earlier one"}))
    for file in site.glob("output/1.*"):
        file.unlink()
    (site / "position.json").write_bytes(b"")
    with started.with_name("journal.jsonl").open("ab") as journal:
        journal.write(b"\0" * 100 + b'"}\n')
    latch.open()
    rig.spawn()
    result = await run.result()

    assert "outcome is unknown" in rig.last.results[0] and latch.starts == 1
    assert "kept" in rig.repo.files(result.branch)
    assert [event.kind async for event in run.events()][-1] == "closed"
    await rig.assert_nothing_left(run)
