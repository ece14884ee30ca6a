"""The gateway's process, as a client with a token sees it."""

import asyncio
import json

import httpx2
import pytest

from outpost_temporal import Price, Tokens
from outpost_temporal.agents.pricing import can_count_usd, list_price, priced_or_estimated
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.gateway import link, models
from outpost_temporal.gateway.link import running
from outpost_temporal.gateway.records import Grant
from outpost_temporal.network import Proxies
from outpost_temporal.testing import Fault, Reply, ScriptedModel
from tests.rig.evidence import files_holding
from tests.rig.gateway import REAL_KEY, Gateway, kill_gateway
from tests.rig.listeners import listener, private_certificate
from tests.rig.rig import MODEL
from tests.rig.waiting import Gate, until

ASK = [{"role": "user", "content": "Hello."}]
MESSAGES = {"model": MODEL, "max_tokens": 9, "messages": ASK, "stream": True}
APIS = {
    "/v1/messages": ("anthropic", "", MESSAGES),
    "/chat/completions": ("openai", "/v1", {"model": "gpt-5.5", "messages": ASK, "stream": True}),
    "/responses": ("openai", "/v1", {"model": "gpt-5.5", "input": ASK, "stream": True, "store": False}),
}


@pytest.fixture
async def gateway(tmp_path):
    with Gateway(tmp_path / "state") as gateway:
        yield gateway


@pytest.fixture
def model():
    with ScriptedModel(lambda seen: Reply("Hello to you."), api_key=REAL_KEY) as model:
        yield model


async def ask(gateway, token, body=MESSAGES, path="/v1/messages", **options):
    async with httpx2.AsyncClient(trust_env=False, timeout=120) as client:
        options = options or {"json": body}
        return await client.post(gateway.url + path, headers={"authorization": f"Bearer {token}"}, **options)


async def test_each_api_gets_the_real_key_and_is_counted_as_served(gateway, model):
    for path, (format, root, body) in APIS.items():
        token, record = await gateway.grant(model.url + root, format)
        reply = await ask(gateway, token, body, path)
        spent = record.total()
        assert (
            reply.status_code == 200
            and "Hello" in reply.text
            and token not in str(model.requests[-1].headers)
        )
        assert (spent.input, spent.cached, spent.output, spent.complete) == (100, 40, 10, True) and spent.usd
    assert files_holding(gateway.state, REAL_KEY, token) == []
    assert REAL_KEY not in str(gateway.process.environ())


async def test_replies_that_are_not_streamed_are_counted(gateway):
    usages = {
        "/v1/messages": {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10},
        "/responses": {
            "input_tokens": 100,
            "input_tokens_details": {"cached_tokens": 40},
            "output_tokens": 10,
        },
        "/chat/completions": {
            "prompt_tokens": 100,
            "prompt_tokens_details": {"cached_tokens": 40},
            "completion_tokens": 10,
        },
    }
    pages = {path: ("application/json", json.dumps({"usage": it}).encode()) for path, it in usages.items()}
    with listener(pages) as upstream:
        for path, (format, _, body) in APIS.items():
            token, record = await gateway.grant(f"http://127.0.0.1:{upstream.port}", format)
            assert (await ask(gateway, token, body | {"stream": False}, path)).json() == {
                "usage": usages[path]
            }
            spent = record.total()
            assert (spent.input, spent.cached, spent.output, spent.complete) == (100, 40, 10, True)


