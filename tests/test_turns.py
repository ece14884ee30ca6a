"""The adapter contract in real dispatches, with a CLI that does as its brief says."""

import asyncio
import shutil
import threading
from typing import ClassVar

import psutil
import pytest

from examples.mycli import MyCli
from outpost_temporal import Agent, Budget, Continuation, HostSandbox
from outpost_temporal.adapters import Command
from outpost_temporal.adapters.tally import Tally
from tests.rig.adapters import MYCLI, Probed, Resumable, Strict, Transcribed
from tests.rig.evidence import most_attempts
from tests.rig.rig import failure_of
from tests.rig.waiting import processes_of, status_when, until
from tests.rig.worker import ROOT


def agent(adapter, **options):
    return Agent(adapter(binary=MYCLI, **options), model="mycli-pro", requires_approval=False)


def deliveries(result):
    return [steer.delivery for steer in result.steering]


async def test_the_example_adapter_is_short_and_loads_from_config(rig):
    example = shutil.copy(ROOT / "examples/mycli.py", rig.folder)
    rig.spawn({"cli": "mycli:MyCli", "model": "mycli-pro", "binary": MYCLI, "args": ["--extra"]})
    run = await rig.start(brief='session s1; touch new; say "$*"; say " too"; spend 7')
    await status_when(run, phase="awaiting_approval")
    await run.approve()
    result = await run.result()

    assert (result.text, result.conversation) == ("--json --model mycli-pro --extra too", "s1")
    assert (result.usage.by_model["mycli-pro"].input, result.usage.complete) == (7, True)
    assert "new" in rig.repo.files(result.branch)
    with open(example) as file:
        assert len(file.readlines()) < 40


async def test_the_tally_changes_only_on_the_event_loop_which_reads_it(rig, monkeypatch):
    changed_in, decoded_in = set(), set()

    def noting(threads, function):
        return lambda *arguments: threads.add(threading.current_thread()) or function(*arguments)

    monkeypatch.setattr(Tally, "take", noting(changed_in, Tally.take))
    monkeypatch.setattr(MyCli, "events", noting(decoded_in, MyCli.events))
    await rig.serve(agent(MyCli))
    assert (await rig.run(brief="say Hi; spend 7")).usage.input == 7
    assert changed_in == {threading.current_thread()} and not changed_in & decoded_in


async def test_the_outcome_rules(rig):
    await rig.serve(agents={"strict": agent(Strict), "plain": agent(MyCli, max_output_bytes=8)})
    for brief, cause in [
        ('echo \'{"type":"error","message":"No can do"}\'; echo finished', "No can do"),
        ("say Hi; echo finished; echo Broken >&2; exit 3", "exited with 3. Its stderr ends: Broken"),
        ("say Hi", "without finishing"),
        ("say Hi; kill -9 $$", "killed by SIGKILL"),
        ("echo boom; sleep 600", "raised KeyError at line 1"),
    ]:
        error = await rig.fail(agent="strict", brief=f"touch kept; {brief}")
        assert error.code == "process" and cause in error.message
        assert "kept" in rig.repo.files(error.result.branch)

    result = await rig.run(agent="plain", brief="printf 'no events, été!'")
    assert (result.text, result.usage.complete) == ("[… earlier output cut …]\n, été!", False)


@pytest.mark.parametrize(
    ("kind", "stream", "allowed_mib"),
    [
        ("progress", 1, 50),
        # The last 16 MiB of text are kept as the answer, and copied on their way to the store.
        pytest.param("message", 1, 80, marks=pytest.mark.slow),
        pytest.param("progress", 2, 50, marks=pytest.mark.slow),
    ],
    ids=["ignored", "events", "stderr"],
)
async def test_a_flood_of_100_mib_passes_in_bounded_memory_and_stays_out_of_history(
    rig, kind, stream, allowed_mib
):
    spawned = rig.spawn({"cli": "examples.mycli:MyCli", "binary": MYCLI, "requires_approval": False})
    worker = psutil.Process(spawned.process.pid)
    await rig.run(brief="say Warm")
    before = peak = worker.memory_info().rss

    line = f'{{"type":"{kind}","text":"{"x" * 200}"}}'
    run = await rig.start(brief=f"yes '{line}' | head -c 100M >&{stream}; echo; say Done")
    ending = asyncio.create_task(run.result())
    while not ending.done():  # Memory that is taken and given back would not show afterwards.
        peak = max(peak, worker.memory_info().rss)
        await asyncio.wait([ending], timeout=0.005)

    assert ending.result().text.endswith("Done")
    assert peak - before < allowed_mib * 2**20
    assert len(await rig.history_bytes(run)) < 2**20


