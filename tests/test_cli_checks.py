"""`--check`, and how the commands show a check that failed."""

import asyncio

import pytest

from outpost_temporal import Repository
from outpost_temporal.cli import report
from outpost_temporal.domain.result import Failure, Result
from outpost_temporal.testing import ScriptedModel
from tests.rig.repo import FIXED, Repo
from tests.rig.rig import DONE, MODEL, shell
from tests.rig.terminal import Terminal
from tests.rig.waiting import Latch
from tests.rig.worker import write_config
from tests.test_cli import cli  # noqa: F401


async def test_a_red_check_with_no_rounds_is_plain_to_see_in_each_command(rig, cli):  # noqa: F811
    rig.model.script = [shell("touch made"), DONE]
    check = r"seq 100; printf '\033[31mFAILED\033[0m test_add\n'; exit 3"
    await rig.serve(repository=Repository(path=rig.repo.path, check=check))

    run = await cli("run", "Fix it.", "--id", rig.queue)
    status, result, listed, rows = await asyncio.gather(
        cli("status", rig.queue), cli("result", rig.queue), cli("list"), cli("list", "--json")
    )

    for command in (run, status, result):
        assert "Outcome   succeeded, but the check failed\n" in command.out
        assert "Check     failed with exit code 3\n          | …\n          | 87\n" in command.out
        assert "          | FAILED test_add\n" in command.out
    (row,) = [text for text in listed.out.splitlines() if text.startswith(rig.queue)]
    assert "succeeded, check failed" in row
    assert [row["check"] for row in rows.json if row["id"] == rig.queue] == ["failed"]


@pytest.mark.needs("temporal")
async def test_check_goes_back_to_the_agent_three_times_and_a_continuation_keeps_it(tmp_path):
    repo, latch = Repo(tmp_path / "shop"), Latch(tmp_path / "latch")
    (folder := repo.path / "docs").mkdir()

    check = "python3 test_calc.py 2>log || { tail -1 log; exit 1; }"

    def script(seen):
        return shell(latch.command) if seen.step == 1 else DONE

    with ScriptedModel(script) as model:
        agent = {"provider": "anthropic", "model": MODEL, "base_url": model.url, "api_key_env": False}
        agent |= {"tools": ["shell"], "requires_approval": False}
        write_config(repo.path / "outpost.toml", {"repositories": {"shop": "."}, "agents": {"coder": agent}})
        async with Terminal(tmp_path, folder, tmp_path / "state") as terminal:
            run = terminal.spawn("run", "Fix it.", "--id", "red", "--check", check)
            await run.says("| AssertionError")
            assert run.out == "" and f"Config: {repo.path}/outpost.toml" in run.err
            latch.open()

            await run.exits(1)
            assert "failed (limit)" in run.out and "| AssertionError" in run.out
            assert len(model.requests) == 5  # The first answer, the latch, and an answer in each round.

            model.script = lambda seen: DONE if seen.step % 2 == 0 else shell("sed -i s/-/+/ calc.py")
            again = await terminal("run", "--continue", "red", "--json")

    assert again.json["check"] == {"exit_code": 0, "output": "tests pass"}
    assert repo.show(again.json["branch"], "calc.py") == FIXED


def test_status_keeps_the_lines_of_a_long_failure(capsys):
    kept = "The files are kept on the worker, in /state/my  folder/workspace."
    message = f"These files could not be saved: {'a.txt, ' * 300}z.txt.\n{kept}"
    ended = Result(outcome="failed", value=None, error=Failure(code="workspace", message=message))
    empty = dict.fromkeys(("steering", "pending_approvals", "warnings", "audit"), ())
    names = dict.fromkeys(("agent", "repository", "branch", "host"))
    keys = {"phase": "done", "turn": 1, "step": 1, "usage": {}, "budget": {}, "journal": "j"}
    status = report.Status(**keys, **empty, **names, shared_store=False, result=ended)

    report.status("one", status, json=False)

    assert f"z.txt.\n          {kept}\n" in capsys.readouterr().out
