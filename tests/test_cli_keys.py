"""Keys that are typed at `run` decide nothing unless they answer a question, and never reach the shell."""

import os
import pty
import select
import signal
import termios

import pytest

from outpost_temporal import Permissions, Rule
from outpost_temporal.testing import Fault
from tests.rig.rig import DONE, shell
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

    await run.says(QUESTION)
    keys.type("y\n")
    await until(lambda: run.err.count(QUESTION) == 2)
    assert rig.model.requests == []
    keys.type("y\ny\n")
    await until(lambda: run.err.count(QUESTION) == 3)
    keys.type("n\n")

    assert "none: nothing changed" in (await run.exits()).out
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
    await run.says(f"outpost-temporal steer {rig.queue} TEXT --state-dir {rig.state}")
    keys.type("and reboot")
    if interrupted:
        run.process.send_signal(ending)
    else:
        latch.open()

    await run.exits(code)
    keys.assert_the_shell_gets_nothing()