async def test_what_it_cannot_meter_or_does_not_know_never_reaches_the_model(gateway, model):
    ended, _ = await gateway.grant(model.url)
    gateway.folder.delete(Grant, gateway.name)
    of_a_sandbox, _ = await gateway.grant(model.url, door="another")
    token, record = await gateway.grant(model.url, bounds={"usd": 1}, refuses_fetching=True)
    image = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1/x"}}
    cases = [
        (401, "unknown", ask(gateway, token[:-1] + "x")),
        (401, "ended", ask(gateway, ended)),
        (401, "unknown", ask(gateway, of_a_sandbox)),
        (404, "Only POST", ask(gateway, token, path="/v1/messages/batches")),
        (404, "Only POST", ask(gateway, token, path="/v1/messages/%2e%2e/files")),
        (413, "64 MiB", ask(gateway, token, content=b" " * (models.MAX_REQUEST_BYTES + 1))),
        (400, "repeats", ask(gateway, token, content=b'{"model": "a", "model": "b"}')),
        (400, "no known price", ask(gateway, token, MESSAGES | {"model": "home-made"})),
        (400, "cannot be metered", ask(gateway, token, MESSAGES | {"background": True})),
        (400, "may not fetch", ask(gateway, token, MESSAGES | {"tools": [{"type": "web_fetch_20250910"}]})),
        (400, "may not fetch", ask(gateway, token, MESSAGES | {"messages": [{"content": [image]}]})),
    ]
    for status, words, asking in cases:
        reply = await asking
        assert (reply.status_code, words in reply.text) == (status, True), reply.text
    assert (model.requests, model.refused, record.total().total) == ([], [], 0)


async def test_an_upstreams_error_passes_unchanged_and_costs_nothing(gateway, model):
    model.script = [Fault(429, "Slow down.", headers={"retry-after": "17"})]
    token, record = await gateway.grant(model.url)
    reply = await ask(gateway, token)
    async with httpx2.AsyncClient(trust_env=False) as client:
        direct = await client.post(f"{model.url}/v1/messages", json=MESSAGES, headers={"x-api-key": REAL_KEY})
    assert (reply.status_code, reply.headers["retry-after"], reply.content) == (429, "17", direct.content)
    assert (record.total().towards("total"), record.total().complete) == (0, True)


async def test_with_no_worker_spend_passes_the_allowance_only_by_the_requests_in_flight(gateway, model):
    gate = Gate()
    model.script = lambda seen: Reply("Hello.", pause=gate)
    token, record = await gateway.grant(model.url, bounds={"usd": 1}, price=Price(input=1e5, output=1e5))
    gateway.lose_worker()
    asking = asyncio.gather(*(ask(gateway, token) for _ in range(30)))
    await gate.reached(models.MAX_IN_FLIGHT)
    gate.open()
    statuses = [reply.status_code for reply in await asking]
    assert (statuses.count(200), statuses.count(400), len(model.requests)) == (8, 22, 8)
    assert record.total().total == model.served.total and record.over_budget


async def test_a_request_waits_for_its_slice_to_be_renewed(gateway, model):
    token, _ = await gateway.grant(model.url, allowance=Allowance(bounds={"total": 1}, renewable=True))
    await ask(gateway, token)
    asking = asyncio.create_task(ask(gateway, token))
    assert not (await asyncio.wait([asking], timeout=0.5))[0] and len(model.requests) == 1
    grant = gateway.folder.read(Grant, gateway.name)
    gateway.folder.write(gateway.name, grant.model_copy(update={"allowance": Allowance()}))
    assert (await asking).status_code == 200


@pytest.mark.parametrize("dodge", ["no usage", "cut", "hang up"])
async def test_a_reply_without_its_usage_is_charged_by_estimate(gateway, model, dodge):
    gate = Gate()
    replies = {"no usage": {"usage": None}, "cut": {"cut": True}, "hang up": {"pause": gate}}
    model.script = [Reply("Some words. " * 50, **replies[dodge])]
    token, record = await gateway.grant(model.url + "/v1", "openai", bounds={"total": 10})
    body = APIS["/chat/completions"][2] | {"stream_options": {"include_usage": False}}
    asking = asyncio.create_task(ask(gateway, token, body, "/chat/completions"))
    if dodge == "hang up":
        await gate.reached()
        asking.cancel()
    await asyncio.gather(asking, return_exceptions=True)
    await until(lambda: record.total() and record.is_settled)
    gate.open()

    assert model.requests[0].body["stream_options"] == {"include_usage": True}
    assert not record.total().complete and record.total().towards("total") > 10
    assert (await ask(gateway, token, body, "/chat/completions")).json()["error"][
        "code"
    ] == "insufficient_quota"


