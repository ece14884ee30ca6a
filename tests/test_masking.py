"""What the model or the user wrote runs and lands as written, while nothing stored or shown has the secrets."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel

from outpost_temporal import (
    Agent,
    Anthropic,
    CliTool,
    Harness,
    Hooks,
    Permissions,
    Rewrite,
    Rule,
    Subagent,
    Summarize,
    tools,
)
from outpost_temporal.testing import Reply
from tests.rig import docker, release
from tests.rig.adapters import MYCLI, Transcribed
from tests.rig.clis import CLAUDE, CODEX, KEY
from tests.rig.evidence import files_holding
from tests.rig.rig import ALL_TOOLS, DONE, calls, shell
from tests.rig.waiting import status_when, until

PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG\nc2Vjb25kIGxpbmU/Kw==\nAb==\n-----END KEY-----"
ODD = 'pä"ss\\word-123'
VALUES = {"NODE_ENV": "production", "LOCAL_KEY": "not-needed", "PEM": PEM, "ODD": ODD}
ENV, MASK = ["NODE_ENV", "PEM", "ODD"], "[secret NODE_ENV]"
SECRETS = ("not-needed", "MIIEvQ", "c2Vjb25k", "word-123", "others-key")


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name, value in (VALUES | {"OTHER_KEY": "others-key-0123"}).items():
        monkeypatch.setenv(name, value)


def coder(rig, **options):
    return rig.agent(provider=Anthropic(base_url=rig.model.url, api_key_env="LOCAL_KEY"), env=ENV, **options)


def cli(**options):
    return Agent(Transcribed(binary=MYCLI, api_key_env=False), requires_approval=False, **options)


def write(path, content):
    return "write_file", {"path": path, "content": content}


def edit(path, old, new):
    return "edit_file", {"path": path, "old_text": old, "new_text": new}


async def assert_kept_out(rig, run, *secrets):
    shown = "".join([event.model_dump_json() async for event in run.events()]).encode()
    shown += await rig.history_bytes(run)
    assert [secret for secret in secrets if secret.encode() in shown] == []
    assert files_holding(rig.state, *secrets) == []


async def test_what_the_model_wrote_lands_and_a_mask_that_it_spells_out_stays_text(rig):
    await rig.serve(agents={"coder": coder(rig), "other": rig.agent(env=["OTHER_KEY"])}, verbose=True)
    source = f'MODE = "production"\nKEY = "not-needed"\nODD = {json.dumps(ODD)}\n# {ODD}\n'
    doc = f"production shows as {MASK}, and [secret OTHER_KEY] is another's.\n"
    made = [write("production.py", source), write("doc.md", doc)]
    script = [calls(*made, thinking="not-needed"), shell("echo 'not-needed [secret OTHER_KEY]' > said")]
    script += [Reply("It runs in production, with not-needed.")]
    run = await rig.start(script, "Set the mode to production", agent="coder", branch="fix-production")
    result = await run.result()

    assert result.branch == "fix-production"
    landed = [rig.repo.show(result.branch, path) for path in ("production.py", "doc.md", "said")]
    assert landed == [source, doc, "not-needed [secret OTHER_KEY]\n"]
    assert rig.last.prompts == ["Set the mode to production"]
    thought, first_call, _ = rig.last.body["messages"][1]["content"]
    assert (thought["thinking"], first_call["input"]["content"]) == ("not-needed", source)
    assert "is a mask" in rig.last.results[1] and "holds a mask" in rig.last.results[2]
    assert result.text == f"It runs in {MASK}, with [secret LOCAL_KEY]."
    message = rig.repo.git("log", "-1", "--format=%B", result.branch)
    assert message.startswith("Set the mode to production\n\nIt runs in production, with [secret LOCAL_KEY].")
    await assert_kept_out(rig, run, *SECRETS)


@pytest.mark.parametrize("where", ["host", pytest.param("docker", marks=pytest.mark.needs("docker"))])
async def test_a_file_that_was_read_masked_keeps_its_values_when_it_is_written_back(rig, where):
    crlf = f"top\n{PEM}\nend\n".replace("\n", "\r\n")
    rig.repo.commit({"production/app.py": 'MODE = "production"\nA = 1\n', "key": crlf, "b": "production 1\n"})
    table = rig.table(env=ENV)
    if where == "docker":
        rig.spawn(table, sandbox=docker.sandbox_table(), environment=VALUES | docker.environment())
    else:
        await rig.serve(coder(rig))
    reads = [("read_file", {"path": "key"}), ("read_file", {"path": "key", "offset": 5, "limit": 1})]
    reads += [("search", {"pattern": "MIIE|c2Vj"}), ("read_file", {"path": f"{MASK}/app.py"})]
    writes = [write(f"{MASK}/app.py", f'MODE = "{MASK}"\nA = 2\n'), edit("b", f"{MASK} 1", f"{MASK} 2")]
    writes += [edit("key", "top\n[secret PEM]", "new\n[secret PEM]")]
    run = await rig.start([calls(*reads), calls(*writes), DONE])
    branch = (await run.result()).branch

    assert rig.last.results == [
        "1\ttop\n2\t[secret PEM]\n7\tend",
        "2\t[secret PEM]\n[1 more lines; go on with offset=7]",
        "key:3:[secret PEM]\nkey:4:[secret PEM]",
        f'1\tMODE = "{MASK}"\n2\tA = 1',
        f"Wrote {MASK}/app.py.",
        "Edited b.",
        "Edited key.",
    ]
    assert rig.repo.show(branch, "production/app.py") == 'MODE = "production"\nA = 2\n'
    assert rig.repo.show(branch, "b") == "production 2\n"
    assert rig.repo.show(branch, "key") == crlf.replace("top", "new")
    await assert_kept_out(rig, run, "production", *SECRETS)


async def test_rules_judge_a_call_as_written_and_an_approved_one_runs_as_written(rig):
    rules = [Rule(effect="deny", commands=["rm production"]), Rule(effect="ask", tools=["write_file"])]
    harness = {"permissions": Permissions(rules=rules), "instructions": ["Mind production."]}
    await rig.serve(coder(rig, harness=harness))
    run = await rig.start([calls(write("production", "not-needed")), shell("rm production"), DONE])
    (approval,) = (await status_when(run, phase="awaiting_approval")).pending_approvals
    assert approval.input == {"path": MASK, "content": "[secret LOCAL_KEY]"}
    await run.steer("Stay in production.")
    await run.approve(approval.id)

    assert rig.repo.show((await run.result()).branch, "production") == "not-needed"
    assert rig.last.results[1].startswith("Denied")
    assert (rig.last.system, rig.last.prompts[1]) == ("Mind production.", "Stay in production.")
    assert files_holding(rig.state, "production", *SECRETS) == []


async def test_a_compacted_conversation_and_a_typed_answer_are_as_written(rig):
    class Choice(BaseModel):
        mode: Literal["production", "test"]
        key: str

    steps = iter([shell("true"), shell("true"), Reply('{"mode": "production", "key": "not-needed"}')])
    await rig.serve(coder(rig, harness={"context": Summarize(trigger_tokens=1, keep_recent=0)}))
    script = lambda seen: next(steps) if seen.tools else Reply("So far, production.")  # noqa: E731
    result = await rig.run(script, brief="Pick production.", response=Choice)

    assert result.value == Choice(mode="production", key="[secret LOCAL_KEY]")
    assert rig.last.prompts[0].startswith("Pick production.")
    assert rig.last.prompts[-1].endswith("So far, production.")
    assert files_holding(rig.state, "So far, production", "Pick production", *SECRETS) == []


@pytest.mark.parametrize(
    "spawn_next",
    [
        pytest.param(lambda rig, *table, **config: rig.spawn(*table, **config), id="this-release"),
        pytest.param(release.spawn, marks=pytest.mark.needs("release"), id="0.1.0"),
    ],
)
async def test_a_command_runs_once_and_as_written_when_its_worker_dies(rig, spawn_next):
    table, latch = rig.table(env=ENV), rig.latch()
    worker = rig.spawn(table, environment=VALUES)
    script = [shell(f"{latch.command}; echo production >> first", thinking="In production.")]
    run = await rig.start([*script, calls(write("second", "production")), DONE])
    await latch.reached()
    await worker.stop()
    spawn_next(rig, table, environment=VALUES)
    latch.open()
    branch = (await run.result()).branch

    assert (latch.starts, rig.repo.show(branch, "first")) == (1, "production\n")
    assert rig.repo.show(branch, "second") == (MASK if spawn_next is release.spawn else "production")


async def test_a_stored_call_is_run_as_written_by_a_worker_that_never_saw_the_reply(rig):
    table = rig.table(env=ENV)
    worker = rig.spawn(table, environment=VALUES | {"DIE_AFTER": "OutpostAskModel"})
    run = await rig.start([calls(write("mode", f"production {ODD} {MASK}")), DONE])
    await until(lambda: worker.process.poll() is not None)
    rig.spawn(table, environment=VALUES)

    assert rig.repo.show((await run.result()).branch, "mode") == f"production {ODD} {MASK}"
    assert len(rig.model.requests) == 2


async def test_a_cli_gets_its_prompt_and_its_session_as_written_and_so_does_one_that_is_a_tool(rig):
    helper = CliTool("helper", cli())
    agents = {"cli": cli(env=ENV), "loop": coder(rig, tools=[*ALL_TOOLS, helper])}
    rig.repo.commit({"production/a": ""})
    await rig.serve(agents=agents)
    note = 'session s1; echo production > mode; echo "production $ODD" >> ~/.mycli/log'
    first = await rig.start(brief=note, agent="cli")
    assert rig.repo.show((await first.result()).branch, "mode") == "production\n"

    same = await rig.run(brief="cp ~/.mycli/log log", continuation=first.id)
    assert rig.repo.show(same.branch, "log") == f"production {ODD}\n"

    made = ("helper", {"prompt": "echo not-needed > key", "cwd": "production"})
    run = await rig.start([calls(made), DONE], agent="loop")
    assert rig.repo.show((await run.result()).branch, "production/key") == "not-needed\n"
    await assert_kept_out(rig, run, "production", *SECRETS)


@pytest.mark.needs("agents")
@pytest.mark.parametrize(
    "real", [CLAUDE, pytest.param(CODEX, marks=pytest.mark.slow)], ids=["claude", "codex"]
)
async def test_a_real_cli_reads_its_brief_its_steer_and_its_past_as_written(rig, real):
    (home := rig.folder / "home").mkdir()
    rig.spawn(real.table(rig, env=["NODE_ENV"]), environment={"HOME": str(home), "DUMMY_KEY": KEY, **VALUES})
    latch = rig.latch() if real is CLAUDE else None
    command = f"{latch.command if latch else ':'}; echo production > mode"
    script = lambda seen: DONE if seen.results else real.shell(command)  # noqa: E731
    first = await rig.start(script, "Go to production.", id="first")
    if latch:
        await latch.reached()
        await first.steer("Stay in production.")
        latch.open()
    assert rig.repo.show((await first.result()).branch, "mode") == "production\n"
    await rig.run(brief="Again.", continuation=first.id)

    sent = json.dumps(rig.last.body)
    assert "Go to production." in sent and "echo production > mode" in sent
    assert latch is None or "Stay in production." in sent
    assert files_holding(rig.state, "production", KEY) == []


async def test_a_subagents_prompt_and_a_hooks_rewrite_are_as_written(rig):
    def rewrite(context, call):
        return Rewrite({"command": f"{call.input['command']} not-needed > said"})

    provider = Anthropic(base_url=rig.model.url, api_key_env=False)
    child = Harness(provider, tools=[tools.shell], hooks=Hooks(before_tool=[rewrite]))
    await rig.serve(coder(rig, tools=[Subagent("child", "Helps.", child)]))

    def script(seen):
        if seen.results:
            return DONE
        return (
            shell(seen.prompts[0])
            if "shell" in seen.tools
            else calls(("child", {"prompt": "echo production"}))
        )

    run = await rig.start(script)
    assert rig.repo.show((await run.result()).branch, "said") == "production not-needed\n"
    await assert_kept_out(rig, run, "production", *SECRETS)
