"""The JSONL runner."""

import os

import psutil
import pytest
from pydantic import BaseModel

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


async def test_a_missing_program_is_named():
    with pytest.raises(OutpostError, match="absent-agent could not be started"):
        await jsonl.run(jsonl.Invocation("absent-agent", environment={"PATH": os.defpath}), Event, print)
