"""Typed answers, passes and markers, for both kinds of agent."""

import pytest
from pydantic import BaseModel, field_validator

from outpost_temporal import Budget
from outpost_temporal.testing import Reply
from tests.rig.clis import CLAUDE, CODEX
from tests.rig.rig import shell


class Finding(BaseModel):
    path: str


class Findings(BaseModel):
    found: list[Finding]

    @field_validator("found")
    @classmethod
    def _some(cls, found):
        assert found, "there must be one"
        return found


GOOD = '{"found": [{"path": "calc.py"}]}'


async def test_an_answer_may_be_bare_or_fenced_and_longer_than_the_result_shows(rig):
    await rig.serve()
    fenced = (
        f"A draft:\n```json\n{{}}\n```\n{'Words. ' * 9000}\r\n```JSON\r\n{GOOD}\r\n```\r\n{'More. ' * 9000}"
    )
    for text in (f" {GOOD}\n", fenced, f"```python\nx = 1\n```\nSo:\n```\n{GOOD}\n```"):
        result = await rig.run([Reply(text)], response=Findings)
        assert (result.value, result.turns) == (Findings(found=[Finding(path="calc.py")]), 1)
    assert '"required": ["found"]' in rig.last.prompts[0]
    assert (await rig.run([Reply("7")], response={"type": "integer"})).value == 7
    assert "not the type" in (await rig.fail([Reply('{"found": []}')], response=Findings)).message


async def test_repairs_run_out_and_the_work_is_kept(rig):
    await rig.serve(max_history_events=20)
    error = await rig.fail(
        [shell("touch kept"), Reply("Prose."), Reply("NaN"), Reply("[]")], response=Findings
    )
    assert (error.code, error.result.turns, error.result.text) == ("response", 3, "[]")
    assert "kept" in rig.repo.files(error.result.branch)
    assert (await rig.fail([Reply("Prose.")], response=Findings, repairs=0)).result.turns == 1


@pytest.mark.parametrize(
    "cli",
    [None, *(pytest.param(cli, marks=pytest.mark.needs("agents")) for cli in (CLAUDE, CODEX))],
    ids=lambda cli: cli.name if cli else "loop",
)
async def test_a_repair_resumes_the_conversation_and_a_pass_starts_a_new_one_in_the_same_workspace(rig, cli):
    if cli:
        cli.spawn(rig)
    else:
        await rig.serve()
    result = await rig.run([Reply('{"found": [{}]}'), Reply(GOOD)], response=Findings)
    assert (result.value.found[0].path, result.turns, result.usage.input) == ("calc.py", 2, 200)
    assert any("'path' is a required property" in prompt for prompt in rig.last.prompts)

    def script(seen):
        if not seen.results:
            return (cli.shell if cli else shell)("echo >> passes; echo pass $(wc -l < passes)")
        return Reply("ALL DONE" if "pass 2" in seen.results[0] else "Not yet.")

    result = await rig.run(script, passes=5, until=["STUCK", "ALL DONE"])
    assert (result.marker, result.turns, rig.last.step, result.usage.input) == ("ALL DONE", 2, 1, 400)


async def test_running_out_of_passes_is_no_error_but_running_out_of_turns_is(rig):
    await rig.serve()
    result = await rig.run(passes=3, until="NEVER")
    assert (result.outcome, result.marker, result.turns) == ("succeeded", None, 3)
    assert (await rig.fail(passes=3, budget=Budget(turns=2))).result.turns == 2
