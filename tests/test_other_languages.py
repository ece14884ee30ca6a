"""What a client in another language relies on: the JSON Schemas, and the event protocol of the TypeScript example."""

import asyncio
import functools
import json
import os
import shutil
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from jsonschema import Draft202012Validator
from temporalio.client import WorkflowFailureError
from typer.testing import CliRunner

from outpost_temporal import OutpostError
from outpost_temporal.cli.commands import app
from outpost_temporal.config import parse_config
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.request import Request
from tests.rig import needs
from tests.rig.rig import FIX, shell
from tests.rig.waiting import status_when, until
from tests.rig.worker import ROOT
from tests.test_docs import blocks


@functools.cache
def schema(name):
    with ThreadPoolExecutor() as thread:  # A command runs an event loop of its own.
        ran = thread.submit(CliRunner().invoke, app, ["schema", name], catch_exceptions=False).result()
    printed = json.loads(ran.stdout)
    Draft202012Validator.check_schema(printed)
    return Draft202012Validator(printed, format_checker=Draft202012Validator.FORMAT_CHECKER)


def accepts(read, *arguments):
    try:
        read(*arguments)
    except OutpostError:
        return False
    return True


async def test_what_a_real_dispatch_puts_on_the_wire_fits_the_schemas(rig):
    await rig.serve(rig.agent(requires_approval=True))
    rig.model.script = FIX
    request = {"brief": "Fix it.", "until": "Fixed", "budget": {"usd": 5}, "metadata": {"ticket": "7"}}
    handle = await rig.client.start_workflow("OutpostDispatch", request, id=rig.queue, task_queue=rig.queue)
    await status_when(rig.outpost.attach(handle.id), phase="awaiting_approval")
    waiting = await handle.query("status")
    await handle.signal("approve")
    result, done = await handle.result(), await handle.query("status")
    page = await rig.client.execute_activity(
        "OutpostReadJournal",
        args=[{"after": 0, "wait_s": 0, "any_kind": True}, {"name": done["journal"]}],
        id=rig.queue,
        task_queue=done["host"],
        schedule_to_close_timeout=timedelta(minutes=1),
    )
    with pytest.raises(WorkflowFailureError) as failed:
        await rig.client.execute_workflow("OutpostDispatch", {}, id=rig.queue, task_queue=rig.queue)

    events = {event["kind"]: event for event in page["events"]}
    assert {"phase", "decision", "tool", "tool-result", "file-change", "usage", "closed"} <= events.keys()
    schema("request").validate(request)
    written = {
        "status": [waiting, done],
        "result": [result, *failed.value.cause.details],
        "event": page["events"],
    }
    for name, values in written.items():
        for value in values:
            schema(name).validate(value)
            schema(name).validate(value | {"later": 1})

    schema("status").validate(done | {"phase": "later", "budget": done["budget"] | {"later": 1}})
    schema("result").validate(result | {"error": {"code": "later", "message": ""}})
    schema("event").validate({"kind": "later", "cursor": 1})
    assert not schema("status").is_valid(result)
    assert not schema("status").is_valid(waiting | {"waiting_for": {"reason": "No remedy."}})
    assert not schema("result").is_valid(result | {"commits": ["abc"]})
    assert not schema("event").is_valid(events["tool"] | {"name": 7})
    assert not schema("event").is_valid({"kind": "text", "cursor": 1})


@pytest.mark.parametrize(
    ("keys", "is_right"),
    [
        ({"until": "DONE", "agent": None}, True),
        ({"until": ["DONE"], "response": {"schema": {"type": "object"}}}, True),
        ({"continuation": {"dispatch": "a", "fork": True}, "branch": {"on_conflict": "merge"}}, True),
        ({"brief": " "}, False),
        ({"breif": "Misspelt."}, False),
        ({"budget": {"dollars": 1}}, False),
        ({"until": ["DONE"] * 21}, False),
        ({"deadline_s": "60"}, False),
        ({"on_quota": "later"}, False),
    ],
)
def test_the_schema_and_the_workflow_agree_on_a_request(keys, is_right):
    request = {"brief": "Fix it."} | keys
    assert schema("request").is_valid(request) == accepts(parse, Request, request, "request") == is_right


