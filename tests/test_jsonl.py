"""The JSONL runner."""

import asyncio
import os
import subprocess
from contextlib import suppress

import psutil
import pytest
from pydantic import BaseModel, ConfigDict

from outpost_temporal import OutpostError, jsonl
from tests.rig.rig import Rig


class Event(BaseModel):
    message: str


async def run(script, on_event=None, max_output_bytes=2**20, **options):
    seen = []
    invocation = jsonl.Invocation(
        "/bin/sh", ["-c", 'say() { echo "{\\"message\\":\\"$1\\"}"; }; ' + script], **options
    )
    on_event = on_event or (lambda event: seen.append(event.message))
    return await jsonl.run(invocation, Event, on_event, max_output_bytes=max_output_bytes), seen


async def test_events_arrive_in_order_whatever_the_line_ends():
    script = 'say "$(cat)"; printf \'\\n{"message":"é"}\\r\\n{"message":"last"}\''
    assert await run(script, input="first") == (jsonl.Completed(), ["first", "é", "last"])


@pytest.mark.parametrize(("inherit", "expected"), [(True, "outer inner"), (False, " inner")])
async def test_the_environment_is_inherited_or_not(monkeypatch, inherit, expected):
    monkeypatch.setenv("OUTER", "outer")
    _, seen = await run('say "$OUTER $INNER"', environment={"INNER": "inner"}, inherit_environment=inherit)
    assert seen == [expected]


async def test_a_failure_has_its_code_and_the_end_of_stderr():
    assert (await run("printf éééé >&2; exit 3"))[0] == jsonl.Failed(3, "éééé")
    assert (await run("printf éééé >&2; exit 3", max_output_bytes=3))[
        0
    ].stderr == "[… earlier output cut …]\né"
    assert (await run("printf éééé >&2; kill -9 $$", max_output_bytes=0))[0] == jsonl.Failed(-9, "")


async def test_unread_input_and_a_descendant_that_holds_the_pipes_do_not_block():
    outcome, (pid,) = await run("sleep 600 & say $!", input="x" * 2**22)
    assert outcome == jsonl.Completed()
    assert Rig.alive(process for process in psutil.process_iter() if process.pid == int(pid)) == []


@pytest.mark.parametrize("ending", ["stop", "raise", "not json", '{"other": 1}'])
async def test_however_it_ends_early_the_whole_tree_is_gone_first(ending):
    tree = []

    async def on_event(event):
        tree.extend(psutil.Process(int(pid)) for pid in event.message.split())
        if ending == "raise":
            raise ZeroDivisionError
        return ending != "stop"

    running = run(f"setsid sleep 600 & say \"$$ $!\"; echo '{ending}'; wait", on_event)
    if ending == "stop":
        assert (await running)[0] == jsonl.Stopped()
    else:
        with pytest.raises(ZeroDivisionError if ending == "raise" else jsonl.InvalidJson) as caught:
            await running
        assert ending == "raise" or (caught.value.line == ending and caught.value.cause)
    assert len(tree) == 2 and Rig.alive(tree) == []


@pytest.fixture
def daemon(tmp_path):
    """Gives a script that starts a process in a session of its own, orphans it, and then says its id."""
    file = tmp_path / "pid"

    def script(body):
        start = f"(setsid sh -c 'echo $$ > {file}; {body}' &)"
        return f'{start}; until [ -s {file} ]; do sleep 0.01; done; say "$(cat {file})"'

    yield script
    with suppress(psutil.NoSuchProcess):
        if str(file) in " ".join((left := psutil.Process(int(file.read_text()))).cmdline()):
            left.kill()


def is_running(pid):
    return bool(Rig.alive(process for process in psutil.process_iter() if process.pid == int(pid)))


@pytest.mark.parametrize("inherit", [True, False])
@pytest.mark.parametrize(("then", "expected"), [("exit", jsonl.Completed()), ("sleep 600", jsonl.Stopped())])
async def test_an_orphan_in_a_session_of_its_own_is_stopped_and_a_bystander_is_not(
    daemon, then, expected, inherit
):
    pids = []

    def on_event(event):
        pids.append(event.message)
        return then == "exit"

    script = f"{daemon('exec >&- 2>&-; while sleep 1; do :; done')}; {then}"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        outcome, _ = await run(script, on_event, inherit_environment=inherit)
        assert (outcome, is_running(*pids), bystander.poll()) == (expected, False, None)


async def test_an_orphan_that_ignores_sigterm_and_keeps_printing_does_not_hold_the_run(daemon):
    async with asyncio.timeout(20):
        outcome, (pid,) = await run(daemon('trap "" TERM; while sleep 0.01; do echo; done'))
    assert (outcome, is_running(pid)) == (jsonl.Completed(), False)


async def test_one_runs_end_leaves_anothers_orphan_alone(daemon):
    async def meanwhile(event):
        await run("true")
        running.append(is_running(event.message))
        return False

    running = []
    await run(f"{daemon('while sleep 1; do :; done')}; sleep 600", meanwhile)
    assert running == [True]


class Count(BaseModel):
    count: int


class StrictCount(Count):
    model_config = ConfigDict(strict=True)


async def counts(text, event_type=Count, **options):
    seen = []
    await jsonl.run(jsonl.Invocation("cat", input=text), event_type, seen.append, **options)
    return [event.count for event in seen]


@pytest.mark.parametrize("value", ['"1"', "true"])
async def test_a_value_of_another_type_is_converted_unless_the_run_or_the_type_is_strict(value):
    line = f'{{"count": {value}}}'
    assert await counts(line) == await counts('{"count": 1}', strict=True) == [1]
    for options in ({"strict": True}, {"event_type": StrictCount}):
        with pytest.raises(jsonl.InvalidJson) as caught:
            await counts(line, **options)
        assert caught.value.line == line and "count" in caught.value.cause


async def test_a_missing_program_is_named():
    with pytest.raises(OutpostError, match="absent-agent could not be started"):
        await jsonl.run(jsonl.Invocation("absent-agent", environment={"PATH": os.defpath}), Event, print)
