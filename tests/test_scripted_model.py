"""The scripted model, as the vendors' own SDKs and a bare HTTP client see it."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import anthropic
import openai
import pytest

from outpost_temporal.domain.usage import Tokens
from outpost_temporal.testing import Call, Fault, Reply, ScriptedModel

MESSAGES, CHAT, RESPONSES = PATHS = ["/v1/messages", "/v1/chat/completions", "/v1/responses"]
HI = {"role": "user", "content": "hi"}
FULL = Reply("Let me look.", [Call("read", {"path": "a"})], thinking="Hmm, a file.")
every_path = pytest.mark.parametrize("path", PATHS)


@pytest.fixture
def model():
    with ScriptedModel([FULL, Reply("Done.")]) as model:
        yield model


def connect(model):
    return closing(HTTPConnection(model.url.removeprefix("http://")))


def send(connection, path, messages=(HI,), **more):
    body = {
        "model": "m",
        "stream": True,
        "max_tokens": 9,
        "input" if path == RESPONSES else "messages": messages,
    }
    connection.request("POST", path, json.dumps(body | more).encode())
    return connection.getresponse()


def post(model, path, messages=(HI,), **more):
    with connect(model) as connection:
        response = send(connection, path, messages, **more)
        return response.status, response.read().decode()


def call(path, id="c"):
    function = {"name": "read", "arguments": "{}"}
    return {
        MESSAGES: {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": id, "name": "read", "input": {}}],
        },
        CHAT: {"role": "assistant", "tool_calls": [{"id": id, "function": function}]},
        RESPONSES: {"type": "function_call", "call_id": id, **function},
    }[path]


def result(path, id="c"):
    content = [{"type": "text", "text": "out"}]
    return {
        MESSAGES: {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": id, "content": content}],
        },
        CHAT: {"role": "tool", "tool_call_id": id, "content": "out"},
        RESPONSES: {"type": "function_call_output", "call_id": id, "output": "out"},
    }[path]


def test_the_anthropic_sdk_assembles_the_stream(model):
    client = anthropic.Anthropic(api_key="dummy", base_url=model.url)
    with client, client.messages.stream(model="m", max_tokens=9, messages=[HI]) as stream:
        message = stream.get_final_message()
    thinking, text, use = message.content
    assert (thinking.thinking, text.text, use.input) == (FULL.thinking, FULL.text, {"path": "a"})
    assert (message.stop_reason, message.usage.input_tokens) == ("tool_use", 60)


def test_the_openai_sdk_assembles_both_streams(model):
    with openai.OpenAI(api_key="dummy", base_url=model.url + "/v1") as client:
        with client.chat.completions.stream(model="m", messages=[HI]) as stream:
            chat = stream.get_final_completion()
        with client.responses.stream(model="m", input="hi") as stream:
            response = stream.get_final_response()
    message = chat.choices[0].message
    assert message.content == response.output_text == FULL.text
    assert message.tool_calls[0].function.arguments == response.output[-1].arguments == '{"path": "a"}'
    assert chat.usage is None, "chat reports usage only when asked to"
    assert model.served == FULL.usage


@every_path
def test_a_script_sees_the_same_request_in_every_format(model, path):
    rules = {"role": "system" if path == MESSAGES else "developer", "content": "rules"}
    assert "Do" in post(model, path, [rules, HI, call(path), result(path), HI])[1]
    (seen,) = model.requests
    assert (seen.system, seen.step, seen.prompts, seen.results) == ("rules", 1, ["hi", "hi"], ["out"])
    assert seen.timeline == [("user", "hi"), ("call", "read"), ("result", "out"), ("user", "hi")]


def test_a_query_string_is_ignored_and_other_paths_are_not_found(model):
    assert post(model, MESSAGES + "?beta=true")[0] == 200
    assert post(model, MESSAGES + "/count_tokens")[0] == 404


@every_path
def test_a_retry_gets_the_same_bytes_on_the_same_connection(model, path):
    with connect(model) as connection:
        first, socket = send(connection, path).read(), connection.sock
        assert send(connection, path).read() == first
        assert connection.sock is socket


@every_path
def test_what_vendors_refuse_is_refused(model, path):
    invalid = [
        [],
        [HI, call(path)],
        [HI, call(path), HI, result(path)],
        [HI, result(path)],
        [HI, call(path), result(path), result(path)],
        [{"role": "user", "content": ""}],
        [HI, {"role": "assistant", "content": []}, HI],
        [{"role": "user", "content": [{"type": "text", "text": ""}]}],
        ["not a message"],
    ]
    assert [post(model, path, messages)[0] for messages in invalid] == [400] * len(invalid)
    assert (len(model.refused), model.requests) == (len(invalid), [])


@pytest.mark.parametrize("signature", ["", "forged"])
def test_reasoning_must_come_back_with_its_signature(model, signature):
    thinking = {"type": "thinking", "thinking": "x", "signature": signature}
    post(model, MESSAGES, [HI, {"role": "assistant", "content": [thinking]}, HI])
    post(model, RESPONSES, [HI, {"type": "reasoning", "summary": [], "encrypted_content": signature}, HI])
    assert "signature" in model.refused[0] and "encrypted" in model.refused[1]


def test_anthropic_wants_unique_ids_and_max_tokens(model):
    post(model, MESSAGES, [HI, *[call(MESSAGES), result(MESSAGES)] * 2])
    post(model, MESSAGES, max_tokens=None)
    assert "unique" in model.refused[0] and "max_tokens" in model.refused[1]


@pytest.mark.parametrize(
    ("script", "said"),
    [([], "no reply for step 0"), (lambda _: 1 / 0, "ZeroDivision"), (lambda _: None, "None")],
)
def test_a_broken_script_is_a_clear_400(model, script, said):
    model.script = script
    status, body = post(model, CHAT)
    assert status == 400 and said in body and said in model.refused[0]


def test_a_scripted_fault_is_not_counted_as_a_refusal(model):
    model.script = [Fault(400, "no", code="mine")]
    assert json.loads(post(model, CHAT)[1])["error"]["code"] == "mine"
    assert model.refused == []


def test_a_cut_stream_counts_the_usage_that_it_sent(model):
    model.script = [Reply("text", thinking="thought", cut=True)]
    with pytest.raises(IncompleteRead) as cut:
        post(model, MESSAGES)
    assert b"thinking_delta" in cut.value.partial and b"signature_delta" not in cut.value.partial
    assert model.served == Tokens(input=100, cached=40)


def test_two_hundred_requests_are_in_the_script_at_once_and_none_is_kept():
    together = threading.Barrier(200, timeout=60)
    with (
        ScriptedModel([Reply("x", pause=together.wait)], keep=False) as model,
        ThreadPoolExecutor(200) as pool,
    ):
        assert {status for status, _ in pool.map(lambda _: post(model, MESSAGES), range(200))} == {200}
    assert (model.requests, model.served.output) == ([], 2000)


def test_a_client_that_leaves_causes_no_noise(model, capfd):
    left, handlers = threading.Event(), []
    model.script = lambda _: handlers.append(threading.current_thread()) or Reply("x" * 9, pause=left.wait)
    with connect(model) as connection:
        send(connection, MESSAGES).close()
    left.set()
    handlers[0].join()
    assert capfd.readouterr().err == ""


def test_a_port_can_be_used_again_at_once():
    with ScriptedModel([FULL]) as first:
        post(first, CHAT)
    with ScriptedModel([FULL], port=int(first.url.rpartition(":")[2])) as second:
        assert (second.url, post(second, CHAT)[0]) == (first.url, 200)


def test_importing_it_needs_no_test_runner_and_no_sdk():
    code = "import sys, outpost_temporal.testing; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pytest", "temporalio", "anthropic", "openai"} & set(modules)