def test_the_configs_of_the_manual_and_of_deploy_fit_the_schema():
    texts = [block.values[0] for block in blocks("toml")]
    for text in [*texts, *(path.read_text() for path in ROOT.glob("deploy/**/outpost.toml"))]:
        schema("config").validate(tomllib.loads(text))


LOOP = '[agents.a]\nprovider = "openai"\nmodel = "m"\n'


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ('repositories = { here = ".", there = "https://example.com/shop.git" }', True),
        (LOOP + 'instructions = "Be brief."\nhooks = { before_tool = "my:hook" }\ncontext = false', True),
        (
            LOOP + 'instructions = { repository = "AGENTS.md" }\nprice = { m = { input = 1, output = 2 } }',
            True,
        ),
        (LOOP + 'routing = { choose = "my:choose", models = { a = "m", b = { name = "n" } } }', True),
        ("sweep = 3", False),
        ('[repositories.shop]\ncheck = "make"', False),
        ('[repositories.shop]\npath = "."\nvariables = { "NO GOOD" = "1" }', False),
        ("[sandbox]", False),
        ('[sandbox]\nkind = "host"\negress = []', False),
        ('[agents.a]\nprovider = "openai"', False),
        (LOOP + 'cli = "claude"', False),
        (LOOP + "context = { keep_recent = 2 }", False),
    ],
)
def test_the_schema_and_the_worker_agree_on_a_config(tmp_path, text, is_right):
    config = tomllib.loads(text)
    assert schema("config").is_valid(config) == accepts(parse_config, config, tmp_path) == is_right


@pytest.fixture
def example(tmp_path):
    """The example's program, once it is type-checked and compiled."""
    needs.require("typescript")
    ignored = shutil.ignore_patterns("node_modules", "dist")
    folder = shutil.copytree(ROOT / "examples/typescript", tmp_path / "example", ignore=ignored)
    (folder / "node_modules").symlink_to(needs.TOOLS / "typescript/node_modules")
    built = subprocess.run([folder / "node_modules/.bin/tsc"], cwd=folder, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout
    return folder / "dist/dispatch.js"


@pytest.mark.needs("typescript")
async def test_the_typescript_example_starts_steers_and_watches_a_dispatch(rig, example):
    latch = rig.latch()
    rig.model.script = [shell(latch.command), *FIX]
    await rig.serve(rig.agent(requires_approval=True), watch_every_s=0.1)
    variables = {
        "PATH": os.environ["PATH"],
        "TEMPORAL_ADDRESS": rig.address,
        "TEMPORAL_TASK_QUEUE": rig.queue,
    }

    async def start(brief):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        node = await asyncio.create_subprocess_exec("node", example, brief, env=variables, **pipes)
        rig.callback(lambda: node.returncode is None and node.kill())
        return node

    async def is_steered():
        return (await run.status()).steering

    node, refused, lines = await start("Fix the failing test."), await start(" "), []
    async for raw in node.stdout:
        lines.append(line := raw.decode().strip())
        if line.startswith("started: "):
            run = rig.outpost.attach(line.split()[1])
        elif line.startswith("waiting: A person's decision"):
            await run.approve()
        elif line == "tool: shell" and lines.count(line) == 1:
            node.stdin.write(b"Leave the API alone.\n")
            await until(is_steered)
            latch.open()

    assert await node.wait() == 0, lines
    assert {"phase: awaiting_approval", "phase: running", "steer: Leave the API alone."} <= set(lines)
    assert "text: Fixed." in lines and lines[-1] == f"succeeded: outpost/{run.id}"
    assert b"failed with configuration: Invalid request: brief" in await refused.stdout.read()
    assert await refused.wait() == 1
