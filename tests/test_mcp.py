"""MCP servers, written with the official SDK."""

import socket
import subprocess
import sys
import sysconfig

import pytest

from outpost_temporal import Anthropic, McpServer, OpenAI, OpenAIResponses
from tests.rig import needs
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, calls, failure_of, shell
from tests.rig.sandboxes import IN_A_POD, IN_DOCKER, sandbox_of
from tests.rig.server import free_port
from tests.rig.waiting import until
from tests.rig.worker import ROOT
from tests.test_providers import at

SERVER = str(ROOT / "tests/rig/mcp_server.py")
KEY = "notes-key-0123456789"
WHOAMI = ("mcp__notes__whoami", {})


def agent(rig, **server):
    return rig.agent(harness={"mcp_servers": {"notes": McpServer(**server)}})


@pytest.mark.parametrize(
    "place", ["host", pytest.param("docker", marks=IN_DOCKER), pytest.param("pod", marks=IN_A_POD)]
)
async def test_a_stdio_server_runs_in_the_sandbox_with_its_secret_and_its_filter(rig, monkeypatch, place):
    monkeypatch.setenv("NOTES_KEY", KEY)
    command, sandbox = [sys.executable, SERVER], None
    if place != "host":
        mounts = [(SERVER, "/opt/server.py"), (sysconfig.get_path("purelib"), "/opt/packages")]
        sandbox = sandbox_of(rig, place, *({"source": a, "target": b, "read_only": True} for a, b in mounts))
        command = ["env", "PYTHONPATH=/opt/packages", "python3", "/opt/server.py"]
    await rig.serve(agent(rig, command=command, env=["NOTES_KEY"], exclude=["hid*"]), sandbox=sandbox)
    made = [
        WHOAMI,
        ("mcp__notes__note", {"text": "é"}),
        ("mcp__notes__note", {"text": 1}),
        ("shell", {"command": "env"}),
    ]
    run = await rig.start([calls(*made), DONE])
    result = await run.result()

    assert (
        rig.last.results[0].endswith(" workspace [secret NOTES_KEY]")
        and "NOTES_KEY" not in rig.last.results[3]
    )
    assert (
        "is not of type 'string'" in rig.last.results[2]
        and rig.repo.show(result.branch, "notes.txt") == "é\n"
    )
    assert "mcp__notes__note" in rig.last.tools and "mcp__notes__hidden" not in rig.last.tools
    await rig.assert_nothing_left(run)


async def test_a_server_is_connected_again_after_its_own_death_and_after_its_workers(rig):
    table, latch = rig.table(mcp_servers={"notes": {"command": [sys.executable, SERVER]}}), rig.latch()
    worker = rig.spawn(table)
    crash, count = ("mcp__notes__crash", {}), shell("grep -ls mcp_serve[r] /proc/[0-9]*/cmdline | xargs -n1 dirname | "
        "while read p; do [ $p/cwd -ef . ] && echo; done | wc -l")  # fmt: skip
    run = await rig.start([calls(WHOAMI, crash, WHOAMI), shell(latch.command), calls(WHOAMI), count, DONE])
    await latch.reached()
    await worker.stop()
    latch.open()
    rig.spawn(table)
    await run.result()

    first, lost, second, _, third, running = rig.last.results
    assert len({first, second, third}) == 3 and "outcome is unknown" in lost and running == "1"


