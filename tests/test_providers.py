"""The providers against the scripted model, both directly and through a client of the vendor's real SDK."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from email.utils import formatdate

import anthropic
import httpx2
import openai
import pytest

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Message, Reasoning, Text, ToolCall, ToolResult
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.harness.model import Delta, ModelRequest, ProviderError, ToolSpec
from outpost_temporal.harness.providers import Anthropic, OpenAI, OpenAIResponses
from outpost_temporal.testing import Call, Fault, Reply, ScriptedModel
from tests.rig.listeners import listener

KEY = "dummy-key"
HI = Message.user("hi")
READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
FULL = Reply("Let me look.", [Call("read", {"path": "é\u2028"}), Call("read", "")], thinking="Hmm, a file.")


@pytest.fixture(autouse=True)
def no_vendor_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")):
            monkeypatch.delenv(name)


@pytest.fixture
def model():
    with ScriptedModel([FULL, Reply("Done."), Reply("Again.")]) as model:
        yield model
    assert model.refused == []


@pytest.fixture(params=[Anthropic, OpenAI, OpenAIResponses])
def kind(request):
    return request.param


@pytest.fixture
def provider(kind, model):
    return at(kind, model.url)


@pytest.fixture(params=["direct", "own client"])
def either(request, kind, model):
    if request.param == "direct":
        return at(kind, model.url)
    return kind(client=client_class(kind)(api_key=KEY, base_url=root(kind, model.url)))


def root(kind, url):
    return url if kind is Anthropic else url + "/v1"


def at(kind, url, **options):
    return kind(base_url=root(kind, url), **options)


def client_class(kind):
    return anthropic.AsyncAnthropic if kind is Anthropic else openai.AsyncOpenAI


def mocked(kind, respond, client=None, **options):
    """A provider whose HTTP responses come from `respond`, for what the scripted model never sends."""
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    if client:
        return kind(client=client(http_client=http, base_url="http://127.0.0.1", **options))
    provider = kind(base_url="http://127.0.0.1")
    provider._transport._client = lambda: http
    return provider


def sse(*events):
    text = "".join(f"event: {event.get('type', 'chunk')}\ndata: {json.dumps(event)}\n\n" for event in events)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=text)


def start(provider, *messages, key=KEY, name="m", **options):
    return provider.stream(
        ModelRequest(Model(name=name, **options), "Be brief.", messages or [HI], [READ]), key
    )


async def ask(provider, *messages, **options):
    return [item async for item in start(provider, *messages, **options)][-1]


async def failure(provider, **options):
    with pytest.raises(ProviderError) as caught:
        await ask(provider, **options)
    return caught.value


def said(*blocks):
    return Message(role="assistant", blocks=blocks)


def results(message, content="out"):
    return Message(
        role="user", blocks=[ToolResult(call_id=call.id, content=content) for call in message.calls]
    )


async def test_a_reply_is_streamed_and_then_given_whole(either, model):
    *items, reply = [item async for item in start(either)]
    texts = [item.text for item in items if isinstance(item, Delta) and item.text]
    assert len(texts) > 1 and "".join(texts) == reply.message.text == FULL.text
    assert reply.message.blocks[0].text == FULL.thinking
    assert [json.loads(call.arguments) for call in reply.message.calls] == [{"path": "é\u2028"}, {}]
    assert (reply.stop, reply.tokens) == ("end", model.served)
    (seen,) = model.requests
    assert (seen.model, seen.system, seen.tools, seen.prompts) == ("m", "Be brief.", ["read"], ["hi"])
    assert seen.headers["content-type"] == "application/json"


async def test_input_includes_cache_reads_and_writes(provider, model):
    usage = Tokens(input=100, cached=40, cache_created=25, output=7)
    model.script = [Reply("x", usage=usage)]
    assert (await ask(provider)).tokens == usage


@pytest.mark.parametrize("usage", [None, Tokens()])
async def test_unreported_usage_is_unknown_and_not_zero(provider, model, usage):
    model.script = [Reply("x", usage=usage)]
    assert (await ask(provider)).tokens is None


async def test_reasoning_goes_back_only_to_its_origin(kind, provider, model):
    first = Message.model_validate_json((await ask(provider)).message.model_dump_json())
    conversation = HI, first, results(first)
    await ask(provider, *conversation)
    await ask(provider, *conversation, name="other")
    await ask((at(OpenAI if kind is OpenAIResponses else OpenAIResponses, model.url)), *conversation)
    with ScriptedModel(model.script) as elsewhere:
        await ask(at(kind, elsewhere.url), *conversation)
    requests = model.requests[1:] + elsewhere.requests
    assert [FULL.thinking in str(seen.body) for seen in requests] == [True, False, False, False]


async def test_credentials_in_the_address_stay_out_of_origins_and_errors(kind, model):
    provider = at(kind, model.url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in (await ask(provider)).message.blocks[0].origin
    model.script = [Fault(404)]
    assert "hunter2" not in str(await failure(provider))


async def test_an_untidy_conversation_is_sent_as_a_valid_one(provider, model):
    thought = (await ask(provider)).message.blocks[0]
    broken = ['{"a": ', "[1]", "", '{"a": NaN}']
    calls = said(
        Text(text=" \n"), *(ToolCall(id=f"c{n}", name="read", arguments=a) for n, a in enumerate(broken))
    )
    more, steer = Message.user("", "more"), Message.user("steer")
    await ask(provider, HI, said(), more, said(thought), Message.user(), calls, steer, results(calls, ""))
    seen = model.requests[-1]
    assert (seen.step, seen.prompts, seen.results) == (1, ["hi", "more", "steer"], ["(no output)"] * 4)
    assert json.dumps(seen.body).count("{}") == 4 and FULL.thinking not in str(seen.body)


async def test_a_long_conversation_never_repeats_a_call_id(provider, model):
    model.script = lambda _: FULL
    conversation = [HI]
    for _ in range(4):
        message = (await ask(provider, *conversation)).message
        conversation += [message, results(message)]
    assert len({call.id for message in conversation for call in message.calls}) == 8


@pytest.mark.parametrize(
    ("scripted", "stop", "arguments"),
    [
        (Reply(calls=[Call("read", '{"pa')], stop="max_tokens"), "max_tokens", ['{"pa']),
        (Reply("No.", stop="refusal"), "refusal", []),
        (Reply(calls=[Call("read", {})], stop="end"), "end", ["{}"]),
        (Reply(stop="tool_calls"), "end", []),
    ],
)
async def test_calls_come_from_the_message_whatever_the_finish_reason(
    provider, model, scripted, stop, arguments
):
    model.script = [scripted]
    reply = await ask(provider)
    assert (reply.stop, [call.arguments for call in reply.message.calls]) == (stop, arguments)
    assert reply.tokens == scripted.usage


@pytest.mark.parametrize("trouble", [{"cut": True}, {"error": "overloaded"}])
async def test_a_broken_stream_is_transient_and_gives_the_usage_so_far(either, model, trouble):
    model.script = [Reply("text", thinking="thought", **trouble)]
    known = Tokens()
    with pytest.raises(ProviderError) as caught:
        async for item in start(either):
            known = item if isinstance(item, Tokens) else known
    assert (caught.value.kind, caught.value.billed, known) == ("transient", True, model.served)
    assert len(model.requests) == 1


@pytest.mark.parametrize("text", ["", 'event: x\ndata: {"type": "x"}\n\n', "event: x\ndata: {oops\n\n"])
@pytest.mark.parametrize("is_direct", [True, False])
async def test_a_stream_that_ends_cleanly_but_early_or_garbled_is_transient(kind, text, is_direct):
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=text)
    client = None if is_direct else client_class(kind)
    error = await failure(mocked(kind, lambda _: response, client, api_key=KEY))
    assert (error.kind, error.billed) == ("transient", True)


@pytest.mark.parametrize(
    ("fault", "expected", "names"),
    [
        *((Fault(status), "transient", str(status)) for status in (408, 409, 429, 500, 503, 529)),
        (Fault(429, code="insufficient_quota"), "quota", "credit"),
        (Fault(400, "Your credit balance is too low"), "quota", "too low"),
        (Fault(400, "You have reached your specified API usage limits"), "quota", "reset"),
        (Fault(400, "prompt is too long: 201000 tokens"), "too_long", "201000"),
        (Fault(400, code="context_length_exceeded"), "too_long", "too long"),
        (Fault(413), "too_long", "too long"),
        (Fault(401, f"Bad key {KEY}"), "fatal", "_API_KEY"),
        (Fault(403), "fatal", "_API_KEY"),
        (Fault(404), "fatal", "(m) and base_url"),
        (Fault(422, "Odd option"), "fatal", "Odd option"),
        (Fault(307, headers={"location": "/v1/responses"}), "fatal", "Redirects"),
        (Fault(200), "fatal", "base_url"),
    ],
)
async def test_a_refusal_is_classified_and_never_retried(provider, model, fault, expected, names):
    model.script = [fault]
    error = await failure(provider)
    assert (error.kind, error.billed, len(model.requests)) == (expected, False, 1)
    assert names in str(error) and KEY not in str(error)


async def test_retry_after_is_read_in_every_form(either, model):
    async def wait(headers):
        model.script = [Fault(429, headers=headers)]
        return (await failure(either)).retry_after_s

    assert await wait({"retry-after": "5"}) == 5
    assert await wait({"retry-after": "5", "retry-after-ms": "1500"}) == 1.5
    assert 500 < await wait({"retry-after": formatdate(time.time() + 600, usegmt=True)}) <= 600
    assert [await wait({"retry-after": odd}) for odd in ("soon", "inf", "-1")] == [None, None, 0]


async def test_a_server_that_is_down_is_unreachable_and_free(kind):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        error = await failure(at(kind, f"http://127.0.0.1:{deaf.getsockname()[1]}"))
    assert (error.kind, error.billed) == ("unreachable", False) and "base_url" in str(error)


async def test_each_request_uses_the_key_that_it_was_given(provider, model):
    model.api_key = KEY
    await ask(provider)
    assert "401" in str(await failure(provider, key="another"))
    await ask(provider, key=KEY + "\n")


@pytest.mark.parametrize("key", [None, "", "two\nlines", "clé"])
async def test_an_unusable_key_names_its_variable_and_sends_nothing(provider, model, key):
    error = await failure(provider, key=key)
    assert (error.kind, model.requests) == ("fatal", []) and provider.api_key_env in str(error)


async def test_a_keyless_provider_sends_no_ambient_credentials(kind, model, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "CUSTOM_HEADERS"):
        monkeypatch.setenv(f"{kind.vendor.upper()}_{name}", "authorization: ambient")
    provider = at(kind, model.url, api_key_env=False)
    await ask(provider, key=None)
    headers = model.requests[0].headers
    assert provider.api_key_env is None and "authorization" not in headers and "ambient" not in str(headers)


@pytest.mark.parametrize("custom", ["", "X-Team: a: b\nnonsense\n x-trace :1", "Authorization: Bearer proxy"])
async def test_a_request_is_the_one_that_the_vendors_sdk_would_send(kind, model, monkeypatch, custom):
    variables = {
        "CUSTOM_HEADERS": custom,
        "ORG_ID": "o",
        "PROJECT_ID": "p",
        "BASE_URL": root(kind, model.url),
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"{kind.vendor.upper()}_{name}", value)
    ours, theirs = await ask(kind()), await ask(kind(client=client_class(kind)(api_key=KEY)))
    assert ours.message.blocks[0].origin == theirs.message.blocks[0].origin

    def essence(seen):
        incidental = ("x-stainless-", "user-agent", "content-length")
        return seen.body, {
            name: text for name, text in seen.headers.items() if not name.startswith(incidental)
        }

    assert essence(model.requests[0]) == essence(model.requests[1])


def test_the_default_address_is_that_of_the_vendors_sdk(kind):
    assert str(kind()._transport.base_url) == str(client_class(kind)(api_key=KEY).base_url).rstrip("/")


async def test_requests_go_through_the_proxy_that_the_environment_names(kind, model, monkeypatch):
    with listener() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        await failure(at(kind, model.url))
    assert len(proxy.seen) == 1 and not model.requests


def streaming(kind, *chunks, status=200):
    """A provider whose server sends these bytes, under the wrong type, and then neither more nor an end."""

    async def body():
        for chunk in chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk
        await asyncio.Event().wait()

    headers = {"content-type": "text/plain; charset=latin-1"}
    return mocked(kind, lambda _: httpx2.Response(status, headers=headers, content=body()))


def writing(*pieces):
    """The bytes of a chat completion that calls a tool, whose arguments come in these pieces."""
    calls = [b'{"tool_calls": [{"function": {"name": "read", "arguments": "%b"}}]}' % each for each in pieces]
    choices = [*(b'{"delta": %b}' % call for call in calls), b'{"finish_reason": "stop"}']
    return b"".join(b'data: {"choices": [%b]}\n\n' % choice for choice in choices) + b"data: [DONE]\n\n"


@pytest.mark.parametrize(
    "stream",
    [
        b"\xef\xbb\xbf" + writing("é😀".encode()),
        writing("é😀".encode()).replace(b"\n", b"\r\n"),
        writing("é😀".encode()).replace(b"\n", b"\r") + b":",
        writing(rb"\u00e9\ud83d", rb"\ude00"),
        b"event: ping\ndata: ping\n\n: still here\n\ndata:  \n\ndata: null\n\n" + writing("é😀".encode()),
    ],
    ids=["BOM", "CRLF", "CR", "halves of an emoji", "keep-alives"],
)
@pytest.mark.parametrize("size", [1, 1000])
async def test_a_stream_is_read_exactly_however_it_is_written_and_divided(stream, size):
    chunks = [stream[at : at + size] for at in range(0, len(stream), size)]
    assert [call.arguments for call in (await ask(streaming(OpenAI, *chunks))).message.calls] == ["é😀"]


@pytest.mark.parametrize("pieces", [[b"caf\xe9"], [b"caf\xc3", b"\xa9"]])
async def test_a_reply_that_is_not_utf_8_is_not_used(pieces):
    error = await failure(streaming(OpenAI, writing(*pieces)))
    assert error.kind == "transient" and "UnicodeDecodeError" in str(error)


@pytest.mark.parametrize(
    "event",
    [
        'data: {"object": "error", "message": "No.", "code": 400}',
        'data: {"type": "error", "message": "No.", "code": 400}',
        'error: {"message": "No.", "code": 400}',
        'data: [{"error": {"message": "No.", "code": 400}}]',
    ],
)
async def test_an_error_in_a_stream_counts_though_a_normal_end_follows(event):
    error = await failure(streaming(OpenAI, f"{event}\n\n".encode(), writing(b"{}")))
    assert error.kind == "fatal" and "No." in str(error)


@pytest.mark.parametrize("then", [[], [httpx2.ReadError("cut")]], ids=["held open", "cut"])
@pytest.mark.parametrize(
    ("kind", "last"),
    [
        (Anthropic, {"type": "message_stop"}),
        (OpenAIResponses, {"type": "response.completed", "response": {}}),
    ],
)
async def test_a_reply_is_whole_with_its_last_event(kind, last, then):
    assert (await ask(streaming(kind, sse(last).content, *then))).stop == "end"


async def test_a_refusal_counts_though_its_body_breaks_off(kind):
    error = await failure(streaming(kind, b'{"error":', httpx2.ReadError("cut"), status=401))
    assert error.kind == "fatal" and "_API_KEY" in str(error)


async def test_the_path_and_the_query_of_an_address_are_sent_as_written():
    with listener() as server:
        await failure(OpenAI(base_url=f"http://127.0.0.1:{server.port}/a%2Fb%3F%25/v1/?version=1"))
    assert [path for path, _ in server.seen] == ["/a%2Fb%3F%25/v1/chat/completions?version=1"]


async def test_your_own_client_is_used_without_retries_and_left_as_it_was(kind, model):
    model.api_key = "mine"
    async with client_class(kind)(api_key="mine", base_url=root(kind, model.url), max_retries=3) as client:
        provider = kind(client=client)
        assert (await ask(provider, key=None)).message.text == FULL.text
        model.script = [Fault(500)]
        await failure(provider, key=None)
    assert (provider.api_key_env, len(model.requests), client.max_retries) == (None, 2, 3)


@pytest.mark.parametrize(
    ("kind", "client", "options", "path"),
    [
        (
            OpenAI,
            openai.AsyncAzureOpenAI,
            {"api_key": KEY, "api_version": "1"},
            "/deployments/m/chat/completions",
        ),
        (
            Anthropic,
            anthropic.AsyncAnthropicBedrock,
            {"api_key": KEY, "aws_region": "r"},
            "/model/m/invoke-with",
        ),
        (
            Anthropic,
            anthropic.AsyncAnthropicVertex,
            {"access_token": KEY, "region": "r", "project_id": "p"},
            "/models/m:streamRawPredict",
        ),
    ],
)
async def test_a_cloud_client_routes_the_request_its_own_way(kind, client, options, path):
    def echo(request):
        return httpx2.Response(404, json={"message": request.url.path})

    assert path in str(await failure(mocked(kind, echo, client, **options)))


def test_unusable_settings_are_refused_at_once(kind):
    sync = anthropic.Anthropic if kind is Anthropic else openai.OpenAI
    other = client_class(OpenAI if kind is Anthropic else Anthropic)
    for options, remedy in [
        ({"client": sync(api_key=KEY)}, "async client"),
        ({"client": other(api_key=KEY)}, "async client"),
        ({"client": client_class(kind)(api_key=KEY), "base_url": "http://127.0.0.1"}, "on the client"),
        ({"base_url": "localhost:11434"}, "http://"),
        ({"base_url": "http://localhost:port"}, "http://"),
    ]:
        with pytest.raises(OutpostError, match=remedy) as caught:
            kind(**options)
        assert caught.value.code == "configuration"


async def test_cancelling_a_held_stream_leaves_the_provider_usable(either, model):
    release, streaming = threading.Event(), asyncio.Event()
    model.script = [Reply("held open", pause=release.wait)]

    async def listen():
        async for item in start(either):
            if isinstance(item, Delta) and item.text:
                streaming.set()

    task = asyncio.create_task(listen())
    await streaming.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    release.set()
    assert (await ask(either)).message.text == "held open"


@pytest.mark.parametrize("is_direct", [True, False])
async def test_a_keep_alive_is_a_sign_of_life(kind, is_direct):
    closed = asyncio.Event()

    async def body():
        yield b'event: ping\ndata: {"type": "ping"}\n\n' if kind is Anthropic else b": thinking\n\n"
        try:
            await asyncio.Event().wait()
        finally:
            closed.set()

    def respond(request):
        assert request.extensions["timeout"]["read"] is None
        return httpx2.Response(200, content=body())

    stream = start(
        mocked(kind, respond) if is_direct else mocked(kind, respond, client_class(kind), api_key=KEY)
    )
    assert [await anext(stream), await anext(stream)] == [Delta(), Delta()]
    await stream.aclose()
    assert closed.is_set()


async def test_requests_share_a_connection(provider, model):
    handlers = set()
    model.script = lambda _: handlers.add(threading.current_thread()) or FULL
    for _ in range(3):
        await ask(provider)
    assert len(handlers) == 1


def test_a_provider_outlives_an_event_loop(provider):
    assert asyncio.run(ask(provider)) == asyncio.run(ask(provider))


async def test_options_are_sent_under_each_apis_names(kind, provider, model):
    await ask(provider, max_output_tokens=77, reasoning="high")
    expected = {
        Anthropic: {"max_tokens": 77, "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
        OpenAI: {"max_completion_tokens": 77, "reasoning_effort": "high"},
        OpenAIResponses: {"max_output_tokens": 77, "reasoning": {"effort": "high"}, "store": False},
    }[kind]
    assert expected.items() <= model.requests[0].body.items()


def test_anthropic_refuses_a_reasoning_level_that_it_lacks():
    with pytest.raises(OutpostError, match="use 'low'"):
        Anthropic().prepare(Model(name="m", reasoning="minimal"))


async def test_anthropic_caches_the_latest_steps_and_accepts_other_vendors_call_ids(model):
    calls = said(ToolCall(id="functions.read:0", name="read", arguments="{}"))
    await ask(at(Anthropic, model.url), HI, *[calls, results(calls)] * 2)
    body = model.requests[0].body
    assert ["cache_control" in str(message) for message in body["messages"]] == [
        False,
        False,
        True,
        False,
        True,
    ]
    assert "cache_control" in body["system"][0]


async def test_redacted_thinking_goes_back_unchanged_and_unsigned_thinking_does_not():
    redacted, text = {"type": "redacted_thinking", "data": "opaque"}, {"type": "text", "text": "x"}
    blocks, bodies = [redacted, {"type": "thinking", "thinking": "unsigned"}, text], []
    events = [{"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate(blocks)]
    provider = mocked(Anthropic, lambda r: bodies.append(r.content) or sse(*events, {"type": "message_stop"}))
    await ask(provider, HI, (await ask(provider)).message, HI)
    assert json.loads(bodies[1])["messages"][1]["content"] == [redacted, text]


async def test_calls_with_a_shared_index_or_no_id_stay_apart():
    function = {"name": "read", "arguments": "{}"}
    parts = [{"index": 0, "id": "a"}, {"index": 0, "id": "b"}, {"index": 1}, {"index": 2, "id": "a"}]
    delta = {"tool_calls": [{**part, "function": function} for part in parts]}
    reply = await ask(mocked(OpenAI, lambda _: sse({"choices": [{"delta": delta, "finish_reason": "stop"}]})))
    assert len({call.id for call in reply.message.calls if call.id and call.arguments == "{}"}) == 4


async def test_a_responses_message_keeps_its_phase():
    item = {"type": "message", "phase": "commentary", "content": [{"type": "output_text", "text": "x"}]}
    done, bodies = {"type": "response.completed", "response": {"output": [item]}}, []
    provider = mocked(OpenAIResponses, lambda request: bodies.append(request.content) or sse(done))
    foreign = Reasoning(origin="elsewhere", raw={"phase": "final_answer"})
    await ask(provider, HI, (await ask(provider)).message, HI, said(foreign, Text(text="y")), HI)
    assert [item.get("phase") for item in json.loads(bodies[1])["input"]] == [
        None,
        "commentary",
        None,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("code", "expected"), [("context_length_exceeded", "too_long"), ("insufficient_quota", "quota")]
)
async def test_a_refusal_inside_a_responses_stream_is_not_an_outage(code, expected):
    event = {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
    assert (await failure(mocked(OpenAIResponses, lambda _: sse(event)))).kind == expected


IMPORTS = """
import asyncio, sys
from outpost_temporal.domain.messages import Message
from outpost_temporal.harness import providers
from outpost_temporal.harness.model import Model, ModelRequest

provider = getattr(providers, sys.argv[1])(base_url=sys.argv[2])
assert "httpx2" not in sys.modules
request = ModelRequest(Model(name="m"), "", [Message.user("hi")])
provider.prepare(request.model)

async def main():
    before = set(sys.modules)
    async for _ in provider.stream(request, "dummy"):
        pass
    print(*sorted(set(sys.modules) - before))

asyncio.run(main())
assert not {"anthropic", "openai"} & set(sys.modules)
"""


def test_everything_is_imported_by_prepare_and_not_before_or_after(kind, model):
    command = [sys.executable, "-c", IMPORTS, kind.__name__, root(kind, model.url)]
    assert subprocess.check_output(command, text=True).split() == []