async def test_a_line_of_15_mib_passes_and_one_of_17_fails_without_a_retry(rig):
    await rig.serve(agent(Resumable))  # With a conversation to resume, a retry would be possible.
    line = 'printf \'{{"type":"message","text":"\'; head -c {}M /dev/zero | tr \'\\0\' x; echo \'"}}\''
    assert "characters cut" in (await rig.run(brief=line.format(15))).text

    run = await rig.start(brief=f"session s1; tool; echo >> ran; {line.format(17)}; sleep 600")
    error = await failure_of(run)
    assert error.code == "process" and "16 MiB" in error.message
    assert (error.result.turns, await most_attempts(rig, run)) == (1, 1)
    assert rig.repo.show(error.result.branch, "ran") == "\n"
    await rig.assert_nothing_left(run)


async def test_a_cli_without_live_input_is_stopped_once_its_conversation_is_known_and_resumed(rig):
    await rig.serve(agent(Resumable))
    latch = rig.latch()
    run = await rig.start(brief=f"{latch.command}; spend 5; session s1; sleep 600")
    await latch.reached()
    await run.steer('say "one $*"; spend 1')
    await run.steer("say ', two'")
    latch.open()
    result = await run.result()

    assert (result.text, result.turns, deliveries(result)) == ("one --resume s1, two", 2, ["resumed"] * 2)
    assert (result.usage.input, result.usage.complete) == (6, False)
    await rig.assert_nothing_left(run)


async def test_a_cli_that_cannot_be_steered_is_refused_or_reports_its_steers_undelivered(rig):
    await rig.serve(agent(MyCli))
    assert "cannot be steered" in (await rig.fail(brief="true", steerable=True)).message

    latch = rig.latch()
    run = await rig.start(brief=f"session s1; {latch.command}; say Done")
    await latch.reached()
    await run.steer("Unheard.")
    latch.open()
    assert deliveries(await run.result()) == ["undelivered"]
    assert "cannot resume" in (await rig.fail(brief="true", continuation=run.id)).message


async def test_probes_measure_from_a_baseline_and_are_skipped_after_a_total(rig):
    await rig.serve(agent(Probed))

    async def spent(brief, continuation=None):
        run = await rig.start(brief=f"rm -f probes.old; {brief}", continuation=continuation)
        result = await run.result()
        return run.id, (
            result.usage.input,
            result.usage.complete,
            len(rig.repo.show(result.branch, "probes")),
        )

    first, usage = await spent("session s1; echo echo 100 > usage-s1")
    assert usage == (100, True, 1)
    second, usage = await spent("echo echo 130 > usage-s1", first)
    assert usage == (30, True, 3)
    third, usage = await spent("total 150; total 170", second)
    assert usage == (40, True, 4)
    _, usage = await spent(
        "session s2; spend 3; echo echo 999 > usage-s2", Continuation(dispatch=third, fork=True)
    )
    assert usage == (3, False, 5)
    _, usage = await spent("session s3; echo sleep 600 > usage-s3")
    assert usage == (0, False, 1)


async def test_the_private_home_gets_credentials_and_its_transcript_is_kept_masked_and_counted(
    rig, monkeypatch
):
    monkeypatch.setenv("MYCLI_KEY", "key-0123456789")
    await rig.serve(agent(Transcribed, api_key_env="MYCLI_KEY"))
    note = "session s1; spend 999; cd ~/.mycli; cat auth.json >> log; echo >> log; "
    note += 'say "$(stat -c %a auth.json) $MYCLI_KEY"'
    first = await rig.start(brief=note)
    result = await first.result()
    assert (result.text, result.usage.input) == ("600 [secret MYCLI_KEY]", 1)

    result = await rig.run(brief="cd; printf '1\\n2\\n' >> .mycli/log; cat .mycli/log", continuation=first.id)
    assert (result.text, result.usage.input) == ('{"key": "[secret MYCLI_KEY]"}\n1\n2\n', 2)


async def test_a_continuation_whose_transcript_is_gone_fails_once(rig):
    await rig.serve(agent(Transcribed))
    first = await rig.start(brief="session s1; mkdir -p ~/.mycli; echo > ~/.mycli/log")
    await first.result()
    next(rig.state.glob("store/*/*.tgz")).unlink()
    latch = rig.latch()
    latch.open()
    second = await rig.start(brief=latch.command, continuation=first.id)
    error = await failure_of(second)

    assert (error.code, error.result.turns, latch.starts) == ("conversation", 1, 0)
    assert await most_attempts(rig, second) == 1
    await rig.assert_nothing_left(second)