async def test_a_killed_gateway_has_charged_its_stream_and_the_next_gets_the_key_from_a_worker(
    gateway, model
):
    gate = Gate()
    model.script = lambda seen: Reply("Hello.", pause=gate)
    token, record = await gateway.grant(model.url)
    asking = asyncio.create_task(ask(gateway, token))
    await gate.reached()
    await until(lambda: record.total().input)
    assert await kill_gateway(gateway.state)
    with pytest.raises(httpx2.HTTPError):
        await asking
    gate.open()
    await until(lambda: running(gateway.folder))
    assert (await ask(gateway, token)).status_code == 200
    assert (record.total().input, record.total().complete) == (200, False)

    gateway.lose_worker()
    await kill_gateway(gateway.state)
    await gateway.grant(model.url)
    reply = await ask(gateway, token)
    assert (reply.status_code, reply.headers["x-should-retry"]) == (503, "true")


async def test_a_newer_worker_replaces_it_without_cutting_a_stream(gateway, model, monkeypatch):
    gate = Gate()
    model.script = lambda seen: Reply("Hello.", pause=gate)
    token, record = await gateway.grant(model.url)
    old, asking = gateway.process, asyncio.create_task(ask(gateway, token))
    await gate.reached()
    versions = [(999, 0, 0)]  # Once, since the gateway that it then starts is of this version after all.
    own = link.own_version()
    monkeypatch.setattr(link, "own_version", lambda: versions.pop() if versions else own)
    gateway.lose_worker()
    await gateway.grant(model.url)
    assert gateway.hello.pid != old.pid and old.is_running()
    gate.open()
    assert "message_stop" in (await asking).text and record.total().complete
    await until(lambda: not old.is_running())


@pytest.mark.slow
async def test_it_exits_when_idle(gateway, model):
    await gateway.grant(model.url, handover={"orphan_s": 900})
    process = gateway.process
    gateway.folder.delete(Grant, gateway.name)
    gateway.lose_worker()
    await until(lambda: not process.is_running())


async def test_it_goes_through_the_workers_proxy_and_trusts_its_authority(gateway, tmp_path):
    certificate = private_certificate(tmp_path, "model.invalid")
    page = "application/json", json.dumps({"usage": {"input_tokens": 7}}).encode()
    with listener({"/v1/messages": page}, certificate=certificate) as upstream, listener() as proxy:
        proxies = Proxies.of({"HTTPS_PROXY": f"http://name:word@127.0.0.1:{proxy.port}"})
        url = f"https://model.invalid:{upstream.port}"
        distrustful, _ = await gateway.grant(url, handover={"proxies": proxies})
        assert (await ask(gateway, distrustful)).status_code == 502 and upstream.seen == []
        token, record = await gateway.grant(
            url, handover={"proxies": proxies, "certificates": certificate.read_text()}
        )
        assert (await ask(gateway, token)).status_code == 200
    assert record.total().input == 7
    assert proxy.seen[-1][1]["proxy-authorization"] == "Basic bmFtZTp3b3Jk"


@pytest.mark.parametrize(
    ("model", "like"),
    [("claude-sonnet-5-9", "claude-sonnet-5-5"), ("claude-sonnet-6", "claude-sonnet-5-5"), ("llama-9", None)],
)
def test_a_model_newer_than_the_price_list_is_estimated_by_its_predecessor(model, like):
    tokens = Tokens(input=1000, output=100)
    usage = priced_or_estimated(None, model, tokens)
    assert (usage.usd, usage.complete, can_count_usd(None, model)) == (None, True, like is not None)
    assert usage.towards("usd") == pytest.approx(list_price(None, like, tokens) if like else 0)
