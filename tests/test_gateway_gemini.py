"""Gemini's API, as the gateway passes it on and as the scripted model serves it."""

import json

import httpx2
import pytest

from outpost_temporal import Tokens, Usage
from outpost_temporal.gateway.meter import Meter
from outpost_temporal.testing import Call, Fault, Reply, ScriptedModel
from tests.rig.gateway import REAL_KEY, Gateway

MODEL = "/v1beta/models/gemini-2.5-pro"
STREAM = f"{MODEL}:streamGenerateContent?alt=sse"
HELLO = {"role": "user", "parts": [{"text": "Hello."}]}
FUNCTIONS = {"functionDeclarations": [{"name": "read", "parameters": {"properties": {"tools": {"a": 1}}}}]}


@pytest.fixture
async def gateway(tmp_path):
    with Gateway(tmp_path / "state") as gateway:
        yield gateway


@pytest.fixture
def model():
    with ScriptedModel(lambda seen: Reply("Hello to you.", thinking="Hm."), api_key=REAL_KEY) as model:
        yield model


async def ask(server, key, target=STREAM, **body):
    async with httpx2.AsyncClient(trust_env=False, timeout=120) as client:
        headers = {"x-goog-api-key": key, "x-goog-fieldmask": "candidates"}
        return await client.post(server.url + target, headers=headers, json={"contents": [HELLO]} | body)


@pytest.mark.parametrize("target", [STREAM, f"{MODEL}:generateContent"])
async def test_a_request_gets_the_real_key_and_is_counted_with_its_thoughts_and_its_cache(
    gateway, model, target
):
    token, record = await gateway.grant(model.url, "gemini")
    reply = await ask(gateway, token, target)
    spent, headers = record.total(), model.requests[-1].headers
    assert (
        '"thoughtsTokenCount": 5' in reply.text
        and token not in str(headers)
        and "x-goog-fieldmask" not in headers
    )
    assert (spent.input, spent.cached, spent.output, spent.complete) == (100, 40, 10, True)
    assert spent.usd and list(spent.by_model) == ["gemini-2.5-pro"] and model.served.total == spent.total


async def test_counting_tokens_is_free(gateway, model):
    token, record = await gateway.grant(model.url, "gemini")
    assert (await ask(gateway, token, f"{MODEL}:countTokens")).json()["totalTokens"] > 0
    assert record.total() == Usage()


@pytest.mark.parametrize(
    "target",
    [
        f"{MODEL}:streamGenerateContent",
        f"{STREAM}&fields=candidates",
        f"{MODEL}:batchGenerateContent",
        "/v1beta/cachedContents",
        "/v1beta/models/..%2Ffiles:generateContent",
        "/chat/completions",
    ],
)
async def test_any_other_path_or_query_is_refused_in_googles_words(gateway, model, target):
    token, _ = await gateway.grant(model.url, "gemini")
    error = (await ask(gateway, token, target)).json()["error"]
    assert (error["code"], error["status"], error["message"][:9]) == (404, "NOT_FOUND", "Outpost's")


async def test_a_spent_budget_is_refused_and_so_is_a_model_without_a_price(gateway, model):
    token, record = await gateway.grant(model.url, "gemini", bounds={"input": 100, "usd": 1})
    assert "no known price" in (await ask(gateway, token, "/v1beta/models/unheard-of:generateContent")).text
    assert [(await ask(gateway, token)).status_code for _ in range(2)] == [200, 400]
    record.refresh()
    assert (record.over_budget, len(model.requests)) == (True, 1)


async def test_under_an_egress_list_google_may_not_fetch(gateway, model):
    token, _ = await gateway.grant(model.url, "gemini", refuses_fetching=True)
    link = {"file_uri": "https://example.com/a.pdf"}
    for body in (
        {"tools": [FUNCTIONS, {"googleSearch": {}}]},
        {"tools": {"url_context": {}}},
        {"tools": [FUNCTIONS | {"codeExecution": {}}]},
        {"contents": [{"parts": [{"file_data": link}]}]},
        {"contents": [{"parts": [{"functionResponse": {"name": "read", "parts": [{"fileData": link}]}}]}]},
        {"cachedContent": "cachedContents/one"},
    ):
        assert "egress list" in (await ask(gateway, token, **body)).text, body
    assert model.requests == []

    call = {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {"fileData": link}}}]}
    result = {
        "role": "user",
        "parts": [{"functionResponse": {"name": "read", "response": {"tools": "many"}}}],
    }
    assert (await ask(gateway, token, contents=[HELLO, call, result], tools=[FUNCTIONS])).status_code == 200
    assert (model.requests[0].tools, model.requests[0].results, model.requests[0].step) == (
        ["read"],
        ["many"],
        1,
    )


async def test_the_record_says_whether_the_last_step_was_cut_off_whatever_a_side_call_did(gateway, model):
    token, record = await gateway.grant(model.url, "gemini")
    for stop, tools, is_cut_off in (
        ("max_tokens", [FUNCTIONS], True),
        ("end", [], True),
        ("end", [FUNCTIONS], False),
    ):
        model.script = [Reply("Words.", stop=stop)]
        await ask(gateway, token, tools=tools)
        record.refresh()
        assert record.cut_off == is_cut_off


def test_a_running_count_is_not_the_final_one():
    meter = Meter(lambda tokens: Usage.of("m", tokens), request_bytes=40)

    def feed(counts, **candidate):
        event = {
            "candidates": [{"content": {"parts": [{"text": "x" * 80}]}, **candidate}],
            "usageMetadata": counts,
        }
        meter.feed(f"data: {json.dumps(event)}\r\n\r\n".encode(), streamed=True)

    feed({"promptTokenCount": 100, "candidatesTokenCount": 1})
    assert (meter.usage().complete, meter.usage().towards("output")) == (False, 20)
    feed(
        {"promptTokenCount": 100, "toolUsePromptTokenCount": 7, "candidatesTokenCount": 9},
        finishReason="STOP",
    )
    assert (meter.usage().complete, meter.tokens) == (True, Tokens(input=107, output=9))


async def test_the_scripted_model_calls_tools_and_fails_as_google_does(model):
    model.script = [Reply(calls=[Call("read", {"path": "a"})])]
    (part,) = (await ask(model, REAL_KEY, f"{MODEL}:generateContent")).json()["candidates"][0]["content"][
        "parts"
    ]
    assert part["functionCall"] == {"name": "read", "args": {"path": "a"}}
    unanswered = await ask(model, REAL_KEY, contents=[HELLO, {"role": "model", "parts": [part]}, HELLO])
    assert unanswered.json()["error"]["status"] == "INVALID_ARGUMENT"
    assert (await ask(model, "another key")).status_code == 401

    model.script = [Fault(429, code="PerDay")]
    error = (await ask(model, REAL_KEY)).json()["error"]
    assert (error["status"], error["details"][0]["violations"]) == (
        "RESOURCE_EXHAUSTED",
        [{"quotaId": "PerDay"}],
    )