async def test_a_budget_pause_stops_the_cli_and_more_budget_resumes_it(rig):
    await rig.serve(agent(Resumable), max_history_events=20)
    latch = rig.latch()
    brief = f"session s1; spend 60; tool; {latch.command}; spend 60; tool; sleep 600"
    run = await rig.start(brief=brief, budget=Budget(input=70, on_exhausted="pause"))
    await until(lambda: _spent(run, 60))
    await run.set_budget(Budget(input=100, on_exhausted="pause"))
    latch.open()

    status = await status_when(run, phase="awaiting_budget")
    assert (status.usage.input, processes_of(status.journal)) == (120, [])
    await run.set_budget(Budget(input=200))
    result = await run.result()
    assert (result.text, result.usage.input, latch.starts) == ("went on: --resume s1", 121, 1)
    assert len(await rig.histories(run)) > 1


async def _spent(run, tokens):
    return (await run.status()).usage.input == tokens


async def test_an_answer_that_exhausts_the_budget_is_returned_and_turns_are_limited(rig):
    await rig.serve(agent(Resumable))
    assert (await rig.run(brief="spend 500; say Done", budget=Budget(input=1))).text == "Done"

    run = await rig.start(brief="session s1; tool; sleep 600", budget=Budget(turns=1))
    await anext(event async for event in run.events() if event.kind == "tool")
    await run.steer("say Again")
    error = await failure_of(run)
    assert (error.code, deliveries(error.result)) == ("budget", ["undelivered"])


@pytest.mark.parametrize(
    ("brief", "code"), [("echo out of tokens >&2; exit 1", "quota"), ("exec absent", "configuration")]
)
async def test_stderr_tells_a_quota_and_a_missing_program_from_other_failures(rig, brief, code):
    await rig.serve(agent(Resumable))
    assert (await rig.fail(brief=brief)).code == code


async def test_a_missing_binary_is_refused_before_anyone_is_asked(rig):
    await rig.serve(Agent(MyCli()))
    assert "cannot find the program mycli" in (await rig.fail()).message


async def test_a_process_lost_with_its_machine_is_resumed(rig):
    await rig.serve(agent(Resumable))
    latch = rig.latch()
    run = await rig.start(brief=f"session s1; spend 5; tool; touch kept; {latch.command}")
    await latch.reached()
    await rig.power_cut(run)
    result = await run.result()
    assert (result.text, result.usage.input, result.usage.complete) == ("went on: --resume s1", 6, False)
    assert "kept" in rig.repo.files(result.branch)


class Wrapped(HostSandbox):
    """A user's own way to spawn, which cannot feed a running process."""

    live_input: ClassVar = False

    async def spawn(self, site, arguments, environment):
        await super().spawn(site, ["env", "WRAPPED=yes", *arguments], environment)


class Live(Resumable):
    def live_input(self, turn):
        raise AssertionError("the sandbox has no live input")


async def test_a_users_sandbox_without_live_input_steers_by_resuming(rig):
    await rig.serve(agent(Live), sandbox=Wrapped())
    run = await rig.start(brief="session s1; tool; sleep 600")
    await anext(event async for event in run.events() if event.kind == "tool")
    await run.steer("say $WRAPPED")
    result = await run.result()
    assert (result.text, deliveries(result)) == ("yes", ["resumed"])


async def test_a_secret_that_a_summary_would_cut_in_two_stays_out_of_history(rig, monkeypatch):
    monkeypatch.setenv("LONG_KEY", "k" * 150)
    await rig.serve(agent(MyCli, api_key_env="LONG_KEY"))
    run = await rig.start(
        brief="""printf '{"type":"tool","name":"curl","input":"%s"}\\n' $LONG_KEY; sleep 600"""
    )

    async def reported():
        return b"curl: " in (history := await rig.history_bytes(run)) and history

    assert b"kkkkkkkk" not in await until(reported)
    await run.cancel()
    await run.result()


async def test_a_quota_on_stderr_is_noticed_even_if_no_output_is_kept(rig):
    await rig.serve(agent(Resumable, max_output_bytes=0))
    assert (await rig.fail(brief="echo out of tokens >&2; exit 1")).code == "quota"


async def test_binary_does_not_replace_a_usage_probe_that_is_another_program(rig):
    class ProbedByEcho(Probed):
        def usage_command(self, conversation):
            return Command("echo", ["42"])

    await rig.serve(agent(ProbedByEcho))
    usage = (await rig.run(brief="session one; say Hi")).usage
    assert (usage.input, usage.complete) == (42, True)


async def test_json_of_an_unknown_type_is_shown_raw_up_to_the_cap(rig):
    await rig.serve(agent(MyCli))
    run = await rig.start(brief="""say Hi; for n in $(seq 1200); do echo '{"type":"novel"}'; done""")
    assert [event.line async for event in run.events() if event.kind == "raw"] == ['{"type":"novel"}'] * 1000


async def test_an_answer_that_comes_after_a_stop_began_is_no_answer(rig):
    await rig.serve(agent(Strict))
    brief = "trap 'say \"All done.\"; echo finished; exit' TERM; sleep 600 & wait"
    assert (await rig.fail(brief=brief, idle_s=2)).code == "timeout"
