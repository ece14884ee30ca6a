"""Each vendor's own rules, from its docs. None of this was run against the vendor."""

import json
from dataclasses import replace

import httpx2
import pytest
from PIL import Image

from outpost_temporal import (
    Anthropic,
    Budget,
    Model,
    OpenAI,
    OpenAIResponses,
    OutpostError,
    Price,
    ShortenResults,
    Summarize,
    Tokens,
)
from outpost_temporal.agents.pricing import list_price, vendor_of
from outpost_temporal.domain.messages import Message
from outpost_temporal.harness.providers import anthropic_messages, chat_dialects
from outpost_temporal.testing import Fault, Reply
from tests.rig.rig import DONE, calls, shell
from tests.test_providers import FULL, HI, ask, at, failure, kind, mocked, model, results, sse  # noqa: F401

KINDS = pytest.mark.parametrize("api", [Anthropic, OpenAI, OpenAIResponses])


def agent(rig, api, **options):
    return rig.agent(provider=at(api, rig.model.url, api_key_env=False), **options)


def thinks_until_compacted(seen):
    if not seen.tools:
        return Reply("A summary.")
    if "after" in seen.results:
        return DONE
    command = (
        "echo after"
        if "A summary." in str(seen.prompts) or "characters cut" in str(seen.results)
        else "seq 999"
    )
    return shell(command, thinking=f"On {command}.", usage=Tokens(input=900 if seen.step == 3 else 100))


@pytest.mark.parametrize(
    "context", [Summarize(trigger_tokens=500), ShortenResults(trigger_tokens=500, keep_recent=2)]
)
async def test_thinking_is_left_out_once_a_compaction_has_changed_what_it_is_bound_to(rig, context):
    await rig.serve(rig.agent(harness={"context": context}))
    await rig.run(thinks_until_compacted)
    assert rig.model.refused == [] and "On echo after." in str(rig.last.body)
    assert str(rig.model.requests[3].body).count("On seq 999.") == 3 > str(rig.last.body).count("On seq 999.")


async def test_the_scripted_model_refuses_thinking_whose_prefix_has_changed(rig, monkeypatch):
    monkeypatch.setattr(anthropic_messages, "binds_thinking", lambda name: False)
    await rig.serve(rig.agent(harness={"context": Summarize(trigger_tokens=500)}))
    assert "bound to a different conversation" in (await rig.fail(thinks_until_compacted)).message


@pytest.mark.parametrize("change", [{"harness": {"extra_instructions": "New."}}, {"tools": []}])
async def test_a_continuation_under_a_changed_prompt_or_tool_list_is_not_refused(rig, change):
    worker = await rig.serve()
    await rig.run([Reply("First.", thinking="Hmm.")], id="first")
    await worker.shutdown()
    await rig.serve(rig.agent(**change))
    await rig.run([None, DONE], continuation="first")
    assert rig.model.refused == [] and "Hmm." not in str(rig.last.body)


@pytest.mark.parametrize("name", ["gemini-3-pro", "magistral-medium-latest", "deepseek-chat"])
async def test_a_compatible_vendor_gets_a_conversation_that_keeps_its_rules(model, name, monkeypatch):
    provider, options = at(OpenAI, model.url), {"name": name, "max_output_tokens": 99}
    own = (await ask(provider, **options)).message
    foreign = (await ask(provider, name="other")).message
    assert own.text == FULL.text
    for message in (foreign, own):
        await ask(provider, HI, message, results(message), Message.user("A steer."), **options)
    sent = json.dumps(model.requests[-1].body)
    assert ("thought_signature" if "gemini" in name else FULL.thinking) in sent and "skip_" not in sent

    monkeypatch.setattr(chat_dialects, "adapt_messages", lambda *_: None)
    with pytest.raises(Exception, match="400"):
        await ask(provider, HI, foreign, results(foreign), **options)
    model.refused.clear()


def chunk(delta, finish=None):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


CALL = {"name": "read", "arguments": "{}"}
UNKNOWN = {
    OpenAI: [
        chunk({"details": [{"type": "t", "index": 0, "text": "no"}], "channel": "final"}),
        chunk({"details": [{"type": "t", "index": 0, "text": "no", "signature": "s"}], "channel": "final"}),
        chunk({"tool_calls": [{"id": "c", "function": CALL, "seal": {"a": 1}}]}, "tool_calls"),
    ],
    OpenAIResponses: [
        {
            "type": "response.completed",
            "response": {
                "output": [
                    {"type": "novel", "text": "nono"},
                    {"type": "function_call", "call_id": "c", **CALL, "seal": {"a": 1}},
                ]
            },
        }
    ],
    Anthropic: [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "novel", "text": "nono"}},
        {
            "type": "content_block_start",
            "index": 1,
            "content_block": {"type": "tool_use", "id": "c", "name": "read", "input": {}, "seal": {"a": 1}},
        },
        {"type": "message_stop"},
    ],
}


