"""A real model behind llama-server, through each provider. These assert the protocol, and not the model's wit."""

import subprocess
import time
from contextlib import suppress

import httpx2
import pytest

from outpost_temporal import (
    Anthropic,
    Limits,
    Model,
    OpenAI,
    OpenAIResponses,
    OutpostError,
    ShortenResults,
    tool,
)
from tests.rig import needs
from tests.rig.server import free_port
from tests.rig.worker import ROOT
from tests.test_providers import at

WINDOW = 1024
pytestmark = [
    pytest.mark.needs("llama"),
    pytest.mark.parametrize("api", [Anthropic, OpenAI, OpenAIResponses]),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    needs.require("llama")
    port, log = free_port(), tmp_path_factory.mktemp("llama") / "log"
    command = [
        needs.TOOLS / "llama/bin/llama-server",
        "--model",
        needs.TOOLS / "smollm/model.gguf",
        "--offline",
    ]
    command += ["--jinja", "--chat-template-file", ROOT / "tests/llama/template.jinja", "--temp", "0"]
    command += ["--port", str(port), "--ctx-size", str(WINDOW), "--parallel", "1", "--threads", "1"]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            while not _is_up(address := f"http://127.0.0.1:{port}"):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield address
        finally:
            server.kill()


def _is_up(address):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{address}/health", trust_env=False).is_success
    return False


async def read_the_notes(rig, api, url, notes):
    """The events of a dispatch of two steps, its result, and the paths that its tool was called with."""
    asked = []

    @tool(read_only=True)
    def read_file(path: str) -> str:
        """Read a file."""
        asked.append(path)
        return notes

    harness = {
        "instructions": " ",
        "limits": Limits(max_steps=2),
        "context": ShortenResults(max_characters=300),
    }
    model = Model(name="smollm", max_output_tokens=200)
    await rig.serve(
        rig.agent(provider=at(api, url, api_key_env=False), model=model, tools=[read_file], harness=harness)
    )
    run = await rig.start(brief="Read the file notes.txt")
    try:
        result = await run.result()
    except OutpostError as error:  # It may well call the tool again, or ramble.
        assert "max_steps" in error.message or "max_tokens" in error.message
        result = error.result
    return [event async for event in run.events()], result, asked


async def test_it_calls_a_tool_and_is_sent_the_result(rig, api, url):
    events, result, asked = await read_the_notes(rig, api, url, "The door code is 4711. " * 10)
    first, second = (event.tokens for event in events if event.kind == "usage")
    assert asked and second.input > first.input + 100 and second.cached > 0
    assert result.usage.complete and result.usage.total == first.total + second.total
    streamed = "".join(event.text for event in events if event.kind == "text-delta")
    assert streamed == "".join(event.text for event in events if event.kind == "text")


async def test_an_overflow_of_its_window_is_compacted(rig, api, url):
    events, _, _ = await read_the_notes(rig, api, url, "word " * 2 * WINDOW)
    kinds = [event.kind for event in events if event.kind in ("tool", "discarded", "compaction", "usage")]
    assert kinds[:5] == ["usage", "tool", "discarded", "compaction", "usage"]
