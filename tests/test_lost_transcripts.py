"""A real CLI that cannot find the conversation to resume. Trying again would not bring it back."""

import tarfile

import pytest

from tests.rig.clis import CLAUDE, CODEX
from tests.rig.evidence import most_attempts
from tests.rig.rig import DONE, failure_of
from tests.rig.wrapper import wrap


@pytest.mark.needs("agents")
@pytest.mark.parametrize(
    "cli", [CODEX, pytest.param(CLAUDE, marks=pytest.mark.slow)], ids=lambda cli: cli.name
)
async def test_a_cli_that_finds_no_transcript_is_started_once_and_asks_the_model_nothing(rig, cli):
    starts = rig.latch()
    starts.open()
    cli.spawn(rig, cli.table(rig, binary=wrap(rig, cli, before=starts.command)))
    first = await rig.start([DONE, DONE])
    await first.result()
    (archive,) = rig.state.glob("store/*/*.tgz")
    with tarfile.open(archive, "w:gz") as emptied:
        emptied.addfile(tarfile.TarInfo("unrelated"))

    second = await rig.start(brief="Again.", continuation=first.id)
    error = await failure_of(second)

    assert (error.code, error.result.turns, await most_attempts(rig, second)) == ("conversation", 1, 1)
    assert (starts.starts, len(rig.model.requests)) == (2, 1)
    await rig.assert_nothing_left(second)