@KINDS
async def test_fields_that_we_do_not_know_go_back_to_the_server_that_sent_them_and_no_other(api):
    bodies = []
    provider = mocked(api, lambda request: bodies.append(json.loads(request.content)) or sse(*UNKNOWN[api]))
    message = (await ask(provider)).message
    for name in ("m", "another"):
        await ask(provider, HI, message, results(message), name=name)
    _, same, other = map(json.dumps, bodies)
    assert '}, "seal": {"a": 1}}' in same.replace('}", "seal', '}, "seal') and '"text": "nono"' in same
    assert "finalfinal" not in same and "seal" not in other and "nono" not in other


@KINDS
async def test_a_permanent_error_inside_a_stream_is_not_retried(rig, api):
    await rig.serve(agent(rig, api))
    error = await rig.fail([Reply("Half", error=Fault(400, "This prompt is not allowed"))])
    assert (error.code, len(rig.model.requests)) == ("provider", 1) and "not allowed" in error.message


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ({"code": 400, "message": "Provider returned error"}, "fatal"),
        ({"code": 502, "message": "Provider returned error"}, "transient"),
        ({"code": "rate_limit_exceeded", "type": "invalid_request_error"}, "transient"),
        ({"message": "Something new"}, "transient"),
    ],
)
async def test_an_error_event_is_judged_by_its_own_code(error, expected):
    assert (await failure(mocked(OpenAI, lambda _: sse({"error": error})))).kind == expected


@pytest.mark.parametrize(
    "words",
    [
        "The input token count (1200293) exceeds the maximum number of tokens allowed (1048576).",
        "Input is too long for requested model.",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "request (5000 tokens) exceeds the available context size (4096 tokens)",
        "Please reduce the length of the messages or completion.",
    ],
)
async def test_each_servers_words_for_too_long_are_known(words):
    provider = mocked(OpenAI, lambda _: httpx2.Response(400, json=[{"error": {"message": words}}]))
    error = await failure(provider)
    assert error.kind == "too_long" and f"400: {words[:20]}" in str(error)


@pytest.mark.parametrize("api", [Anthropic, OpenAI])
async def test_a_reply_that_runs_into_the_window_is_paid_for_and_followed_by_a_compaction(rig, api):
    def script(seen):
        if not seen.tools or "A summary." in str(seen.prompts):
            return Reply("A summary.")
        return Reply("Half", stop="context_window") if seen.step else shell("true")

    await rig.serve(agent(rig, api))
    result = await rig.run(script)
    assert len(rig.model.requests) == 4 and result.usage.total == rig.model.served.total


@pytest.mark.parametrize(("counted", "fails"), [(4096, True), (3100, False)])
async def test_a_server_that_cuts_the_prompt_in_silence_is_noticed(rig, counted, fails):
    await rig.serve(agent(rig, OpenAI, model="qwen3:8b"))
    script = [shell("seq 9000"), Reply("All done.", usage=Tokens(input=counted, output=5))]
    said = (await rig.fail(script)).message if fails else (await rig.run(script)).warnings[0]
    assert "OLLAMA_CONTEXT_LENGTH" in said


@pytest.mark.parametrize(
    ("api", "name"),
    [
        (Anthropic, "claude-sonnet-5-5"),
        (Anthropic, "us.anthropic.claude-fable-5"),
        (OpenAIResponses, "gpt-5-mini"),
        (OpenAIResponses, "o3"),
        (OpenAI, "gemini-3-pro"),
    ],
)
def test_reasoning_none_is_refused_up_front_for_a_model_that_always_reasons(api, name):
    with pytest.raises(OutpostError, match='Use reasoning = "low"'):
        api().prepare(Model(name=name, reasoning="none"))


@pytest.mark.parametrize(
    ("api", "name", "reasoning", "sent"),
    [
        (OpenAI, "gpt-4.1", "none", None),
        (OpenAIResponses, "gpt-4.1", "none", None),
        (OpenAIResponses, "gpt-5.5", "none", {"effort": "none"}),
        (Anthropic, "claude-opus-4-8", "none", {"type": "disabled"}),
        (Anthropic, "claude-haiku-4-5-20251001", "high", {"type": "enabled", "budget_tokens": 16_000}),
    ],
)
async def test_reasoning_is_sent_as_the_model_takes_it(model, api, name, reasoning, sent):
    (provider := at(api, model.url)).prepare(Model(name=name, reasoning=reasoning))
    await ask(provider, name=name, reasoning=reasoning)
    body = model.requests[0].body
    assert (body.get("thinking") or body.get("reasoning") or body.get("reasoning_effort")) == sent


