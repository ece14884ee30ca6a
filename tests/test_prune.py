"""`prune`, on the stores that real dispatches leave."""

import io
import os
import time

import pytest

from outpost_temporal.store.setups import Setups
from tests.rig.rig import DONE, shell
from tests.rig.terminal import Terminal
from tests.rig.waiting import status_when


@pytest.fixture
async def cli(rig):
    await rig.serve()
    rig.model.script = lambda seen: DONE
    async with Terminal(rig.folder, rig.folder, rig.state) as cli:
        yield cli


async def ended(rig, brief="One.", **options):
    """A dispatch's id, and its folder in the store."""
    run = await rig.start(brief=brief, **options)
    await run.result()
    return run.id, (await run.status()).journal


def stored(rig):
    return {str(path.relative_to(rig.state / "store")) for path in rig.state.glob("store/**/*")}


def pass_days(rig, days):
    for path in rig.state.glob("store/**/*"):
        os.utime(path, (time.time(), path.stat().st_mtime - days * 86_400))


async def test_an_old_dispatch_is_removed_with_its_ending_and_a_recent_one_goes_on(rig, cli):
    old, folder = await ended(rig)
    pass_days(rig, 2)
    recent, _ = await ended(rig, "Two.")
    pass_days(rig, 29)
    before = stored(rig)

    listed = (await cli("prune", "--dry-run", "--json")).json
    assert (listed["dispatches"], listed["bytes"] > 0, stored(rig)) == ([folder], True, before)
    assert f"{folder}\nRemoved 1 dispatch (" in (await cli("prune")).out

    assert {name.partition("/")[0] for name in before - stored(rig)} == {folder, "ended"}
    assert folder not in stored(rig)
    assert "has ended here" in (await rig.fail(continuation=old)).message
    await ended(rig, "Three.", continuation=recent)
    assert rig.last.prompts == ["Two.", "Three."]


async def test_a_conversation_is_kept_whole_until_its_latest_dispatch_is_old(rig, cli):
    first, _ = await ended(rig)
    second, _ = await ended(rig, "Two.", continuation=first)
    pass_days(rig, 40)
    third, _ = await ended(rig, "Three.", continuation=second)
    before = stored(rig)

    await cli("prune")
    assert stored(rig) == before
    await ended(rig, "Four.", continuation=third)
    assert rig.last.prompts == ["One.", "Two.", "Three.", "Four."]

    assert len((await cli("prune", "--older-than", 0, "--json")).json["dispatches"]) == 4
    assert stored(rig) == set()


async def test_a_live_dispatch_keeps_all_that_it_continues_however_old(rig, cli):
    first, _ = await ended(rig)
    second, _ = await ended(rig, "Two.", continuation=first)
    latch = rig.latch()
    run = await rig.start([DONE, DONE, shell(latch.command), DONE], brief="Three.", continuation=second)
    await latch.reached()
    pass_days(rig, 40)

    assert (await cli("prune", "--json")).json["dispatches"] == []
    latch.open()
    await run.result()


async def test_a_continuation_that_waits_for_approval_keeps_what_it_continues(rig):
    await rig.serve(rig.agent(requires_approval=True))
    first = await rig.start([DONE, DONE], brief="One.")
    await first.approve()
    await first.result()
    pass_days(rig, 40)
    second = await rig.start(brief="Two.", continuation=first.id)
    await status_when(second, phase="awaiting_approval")

    async with Terminal(rig.folder, rig.folder, rig.state) as cli:
        assert (await cli("prune", "--json")).json["dispatches"] == []
    await second.approve()
    await second.result()
    assert rig.last.prompts == ["One.", "Two."]


async def test_what_belongs_to_no_dispatch_is_left_alone(rig, cli):
    (rig.state / "store/notes").mkdir(parents=True)
    (rig.state / "store/notes/mine").touch()
    pass_days(rig, 40)
    await cli("prune")
    assert stored(rig) == {"notes", "notes/mine"}

    assert "Removed 0 dispatches" in (await cli("prune", "--state-dir", rig.folder / "absent")).out
    await cli("prune", "--older-than", -1, code=2)


async def test_a_kept_setup_is_removed_once_it_has_gone_unused(rig, cli):
    setups = Setups(rig.state)
    for key in ("old", "recent"):
        setups.keep(key, "commit", io.BytesIO(b"files"), (), onward=True)
    os.utime(setups.find("old")[0].folder / "used", (0, 0))

    for flags in (["--dry-run"], []):
        assert (await cli("prune", *flags, "--json")).json["setups"] == {"count": 1, "bytes": 5}
    assert setups.find() == setups.find("recent") != []