async def test_an_http_server_gets_its_token_and_its_absence_is_a_clear_error(rig, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", KEY)
    port, latch = free_port(), rig.latch()
    server = rig.enter_context(
        subprocess.Popen([sys.executable, SERVER, str(port)], cwd=rig.folder, stderr=subprocess.DEVNULL)
    )
    rig.callback(server.kill)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    await until(listening)
    await rig.serve(agent(rig, url=f"http://127.0.0.1:{port}/mcp", token_env="NOTES_KEY", include=["whoami"]))
    run = await rig.start(
        [calls(WHOAMI), shell(f"touch kept; {latch.command}"), calls(WHOAMI), calls(WHOAMI), DONE]
    )
    await latch.reached()
    server.kill()
    server.wait()
    latch.open()
    error = await failure_of(run)

    assert rig.last.results[0].endswith("Bearer [secret NOTES_KEY]")
    assert error.code == "process" and "MCP server notes could not be reached" in error.message
    assert "kept" in rig.repo.files(error.result.branch)


@pytest.mark.parametrize(
    ("server", "complaint"),
    [
        ({"command": ["sh", "-c", "echo No database >&2"]}, "No database"),
        ({"command": ["sleep", "600"], "startup_s": 1}, "within startup_s"),
        ({"command": [sys.executable, SERVER], "include": ["whoam"]}, "did you mean 'whoami'"),
        ({"command": ["true"], "env": ["ABSENT_KEY"]}, "needs ABSENT_KEY"),
    ],
)
async def test_a_server_that_cannot_serve_fails_the_turn_before_any_spend(rig, server, complaint):
    await rig.serve(agent(rig, **server))
    run = await rig.start()
    assert complaint in (await failure_of(run)).message and rig.model.requests == []
    await rig.assert_nothing_left(run)


def reference(name, *arguments):
    needs.require("mcp-servers")
    return McpServer(
        command=[str(needs.TOOLS / f"mcp-servers/node_modules/.bin/mcp-server-{name}"), *arguments]
    )


@pytest.mark.needs("mcp-servers")
@pytest.mark.parametrize("api", [Anthropic, OpenAI, OpenAIResponses])
async def test_the_reference_servers_own_tools_work_through_the_loop(rig, api):
    servers = {
        "all": reference("everything"),
        "fs": reference("filesystem", "."),
        "graph": reference("memory"),
    }
    provider = at(api, rig.model.url, api_key_env=False)
    variables = {"MEMORY_FILE_PATH": str(rig.folder / "memory.jsonl")}
    await rig.serve(rig.agent(provider=provider, variables=variables, harness={"mcp_servers": servers}))
    entities = [{"name": "calc", "entityType": "module", "observations": ["subtracts"]}]
    made = {
        "The sum of 2 and 3 is 5": ("mcp__all__get-sum", {"a": 2, "b": 3}),
        "Image 1 is a PNG image": ("mcp__all__get-tiny-image", {}),
        "demo://resource/": ("mcp__all__get-resource-links", {"count": 2}),
        "temperature": ("mcp__all__get-structured-content", {"location": "Chicago"}),
        "Resource 1: This is": (
            "mcp__all__get-resource-reference",
            {"resourceType": "Blob", "resourceId": 1},
        ),
        "return a - b": ("mcp__fs__read_text_file", {"path": "calc.py"}),
        "+    return a + b": (
            "mcp__fs__edit_file",
            {"path": "calc.py", "edits": '[{"oldText": "a - b", "newText": "a + b"}]'},
        ),
        '"calc"': ("mcp__graph__create_entities", {"entities": entities}),
        "subtracts": ("mcp__graph__read_graph", {}),
    }
    result = await rig.run([calls(*made.values()), DONE])
    assert [(words, text.count(words) > 0) for words, text in zip(made, rig.last.results, strict=True)] == [
        (words, True) for words in made
    ], rig.last.results
    assert rig.last.results[3].count("temperature") == 1 and "iVBORw0KGgo" in str(rig.last.body)
    assert rig.repo.show(result.branch, "calc.py") == FIXED and rig.model.refused == []


@pytest.mark.parametrize("api", [Anthropic, OpenAI])
async def test_schemas_that_the_vendors_refuse_are_fitted_and_still_checked(rig, api):
    server = McpServer(command=[sys.executable, str(ROOT / "tests/rig/odd_mcp_server.py")])
    provider = at(api, rig.model.url, api_key_env=False)
    await rig.serve(rig.agent(provider=provider, harness={"mcp_servers": {"odd": server}}))
    await rig.run([calls(*(("mcp__odd__find", each) for each in ({"name": "é"}, {"id": 7}, {}))), DONE])
    by_name, by_id, by_nothing = rig.last.results
    assert (by_name, by_id) == ('Found.\n{"asked": {"name": "é"}}', 'Found.\n{"asked": {"id": 7}}')
    assert by_nothing.startswith("Invalid input") and "Required: name; or id." in str(rig.last.body["tools"])
