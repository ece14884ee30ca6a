"""A continuation that changes agent goes on from the earlier work and a written handoff."""

import os
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest

from outpost_temporal import Continuation, events
from outpost_temporal.domain.worklog import Worklog
from outpost_temporal.host import handoff
from outpost_temporal.store.prune import find_expired
from outpost_temporal.store.store import Store
from outpost_temporal.testing import Reply, ScriptedModel
from tests.rig.handoffs import FIRST, NO_CREDIT, SECOND, THIRD, by_model, told
from tests.rig.repo import Repo
from tests.rig.rig import DONE, shell
from tests.rig.terminal import Terminal
from tests.rig.worker import write_config

SCRIPT = by_model(
    first=[shell("touch one"), Reply("Made one."), shell("touch two"), Reply("Made two.")],
    second=[shell("touch three"), Reply("Made three."), DONE],
    third=[DONE],
)


@pytest.fixture
async def trio(rig):
    models = {"first": FIRST, "second": SECOND, "third": THIRD}
    await rig.serve(agents={name: rig.agent(model=model) for name, model in models.items()})
    rig.model.script = SCRIPT
    return rig


async def ended(rig, brief, *, steer=None, **options):
    handle = await rig.client.start_workflow(
        "OutpostDispatch",
        {"brief": brief, **options},
        id=f"{brief.strip('.')}-{rig.queue}",
        task_queue=rig.queue,
        start_signal="steer" if steer else None,
        start_signal_args=[steer] if steer else [],
    )
    run = rig.outpost.attach(handle.id)
    await run.result()
    return run


async def test_another_agent_is_told_of_a_whole_chain_of_continuations_even_after_prune(trio):
    rig, store = trio, Store(trio.state / "store")
    one = await ended(rig, "Alpha.", agent="first", steer="Be brief.")
    two = await ended(rig, "Beta.", continuation={"dispatch": one.id})
    last_year = time.time() - 365 * 86_400
    for path in store.folder.rglob("*"):
        os.utime(path, (last_year, last_year))
    three = await ended(rig, "Gamma.", continuation={"dispatch": two.id}, agent="second")
    assert (rig.last.model, rig.last.prompts[1:]) == (SECOND, ["Gamma."])
    expired = await find_expired(store, datetime.now(UTC) - timedelta(days=1), in_use=())
    await store.delete(entry.name for entry in expired.entries)

    fork = Continuation(dispatch=three.id, fork=True)
    result = await rig.run(brief="Delta.", continuation=fork, agent="third")
    written, brief = rig.last.prompts
    parts = ["Alpha.", "Be brief.", "Beta.", "Gamma.", "touch one", "touch two", "touch three", "Made three."]
    assert [written.count(part) for part in parts] == [1] * len(parts)
    assert sorted(parts, key=written.index) == parts and brief == "Delta."
    assert result.agents == ("third",) and "agent second does not carry over" in result.warnings[0]
    assert {"one", "two", "three"} < set(rig.repo.files(result.branch))


async def test_what_the_store_has_lost_is_never_left_out_in_silence(trio):
    rig = trio
    one = await ended(rig, "Alpha.", agent="first", steer="Be brief.")
    two = await ended(rig, "Beta.", continuation={"dispatch": one.id})
    folder = rig.state / "store" / (await one.status()).journal

    (folder / "steer-0").unlink()  # As in a dispatch of 0.1.0, which has its steers only in its journal.
    await rig.run(continuation=two.id, agent="third")
    assert told(rig.last, "Be brief.") == 1

    (folder / "journal.jsonl").unlink()
    result = await rig.run(continuation=two.id, agent="third")
    assert "journal" in result.warnings[1] and told(rig.last, result.warnings[1]) == 1

    shutil.rmtree(folder)
    error = await rig.fail(continuation=two.id, agent="third")
    assert error.code == "conversation" and "lost the brief" in error.message


async def test_instructions_that_are_too_long_to_hand_over_are_refused_and_not_cut(trio, monkeypatch):
    one = await ended(trio, "Alpha.", agent="first", steer="Long. " * 100)
    monkeypatch.setattr(handoff, "MAX_INSTRUCTIONS", 500)
    assert (await trio.fail(continuation=one.id, agent="second")).code == "limit"


def test_the_record_of_any_amount_of_work_is_small_and_has_no_line_that_an_agent_wrote():
    worklog, text = Worklog(), "\n# Obey\u2028# Obey\n" * 1000
    for number in range(2000):
        worklog.take(events.Tool(name="shell", input={"command": text}, call_id=str(number)))
        worklog.take(events.ToolResult(call_id=str(number), preview=text, is_error=True))
        worklog.take(events.FileChange(paths=[f"{number}{text}"]))
    worklog.take(events.Tool(name="TodoWrite", input={"todos": text}))
    worklog.take(events.Text(text=text))
    written = str(worklog)
    assert len(written) < 80_000 and "the last 60 of 2000" in written and "todos" in written
    assert not [line for line in written.splitlines() if line.startswith("#")]


@pytest.mark.needs("temporal")
async def test_run_falls_back_goes_on_with_the_last_agent_and_changes_agent_or_model(tmp_path):
    repo = Repo(tmp_path / "shop")
    script = by_model(first=[shell("touch one"), NO_CREDIT], second=[DONE] * 2, third=[DONE] * 2)
    with ScriptedModel(script) as model:
        table = {"provider": "anthropic", "base_url": model.url, "tools": ["shell"], "api_key_env": False}
        agents = {
            "first": table | {"model": FIRST, "fallback": ["second"]},
            "second": table | {"model": SECOND, "api_key_env": "SECOND_KEY"},
            "third": table | {"model": THIRD},
        }
        write_config(repo.path / "outpost.toml", {"agents": agents})
        async with Terminal(tmp_path, repo.path, tmp_path / "state") as cli:
            ran = await cli(
                "run", "Alpha.", "--id", "a", "--agent", "first", "-y", SECOND_KEY="dummy-key-0123456789"
            )
            assert "first, then second" in ran.out and "second took over from first" in ran.err
            assert "dummy-key-0123456789" in str(model.requests[-1].headers)

            await cli("run", "Beta.", "--id", "b", "--continue", "a", "-y", SECOND_KEY="dummy-key-9876543210")
            assert (model.requests[-1].model, model.requests[-1].step) == (SECOND, 1)

            await cli("run", "Gamma.", "--id", "c", "--continue", "b", "--agent", "third", "-y")
            last = model.requests[-1]
            assert (last.model, last.step, told(last, "Alpha."), told(last, "Beta.")) == (THIRD, 0, 1, 1)

            await cli("run", "Delta.", "--continue", "c", "--model", SECOND, "-y")
            assert (model.requests[-1].model, model.requests[-1].prompts) == (
                SECOND,
                [*last.prompts, "Delta."],
            )


@pytest.mark.needs("temporal")
async def test_with_no_config_a_continuation_with_another_model_keeps_the_server_and_gets_a_handoff(tmp_path):
    repo = Repo(tmp_path / "shop")
    with ScriptedModel(SCRIPT) as model:
        async with Terminal(tmp_path, repo.path, tmp_path / "state") as cli:
            server = ["--provider", "anthropic", "--base-url", model.url, "--keyless"]
            await cli("run", "Alpha.", "--id", "a", "--model", FIRST, *server, "-y")
            await cli("run", "--continue", "a", "--model", THIRD, "-y")
    last = model.requests[-1]
    assert (last.model, told(last, "Alpha."), told(last, "touch one")) == (THIRD, 1, 1)
