"""Text and servers from outside cannot hold the worker up, and limits are what the manual says."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import structlog

from outpost_temporal import OutpostError, Repository, tool, tools
from outpost_temporal.domain.request import MAX_BRIEF_BYTES
from outpost_temporal.store import backends
from outpost_temporal.testing import Reply
from tests.rig.rig import DONE, calls, failure_of
from tests.rig.terminal import Terminal
from tests.rig.worker import write_config


async def test_a_pattern_that_would_take_years_fails_its_own_dispatch_alone(rig):
    await rig.serve()
    rig.model.script = lambda seen: Reply('"aaa"' if "Short." in seen.prompts[0] else f'"{"a" * 60}b"')
    response = {"type": "string", "pattern": "^(a+)+$"}
    endless, short = [
        await rig.start(brief=brief, response=response, repairs=0) for brief in ("Long.", "Short.")
    ]
    assert (await short.result()).value == "aaa"
    error = await failure_of(endless)
    assert error.code == "response" and "took over" in error.message


async def test_a_tools_own_timeout_error_is_an_error_result_like_any_other(rig):
    @tool
    async def lookup() -> str:
        """Asks a slow service."""
        raise TimeoutError("The service is slow.")

    await rig.serve(rig.agent(tools=[lookup]))
    await rig.run([calls(("lookup", {})), DONE], deadline_s=100)
    assert rig.last.results == ["TimeoutError: The service is slow."]


async def test_a_brief_of_exactly_the_limit_runs(rig):
    await rig.serve()
    brief = 'Say "é" again.\n' * (MAX_BRIEF_BYTES // 16)
    await rig.run(brief=brief)
    assert rig.last.prompts[0].strip() == brief.strip()
    with pytest.raises(OutpostError, match="1,048,577 bytes is over the limit of 1 MiB"):
        await rig.start(brief=brief + "x")
    with pytest.raises(OutpostError, match=r"escapes.* 1\.5 MiB"):
        await rig.start(brief='"' * MAX_BRIEF_BYTES)


@pytest.mark.slow
async def test_an_object_that_takes_over_half_a_minute_to_serve_is_read(monkeypatch):
    class Trickling(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-length", "35")
            self.send_header("last-modified", self.date_time_string())
            self.end_headers()
            for _ in range(35):
                self.wfile.write(b"x")
                time.sleep(1)

    with ThreadingHTTPServer(("127.0.0.1", 0), Trickling) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{server.server_address[1]}")
        for name, value in {
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": "dummy",
            "ALLOW_HTTP": "true",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        assert await backends.Bucket("s3://bucket").read("slow") == b"x" * 35
        server.shutdown()


async def test_the_worker_and_doctor_say_that_editing_a_checks_script_runs_commands(rig):
    agents = {"editor": rig.agent(tools=[tools.files, tools.edit]), "reader": rig.agent(tools=[tools.search])}
    with structlog.testing.capture_logs() as logs:
        await rig.serve(agents=agents, repository=Repository(path=rig.repo.path, check="sh check.sh"))
        await rig.run(agent="reader")
    assert [log["agent"] for log in logs if "by editing what the check of shop runs" in log["event"]] == [
        "editor"
    ]

    repositories = {"shop": {"path": rig.repo.path, "check": "sh check.sh"}}
    config = {"agents": {"editor": rig.table(tools=["edit"])}, "repositories": repositories}
    write_config(rig.repo.path / "outpost.toml", config)
    async with Terminal(rig.folder, rig.repo.path, rig.folder / "client") as cli:
        assert "by editing what the check of shop runs" in (await cli("doctor")).out
