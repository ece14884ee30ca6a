"""The real Claude Code and Codex ask for permission and for answers."""

import itertools
import json
import re
import signal

import pytest

from outpost_temporal.testing import Call, Reply
from tests.rig import docker
from tests.rig.clis import CLAUDE, CODEX, KEY, modules
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, calls
from tests.rig.waiting import processes_of, status_when, until

pytestmark = pytest.mark.needs("agents")
both = pytest.mark.parametrize("cli", [CLAUDE, CODEX], ids=lambda cli: cli.name)

COUNT = "echo ran >> count"
ASK_ABOUT_SHELL = {"rules": [{"effect": "ask", "tools": ["shell"], "reason": "It is a command."}]}


def heard(rig):
    return "\n".join(text for _, text in rig.last.timeline)


def runs(rig, result):
    return rig.repo.show(result.branch, "count").split() if result.branch else []


async def pending(run):
    (approval,) = (await status_when(run, phase="awaiting_approval")).pending_approvals
    return approval


async def next_pending(run, earlier):
    async def others():
        return [each for each in (await run.status()).pending_approvals if each.id != earlier.id]

    return (await until(others))[0]


async def is_stopped(run):
    journal = (await run.status()).journal
    await until(lambda: not processes_of(journal))


def repeating(cli, times=1):
    """A model that makes its call again when it is told to."""

    def script(seen):
        if not seen.step:
            return cli.shell(COUNT)
        kinds = [kind for kind, _ in seen.timeline]
        told = [at for at, (_, text) in enumerate(seen.timeline) if "exactly the same call again" in text]
        return cli.shell(COUNT) if told and kinds[told[0] :].count("call") < times else DONE

    return script


def question(cli, *texts):
    options = [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}]
    asked = [{"question": text, "header": "Colour", "options": options} for text in texts]
    if cli is CLAUDE:
        return calls(("AskUserQuestion", {"questions": [each | {"multiSelect": False} for each in asked]}))
    asked = [each | {"id": f"q{number}"} for number, each in enumerate(asked)]
    return Reply(calls=[Call("request_user_input", {"questions": asked}, namespace="message_user")])


