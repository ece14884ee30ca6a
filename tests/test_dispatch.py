"""A brief goes in, and a branch comes out."""

import asyncio
import json

import pytest

from outpost_temporal import Anthropic, OpenAI, OpenAIResponses, Tokens
from tests.rig.repo import FIXED
from tests.rig.rig import FIX, MODEL

PROVIDERS = {
    "anthropic": lambda url: Anthropic(base_url=url, api_key_env=False),
    "openai": lambda url: OpenAI(base_url=f"{url}/v1", api_key_env=False),
    "openai-responses": lambda url: OpenAIResponses(base_url=f"{url}/v1", api_key_env=False),
}
REQUEST = {"agent": "coder", "repository": "shop", "brief": "Fix the failing test."}


async def start_with_client(rig, id):
    await rig.client.start_workflow("OutpostDispatch", REQUEST, id=id, task_queue=rig.queue)


async def start_with_command(rig, id):
    command = ["workflow", "start", "--address", rig.address, "-t", rig.queue, "--type", "OutpostDispatch"]
    process = await asyncio.create_subprocess_exec("temporal", *command, "-w", id, "-i", json.dumps(REQUEST))
    assert await process.wait() == 0


@pytest.mark.parametrize("start", [start_with_client, start_with_command])
@pytest.mark.parametrize("provider", PROVIDERS)
async def test_plain_json_from_any_client_fixes_the_test(rig, provider, start):
    (rig.repo.path / "notes.txt").write_text("uncommitted")
    before, id = rig.repo.checkout_state(), f"fix-{rig.queue}"
    rig.model.script = FIX
    await rig.serve(rig.agent(provider=PROVIDERS[provider](rig.model.url)))

    await start(rig, id)
    result = await rig.client.get_workflow_handle(id).result()

    assert (result["outcome"], result["text"], result["branch"]) == ("succeeded", "Fixed.", f"outpost/{id}")
    assert [commit["subject"] for commit in result["commits"]] == ["Fix add"]
    assert result["head"] == rig.repo.git("rev-parse", result["branch"]).strip()
    assert rig.repo.show(result["branch"], "calc.py") == FIXED
    assert rig.last.results[-1] == "tests pass"
    assert (
        Tokens(**result["usage"] | {"usd": None})
        == rig.model.served
        == Tokens(input=400, cached=160, output=40)
    )
    assert result["usage"]["complete"]
    assert list(result["usage"]["by_model"]) == [MODEL]
    assert rig.repo.checkout_state() == before
    await rig.assert_nothing_left(rig.outpost.attach(id))
