"""The loop's `ask_user`, the ways to see and answer a question, and which rules a CLI can be given."""

import re
import signal

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata

from examples.mycli import MyCli
from outpost_temporal import Agent, ClaudeCode, Codex, OutpostError, OutpostPlugin, Permissions, Rule, tools
from outpost_temporal.adapters import Oversight
from tests.rig import parents
from tests.rig.rig import ALL_TOOLS, DONE, calls, shell
from tests.rig.waiting import status_when, until
from tests.test_cli import cli  # noqa: F401
from tests.test_cli_keys import keys  # noqa: F401

ASKING = [*ALL_TOOLS, tools.ask]


def ask(question="Which colour?", *options):
    return ("ask_user", {"question": question, **({"options": options} if options else {})})


async def questions(run):
    return (await status_when(run, phase="awaiting_approval")).pending_questions


async def details(run):
    return (
        await run.handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    ).current_details


async def test_an_answer_sent_while_the_worker_is_down_reaches_the_model(rig):
    table = rig.table(tools=["ask"])
    worker = rig.spawn(table, max_history_events=20)
    run = await rig.start([calls(ask("Which colour?", "Red", "Blue")), DONE])
    (question,) = await questions(run)
    assert (question.question, question.options) == ("Which colour?", ("Red", "Blue"))
    on_the_wire = await run.handle.query("status")
    assert (on_the_wire["pending_questions"][0]["id"], on_the_wire["pending_approvals"]) == (question.id, [])

    await worker.stop(signal.SIGKILL)
    await run.handle.signal("answer", "Grün, bitte.")
    rig.spawn(table)
    result = await run.result()

    assert (rig.last.results, result.warnings) == (["Grün, bitte."], [])
    assert [each.reason for each in result.audit] == ["Grün, bitte."]


async def test_a_wrong_late_or_repeated_answer_changes_nothing_and_is_a_warning(rig):
    rules = Permissions(rules=[Rule(effect="ask", tools=["shell"])])
    await rig.serve(rig.agent(tools=ASKING, harness={"permissions": rules}))
    run = await rig.start([calls(ask("First?"), ask("Second?")), shell("true"), DONE])
    first, second = await questions(run)

    await run.answer("To which?")
    await run.answer("To nothing.", id="nothing")
    await run.approve(first.id)
    await run.handle.signal("answer", {"id": first.id, "text": " "})
    await run.answer("One.", id=first.id)
    await run.answer("One again.", id=first.id)
    await run.answer("Two.", id=second.id)

    async def approvals():
        return (await run.status()).pending_approvals

    (approval,) = await until(approvals)
    await run.answer("Yes.", id=approval.id)
    await run.answer("Too late.", id=second.id)
    await run.deny(approval.id)
    result = await run.result()

    assert rig.last.results == ["One.", "Two.", "Denied."]
    causes = ["there are 2", "'nothing'", "is a question", "empty", first.id, "is an approval", second.id]
    assert all(cause in warning for cause, warning in zip(causes, result.warnings, strict=True))


async def test_a_question_expires_and_the_result_says_that_the_agent_went_on_without_an_answer(rig):
    await rig.serve(rig.agent(tools=ASKING, approval_expires_s=1))
    result = await rig.run([calls(ask()), DONE])
    assert rig.last.results[0].startswith("Nobody answered.")
    assert result.warnings == ["A question expired, and the agent went on without an answer: Which colour?"]