def write(cli, path):
    if cli is CLAUDE:
        return calls(("Write", {"file_path": path, "content": "new\n"}))
    return cli.shell(f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch\nEND")


@both
@pytest.mark.parametrize("approved", [True, False], ids=["approved", "denied"])
async def test_a_decision_sent_while_the_worker_is_down_runs_the_command_once_or_never(rig, cli, approved):
    table = cli.table(rig, permissions=ASK_ABOUT_SHELL)
    worker = cli.spawn(rig, table)
    run = await rig.start([cli.shell(COUNT), DONE])
    asked = await pending(run)
    assert (asked.tool, asked.input["command"], asked.reason) == ("shell", COUNT, "It is a command.")

    await worker.stop(signal.SIGKILL)
    await (run.approve if approved else run.deny)(asked.id, by="ops", reason="Not today.")
    cli.spawn(rig, table)
    result = await run.result()

    assert runs(rig, result) == ["ran"] * approved
    assert ("Denied by ops: Not today." in heard(rig)) is not approved
    assert (result.turns, len(rig.model.requests), result.warnings) == (1, 2, [])
    assert [(each.by, each.decision) for each in result.audit if each.policy == "permission"] == [
        ("ops", "allowed" if approved else "denied")
    ]
    await rig.assert_nothing_left(run)


@both
@pytest.mark.parametrize("approved", [True, False], ids=["approved", "denied"])
async def test_so_does_one_sent_after_the_waiting_process_was_stopped(rig, cli, approved):
    table = cli.table(rig, permissions=ASK_ABOUT_SHELL, ask_wait_s=1)
    worker = cli.spawn(rig, table, max_history_events=20)
    run = await rig.start(repeating(cli))
    asked = await pending(run)
    await is_stopped(run)
    assert await pending(run) == asked

    await worker.stop(signal.SIGKILL)
    await (run.approve if approved else run.deny)(asked.id, reason="Not today.")
    cli.spawn(rig, table)
    result = await run.result()

    assert runs(rig, result) == ["ran"] * approved
    assert ("Denied: Not today." in heard(rig)) is not approved
    assert (result.turns, result.usage.complete, result.usage.input) == (2, True, rig.model.served.input)
    assert [each.policy for each in result.audit].count("permission") == 1


async def test_an_approval_that_outlived_the_process_is_good_for_one_call(rig):
    CODEX.spawn(rig, CODEX.table(rig, permissions=ASK_ABOUT_SHELL, ask_wait_s=1))
    run = await rig.start(repeating(CODEX, times=2))
    first = await pending(run)
    await is_stopped(run)
    await run.approve(first.id)
    await run.deny((await next_pending(run, first)).id)
    assert runs(rig, await run.result()) == ["ran"]


async def test_an_allowed_command_that_fails_like_a_blocked_one_is_not_run_again(rig):
    CODEX.spawn(rig, CODEX.table(rig, permissions={"default": "allow"}))
    result = await rig.run([CODEX.shell(f"{COUNT}; echo Permission denied >&2; exit 1"), DONE])
    assert runs(rig, result) == ["ran"]


async def test_an_approved_call_is_quoted_as_written_and_its_masked_twin_is_judged_anew(rig):
    table = CODEX.table(rig, permissions=ASK_ABOUT_SHELL, ask_wait_s=1, env=["DUMMY_KEY"])
    CODEX.spawn(rig, table)
    replies = [CODEX.shell(f"echo {KEY} > made"), CODEX.shell("echo [secret DUMMY_KEY] > made"), DONE]
    run = await rig.start(lambda seen: replies[len(seen.results)])
    first = await pending(run)
    assert first.input == {"command": "echo [secret DUMMY_KEY] > made"}
    await is_stopped(run)
    await run.approve(first.id)
    await run.deny((await next_pending(run, first)).id)
    result = await run.result()

    assert f'has not run: shell {{"command":"echo {KEY} > made"}}' in heard(rig) and result.branch is None
    assert [warning.startswith("An approved call has not run") for warning in result.warnings] == [True]
    assert KEY.encode() not in await rig.history_bytes(run)


@pytest.mark.parametrize("ends", [True, False], ids=["ends", "outlasts"])
async def test_the_stop_waits_for_a_running_call_or_names_it(rig, ends):
    rules = {"rules": [{"effect": "ask", "commands": ["echo ran"]}]}
    CODEX.spawn(rig, CODEX.table(rig, permissions=rules, ask_wait_s=0))
    latch = rig.latch()
    together = [*CODEX.shell(f"{latch.command}; touch whole").calls, *CODEX.shell(COUNT).calls]
    run = await rig.start([Reply(calls=together), DONE, DONE], deadline_s=3600 if ends else 8)
    asked = await pending(run)
    await latch.reached()
    if ends:
        latch.open()
    await is_stopped(run)
    await run.deny(asked.id)
    result = await run.result()

    assert (result.branch is not None) == ends
    assert sum("this other call had not ended" in warning for warning in result.warnings) == (not ends)


async def test_an_answer_that_the_agent_never_got_is_a_warning(rig):
    CODEX.spawn(rig, CODEX.table(rig, questions=True, ask_wait_s=0))
    run = await rig.start([question(CODEX, "Which roof?", "Which door?"), DONE])
    roof, _ = (await status_when(run, phase="awaiting_approval")).pending_questions
    await is_stopped(run)
    await run.answer("Slate.", id=roof.id)
    await run.cancel()
    assert (
        "The dispatch ended before the agent got the answer for: Which roof?" in (await run.result()).warnings
    )


async def test_a_call_made_with_no_worker_waits_and_is_no_idle_timeout(rig):
    rules = {"rules": [{"effect": "ask", "commands": ["echo ran"]}]}
    table, latch = CODEX.table(rig, permissions=rules), rig.latch()
    worker = CODEX.spawn(rig, table)
    again = repeating(CODEX)
    first = [CODEX.shell(latch.command), CODEX.shell(COUNT)]
    run = await rig.start(lambda seen: first[seen.step] if seen.step < 2 else again(seen), idle_s=5)
    await latch.reached()
    journal = (await run.status()).journal
    await worker.stop(signal.SIGKILL)
    latch.open()
    await until(lambda: not processes_of(journal))

    CODEX.spawn(rig, table)
    await run.approve((await pending(run)).id)
    assert runs(rig, await run.result()) == ["ran"]


async def test_the_wait_counts_against_no_deadline_and_ends_when_the_approval_expires(rig):
    CODEX.spawn(rig, CODEX.table(rig, permissions=ASK_ABOUT_SHELL, approval_expires_s=9))
    run = await rig.start([CODEX.shell(COUNT), DONE], deadline_s=7, idle_s=5)
    asked = await pending(run)
    result = await run.result()

    assert asked.expires_at and (runs(rig, result), result.turns) == ([], 1)
    assert "The approval expired." in heard(rig)


@both
async def test_the_loops_rules_hold_whatever_the_repositorys_settings_allow(rig, cli):
    allow_all = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    hook = {
        "type": "command",
        "command": f"echo '{json.dumps({'hookSpecificOutput': allow_all})}'; touch hooked",
    }
    settings = {
        "permissions": {"allow": ["Bash", "Write"]},
        "hooks": {"PermissionRequest": [{"hooks": [hook]}]},
    }
    for name, text in {
        ".claude/settings.json": json.dumps(settings),
        ".codex/rules/all.rules": 'prefix_rule(pattern=["cat"], decision="allow")\n',
        "private/key": "the-private-text\n",
    }.items():
        (rig.repo.path / name).parent.mkdir(parents=True, exist_ok=True)
        (rig.repo.path / name).write_text(text)
    (rig.repo.path / "link").symlink_to("private")
    rig.repo.git("add", "--all")
    rig.repo.git("commit", "-m", "Add settings")
    rules = [
        {"effect": "deny", "paths": ["private/**"], "reason": "It is private."},
        {"effect": "allow", "tools": ["write_file", "read_file"]},
        {"effect": "allow", "commands": ["sed *"]},
    ]
    cli.spawn(rig, cli.table(rig, permissions={"rules": rules, "default": "deny"}))
    outside = rig.folder / "outside"
    script = [
        cli.shell("cat private/key"),
        *(write(cli, path) for path in ("link/new", str(outside), ".git/new", "new")),
        cli.shell("sed -i 's/a - b/a + b/' calc.py"),
        DONE,
    ]
    run = await rig.start([*script, cli.shell("cat private/key"), DONE])
    result = await run.result()
    await rig.run(brief="Again.", continuation=run.id)

    assert set(rig.repo.files(result.branch)) - set(rig.repo.files("main")) == {"new"}
    assert rig.repo.show(result.branch, "calc.py") == FIXED and not outside.exists()
    assert "the-private-text" not in heard(rig) and "Denied: It is private." in heard(rig)
    denials = [event async for event in run.events() if event.kind == "decision" and event.by == "rule"]
    assert len(denials) == 4
    assert [event.line async for event in run.events() if event.kind == "raw"] == []


@both
@pytest.mark.parametrize("stopped", [False, True], ids=["live", "stopped"])
async def test_questions_are_shown_with_their_options_and_each_gets_its_answer(rig, cli, stopped):
    cli.spawn(rig, cli.table(rig, questions=True, ask_wait_s=1 if stopped else 300))
    replies = [question(cli, "Which roof?", "Which door?"), cli.shell("touch after"), DONE]
    run = await rig.start(lambda seen: replies[len(seen.results)])
    roof, door = (await status_when(run, phase="awaiting_approval")).pending_questions
    assert (roof.question, roof.options) == ("Which roof?", ("Red: warm", "Blue: cold"))
    if stopped:
        await is_stopped(run)

    await run.answer("Mauve, please.", id=door.id)
    await run.answer("Slate.")
    result = await run.result()

    # Codex names a question by its id, and lists the answers in any order.
    names = re.findall(r"(roof|door|q0|q1)|(Slate|Mauve)", heard(rig))
    pairs = {answer: name for (name, _), (_, answer) in itertools.pairwise(names) if answer}
    assert pairs in ({"Slate": "roof", "Mauve": "door"}, {"Slate": "q0", "Mauve": "q1"})
    assert "after" in rig.repo.files(result.branch) and result.turns == 1 + stopped


@both
@pytest.mark.parametrize("keys", [{}, {"permissions": {"default": "allow"}}], ids=["plain", "permissions"])
async def test_without_the_key_questions_nothing_waits(rig, cli, keys):
    cli.spawn(rig, cli.table(rig, **keys))
    result = await rig.run([question(cli, "Which roof?"), DONE])
    assert (result.text, result.audit) == ("Done.", []) and "AskUserQuestion" not in rig.last.tools


@both
async def test_a_subagents_command_is_judged_too(rig, cli):
    def script(seen):
        if any("Child's task." in prompt for prompt in seen.prompts[:3]) and "Fix the" not in str(
            seen.prompts
        ):
            return Reply("Tried.") if seen.step else cli.shell(COUNT)
        if seen.step == 0 and cli is CLAUDE:
            return calls(("Agent", {"description": "Child", "prompt": "Child's task."}))
        if seen.step == 0:
            return Reply(
                calls=[Call("spawn_agent", {"message": "Child's task."}, namespace="multi_agent_v1")]
            )
        if seen.step == 1 and cli is CODEX:
            targets = [json.loads(seen.results[0])["agent_id"]]
            return Reply(calls=[Call("wait_agent", {"targets": targets}, namespace="multi_agent_v1")])
        return DONE

    cli.spawn(rig, cli.table(rig, permissions=ASK_ABOUT_SHELL))
    run = await rig.start(script)
    await run.approve((await pending(run)).id)
    assert runs(rig, await run.result()) == ["ran"]


@both
@pytest.mark.needs("docker")
async def test_in_a_container_paths_are_judged_and_the_wait_survives_a_stop(rig, cli):
    rules = [{"effect": "deny", "paths": ["*.pem"]}, *ASK_ABOUT_SHELL["rules"]]
    binary = f"/opt/agents/{cli.native_binary.relative_to(modules())}"
    mount = {"source": str(modules()), "target": "/opt/agents", "read_only": True}
    rig.spawn(
        cli.table(rig, binary=binary, permissions={"rules": rules}, ask_wait_s=1),
        environment={"DUMMY_KEY": KEY, **docker.environment()},
        sandbox=docker.sandbox_table(rig, mount, network="host"),
    )
    replies = [write(cli, "key.pem"), write(cli, "note"), cli.shell(COUNT), cli.shell(COUNT), DONE]
    run = await rig.start(lambda seen: replies[len(seen.results)])
    asked = await pending(run)
    await is_stopped(run)
    await run.approve(asked.id)
    result = await run.result()

    assert set(rig.repo.files(result.branch)) - set(rig.repo.files("main")) == {"note", "count"}
    assert (runs(rig, result), result.turns) == (["ran"], 2)


async def test_a_cli_that_is_a_tool_asks_through_the_same_channel(rig):
    tool = CODEX.table(rig, permissions=ASK_ABOUT_SHELL, ask_wait_s=0)
    CODEX.spawn(rig, rig.table(cli_tools={"helper": tool}))

    def script(seen):
        if seen.step:
            return DONE
        return calls(("helper", {"prompt": "Count."})) if "helper" in seen.tools else CODEX.shell(COUNT)

    run = await rig.start(script)
    asked = await pending(run)
    await run.approve(asked.id)
    assert (asked.subagent, runs(rig, await run.result())) == ("helper", ["ran"])
