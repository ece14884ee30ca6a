"""A line that is typed at `run` is an answer or a steer, never the wrong one, and never reaches the shell."""

import asyncio
import os
import pty
import select
import signal
import sys
import termios

import pytest

from outpost_temporal import Permissions, Rule, tools
from outpost_temporal.testing import Fault
from tests.rig.rig import DONE, calls, shell
from tests.rig.waiting import until
from tests.test_cli import cli  # noqa: F401

QUESTION = "Approve? [y/n]"


class Keys:
    """A terminal. `theirs` is the end that a command reads, and after it the shell."""

    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.modes = termios.tcgetattr(self.theirs)

    def type(self, text):
        os.write(self.ours, text.encode())

    def assert_the_shell_gets_nothing(self):
        assert termios.tcgetattr(self.theirs) == self.modes
        self.type("ls\n")
        select.select([self.theirs], [], [])
        assert os.read(self.theirs, 1000) == b"ls\n"


@pytest.fixture
def keys():
    keys = Keys()
    yield keys
    os.close(keys.ours)
    os.close(keys.theirs)


async def test_only_a_line_begun_after_the_question_answers_it(rig, cli, keys):  # noqa: F811
    rig.model.script = [shell("touch made"), DONE]
    asking = {"permissions": Permissions(rules=[Rule(effect="ask")])}
    await rig.serve(rig.agent(requires_approval=True, harness=asking))
    keys.type("y\ntry another wa")
    run = cli.spawn("run", "Fix it.", stdin=keys.theirs)

    await run.says("First end the line")
    assert QUESTION not in run.err
    keys.type("y\n")
    await run.says(QUESTION)
    keys.type("yes\nand drop the table\n")
    await until(lambda: run.err.count(QUESTION) == 2)
    assert rig.model.requests == [] and run.err.count("Not delivered") == 2
    keys.type("y\ny\n")
    await until(lambda: run.err.count(QUESTION) == 3)
    keys.type("n\n")

    assert "none: nothing changed" in (await run.exits()).out
    assert rig.last.prompts == ["Fix it."]
    keys.assert_the_shell_gets_nothing()


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (DONE, 0),
        (signal.SIGINT, 130),
        pytest.param(Fault(400), 1, marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, -signal.SIGTERM, marks=pytest.mark.slow),
    ],
    ids=["success", "ctrl-c", "error", "sigterm"],
)
async def test_a_sentence_typed_during_a_run_never_reaches_the_shell(rig, cli, keys, ending, code):  # noqa: F811
    latch, interrupted = rig.latch(), isinstance(ending, signal.Signals)
    rig.model.script = [shell(latch.command), DONE if interrupted else ending]
    await rig.serve()
    run = cli.spawn("run", "Fix it.", "--id", rig.queue, stdin=keys.theirs)
    await run.says("> shell")

    keys.type("rm the old tests too\n")
    await run.says("Steer sent: rm the old tests too")
    keys.type("and reboot")
    if interrupted:
        run.process.send_signal(ending)
    else:
        latch.open()

    await run.exits(code)
    keys.assert_the_shell_gets_nothing()
    assert ("Not delivered: and reboot" in run.err) == (ending != signal.SIGTERM)


async def test_a_paste_is_one_steer_and_a_line_begun_before_an_approval_stays_one(rig, cli, keys):  # noqa: F811
    latch = rig.latch()
    rig.model.script = [shell(latch.command), shell("touch made"), DONE]
    asking = Permissions(rules=[Rule(effect="ask", commands=["touch *"])], default="allow")
    await rig.serve(rig.agent(harness={"permissions": asking}))
    run = cli.spawn("run", "Fix it.", stdin=keys.theirs)
    await latch.reached()
    paste = "Léger, please:\n\n" + "".join(f"  - point {number}\n" for number in range(600)) + "Thanks."

    await asyncio.to_thread(keys.type, paste + "\n")
    await run.says("Steer sent: Léger, please:")
    for text, why in (("y", "looks like an answer"), ("x" * 4095, "more than a terminal takes")):
        keys.type(f"{text}\n")
        await run.says(why)
    keys.type("yes")
    latch.open()
    await run.says("First end the line that you are typing: yes")
    keys.type(", and add a test\n")
    await run.says("Steer sent: yes, and add a test")
    await run.says(QUESTION)
    keys.type("n\n")

    assert "none: nothing changed" in (await run.exits()).out
    assert rig.last.prompts == ["Fix it.", paste, "yes, and add a test"]
    assert run.err.count("steer received") == 2


async def test_an_answer_that_someone_else_gave_first_is_no_steer(rig, cli, keys):  # noqa: F811
    latch = rig.latch()
    await rig.serve(rig.agent(tools=[tools.ask, tools.shell]))
    run = await rig.start([calls(("ask_user", {"question": "Which?"})), shell(latch.command), DONE])
    watch = cli.spawn("watch", run.id, stdin=keys.theirs)
    await watch.says("Answer:")

    keys.type("The red")
    await run.answer("The blue one.")
    await watch.says("Answer: \n")
    await latch.reached()
    keys.type(" one.\n")

    await watch.says("Not delivered: The red one.")
    latch.open()
    await watch.exits()
    assert (await run.result()).steering == []


async def test_a_steer_that_the_agent_never_got_is_reported_with_the_way_on(rig, cli, keys):  # noqa: F811
    latch = rig.latch()
    await rig.serve()
    run = await rig.start([shell(latch.command)])
    await latch.reached()
    watch = cli.spawn("watch", run.id, stdin=keys.theirs)
    await watch.says("> shell")

    keys.type("Stop that.\n")
    await watch.says("Steer sent")
    await run.cancel()

    assert "Not delivered: Stop that.\n  The dispatch ended first." in (await watch.exits(1)).err
    assert f"outpost-temporal reply {run.id} TEXT" in watch.err


FOLLOW_EACH = """
import asyncio, sys
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.follow import follow
from outpost_temporal.cli.keyboard import Keyboard
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.view import View

async def main():
    async with Keyboard() as keyboard, Session.at(PlaceFlags()) as session:
        view = View()
        for id in sys.argv[1:]:
            await follow(session, keyboard, id, view, yes=False)

asyncio.run(main())
"""


async def test_one_keyboard_and_one_view_follow_several_dispatches(rig, cli, keys):  # noqa: F811
    latch = rig.latch()
    await rig.serve()
    await (first := await rig.start([DONE])).result()
    second = await rig.start([shell(latch.command), DONE])
    cli.program = [sys.executable, "-c", FOLLOW_EACH]
    both = cli.spawn(first.id, second.id, stdin=keys.theirs)
    await both.says("> shell")

    keys.type("Be brief.\n")
    await both.says("Steer sent")
    latch.open()

    assert (await both.exits()).err.count("Step 1") == 2
    assert [steer.text for steer in (await second.result()).steering] == ["Be brief."]