async def test_an_answer_that_holds_a_secret_reaches_the_model_as_written(rig, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hush-0123456789")
    await rig.serve(rig.agent(tools=ASKING, env=["MY_TOKEN"]))
    run = await rig.start([calls(ask()), DONE])
    await questions(run)
    await run.answer("Use hush-0123456789.")
    await run.result()
    assert rig.last.prompts[-1].endswith("Use hush-0123456789.")


async def test_an_agent_without_the_tool_set_cannot_make_a_dispatch_wait(rig):
    await rig.serve()
    await rig.run([calls(ask()), DONE])
    assert "ask_user" not in rig.last.tools and "unknown tool" in rig.last.results[0]


async def test_the_ui_has_the_whole_question_and_the_whole_command_as_text(rig):
    command = f"true {'x' * 500}; echo '```\n![](http://localhost/pixel)' > the-end"
    await rig.serve(rig.agent(tools=ASKING, harness={"permissions": Permissions(default="ask")}))
    run = await rig.start([calls(ask("Is\n````\n<b>this</b> it?", "Yes")), shell(command), DONE])
    await questions(run)
    assert "  `````\n  Is\n  ````\n  <b>this</b> it?\n  - Yes\n  `````" in await details(run)

    await run.answer("It is.")

    async def shown():
        return re.search(r"\n  ````\n.*x{500}.*the-end.*\n  ````(\n|$)", await details(run), re.DOTALL)

    await until(shown)
    await run.cancel()
    assert (await run.result()).outcome == "cancelled" and (await run.status()).pending_approvals == []


async def test_a_parent_workflow_sees_the_question_and_answers_it(rig):
    await rig.serve(rig.agent(tools=ASKING), workflows=[parents.Answering])
    rig.model.script = [calls(ask("Which colour?", "Red", "Blue")), DONE]
    await rig.client.execute_workflow(parents.Answering.run, id=f"parent-{rig.queue}", task_queue=rig.queue)
    assert rig.last.results == ["Blue"]


async def test_at_a_terminal_a_question_is_answered_by_number_or_by_command_and_never_by_yes(rig, cli, keys):  # noqa: F811
    await rig.serve(rig.agent(tools=ASKING))
    rig.model.script = [
        calls(ask("Which \x1b[2Jcolour?", "Red", "Blue")),
        calls(ask("Why?")),
        calls(ask("How?")),
        DONE,
    ]
    id = f"asks-{rig.queue}"
    run = cli.spawn("run", "Paint it.", "--id", id, "--yes", stdin=keys.theirs)

    await run.says("Answer, or a number:")
    assert "2. Blue" in run.err and "\x1b[2J" not in run.err
    assert "2. Blue" in (await cli("status", id)).out
    assert "waits for an answer" in (await cli("approve", id, code=1)).err
    keys.type("2\n")
    await run.says("Why?")
    assert "No question" in (await cli("answer", id, "So.", "--question", "other", code=1)).err
    await cli("answer", id, "It is calm.")

    await run.says("How?")
    await until(lambda: run.err.count("Answer:") == 2)
    keys.type("x" * 4095 + "\n")
    await run.says("none of it was sent")
    await until(lambda: run.err.count("Answer:") == 3)
    keys.type("First sand it.\nThen paint it.\n")

    await run.exits()
    assert rig.last.results == ["Blue", "It is calm.", "First sand it.\nThen paint it."]


class Partly(MyCli):
    oversight = Oversight(seen=("shell", "edit_file"), unseen=("read_file",))


ALLOW_READS = {"effect": "allow", "tools": ["read_file"]}


@pytest.mark.parametrize(
    ("adapter", "options", "problem"),
    [
        (MyCli, {"permissions": {}}, "no way to honour permissions"),
        (MyCli, {"questions": True}, "no way to honour questions"),
        (
            ClaudeCode,
            {"permissions": {"rules": [{"effect": "deny", "tools": ["Bash"]}]}},
            "names 'Bash'.* one of: shell",
        ),
        (
            ClaudeCode,
            {"permissions": {"rules": [{"effect": "deny", "tools": ["git"]}]}},
            "names 'git'",
        ),
        (
            ClaudeCode,
            {"permissions": {"rules": [{"effect": "deny", "tools": ["shell"], "paths": ["*.pem"]}]}},
            "matches no call",
        ),
        (Codex, {"permissions": {"rules": [{"effect": "deny", "tools": ["read_file"]}]}}, "has no tool"),
        (Codex, {"permissions": {"default": "ask"}, "auth": "login"}, "could overrule"),
        (Partly, {"permissions": {"default": "deny"}}, "uses read_file without asking"),
        (
            Partly,
            {"permissions": {"rules": [{"effect": "ask", "paths": ["*.pem"]}]}},
            "rule 1 cannot be enforced",
        ),
        (
            Partly,
            {"permissions": {"rules": [ALLOW_READS | {"paths": ["src"]}], "default": "deny"}},
            "cannot be enforced",
        ),
        (Partly, {"permissions": {"rules": [ALLOW_READS], "default": "deny"}}, None),
        (Partly, {"permissions": {"rules": [{"effect": "deny", "commands": ["rm *"]}]}}, None),
        (ClaudeCode, {"permissions": {"rules": [{"effect": "allow", "tools": ["git", "search"]}]}}, None),
        (ClaudeCode, {"permissions": {"rules": [{"effect": "ask", "tools": ["mcp__github__*"]}]}}, None),
    ],
)
def test_a_rule_that_cannot_be_enforced_is_refused_as_the_worker_starts(tmp_path, adapter, options, problem):
    def plugin():
        return OutpostPlugin(agents={"coder": Agent(adapter(**options))}, repositories={}, state_dir=tmp_path)

    if problem is None:
        plugin()
    else:
        with pytest.raises(OutpostError, match=problem):
            plugin()