async def test_a_model_that_refuses_tools_on_chat_completions_gets_the_remedy(model):
    assert 'provider = "openai-responses"' in str(await failure(at(OpenAI, model.url), name="gpt-5.6-sol"))
    model.refused.clear()


@pytest.mark.parametrize(("size", "compacts"), [(200_000, False), (260_000, True)])
async def test_the_default_trigger_is_below_the_size_at_which_the_price_rises(rig, size, compacts):
    def script(seen):
        return shell("true", usage=Tokens(input=size)) if len(rig.model.requests) == 1 else DONE

    await rig.serve(agent(rig, OpenAIResponses, model="gpt-5.5"))
    await rig.run(script)
    assert any(not seen.tools for seen in rig.model.requests) == compacts


async def test_the_longer_cache_is_asked_for_and_priced(rig):
    rig.spawn(rig.table(cache="1h"))
    written = Tokens(input=100_000, cache_created=100_000, cache_created_1h=100_000)
    result = await rig.run([replace(DONE, usage=written)])
    assert rig.last.body["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert result.usage.usd == pytest.approx(2 * list_price(None, rig.last.model, Tokens(input=100_000)))


@pytest.mark.parametrize(
    ("api", "name"),
    [
        (Anthropic, "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        (OpenAI, "deepseek-chat"),
        (OpenAI, "models/gemini-2.5-pro"),
        (OpenAI, "anthropic/claude-sonnet-4.5"),
    ],
)
async def test_a_budget_in_dollars_holds_for_other_sellers_names(rig, api, name):
    await rig.serve(agent(rig, api, model=name))
    error = await rig.fail(lambda seen: shell("true", usage=Tokens(input=20_000)), budget=Budget(usd=0.01))
    assert error.code == "budget" and error.result.usage.usd > 0.01


def test_the_address_says_whose_prices_apply_and_a_local_model_has_none():
    assert vendor_of(OpenAI(base_url="https://api.groq.com/openai/v1")) == "groq"  # Nothing is sent.
    assert list_price("openai", "deepseek-r1:8b", Tokens(input=1)) is None


async def test_thinking_that_gemini_counts_only_in_the_total_is_output():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    reply = await ask(mocked(OpenAI, lambda _: sse(chunk({"content": "x"}, "stop") | {"usage": usage})))
    assert reply.tokens == Tokens(input=10, output=105)


@KINDS
@pytest.mark.parametrize("images", [True, None])
async def test_an_image_goes_only_to_a_model_that_takes_it(rig, api, images):
    Image.new("RGB", (30, 20), "red").save(rig.folder / "dot.png")
    rig.repo.commit({"dot.png": (rig.folder / "dot.png").read_bytes()})
    await rig.serve(agent(rig, api, model=Model(name="local", images=images)))
    run = await rig.start([calls(("read_file", {"path": "dot.png"})), DONE])
    await run.result()
    assert ("iVBORw0KGgo" in str(rig.last.body)) == bool(images) and "30 by 20" in rig.last.results[0]
    assert b"iVBORw0KGgo" not in await rig.history_bytes(run)


@pytest.mark.parametrize("finish", ["abort", "MALFORMED_FUNCTION_CALL", "error"])
async def test_a_reply_that_broke_off_is_no_answer(finish):
    provider = mocked(OpenAI, lambda _: sse(chunk({"content": "Let me run the tests."}, finish)))
    assert (await failure(provider)).kind == "transient"


@pytest.mark.parametrize("stop", ["pause_turn", "tool_use"])
async def test_a_message_that_is_paused_or_lost_its_call_is_no_answer(stop):
    events = [
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "text", "text": "Let me look."},
        },
        {"type": "message_delta", "delta": {"stop_reason": stop}},
        {"type": "message_stop"},
    ]
    assert (await failure(mocked(Anthropic, lambda _: sse(*events)))).kind == "transient"


async def test_calls_with_neither_id_nor_index_stay_apart():
    pieces = [("read", '{"path":'), ("read", '"a"}'), ("read", '{"path":"b"}')]
    chunks = [
        chunk({"tool_calls": [{"function": {"name": name, "arguments": text}}]}) for name, text in pieces
    ]
    reply = await ask(mocked(OpenAI, lambda _: sse(*chunks, chunk({}, "tool_calls"))))
    assert [call.input for call in reply.message.calls] == [{"path": "a"}, {"path": "b"}]


async def test_thinking_that_a_local_server_leaves_in_the_text_is_no_answer(rig):
    await rig.serve(agent(rig, OpenAI))
    assert (await rig.fail(lambda seen: Reply("<think>I should look.</think>\n"))).code == "response"


def test_an_agents_own_price_counts_the_longer_cache_double():
    tokens = Tokens(input=3_000_000, cache_created=2_000_000, cache_created_1h=1_000_000)
    assert Price(input=4, output=20, cache_created=5).of(tokens) == 4 + 5 + 8
