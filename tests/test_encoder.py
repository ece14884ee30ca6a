"""A request's body is the same whether or not its earlier messages have been encoded before."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outpost_temporal.domain.messages import Message, Reasoning, Text, ToolCall, ToolResult
from outpost_temporal.domain.model import Model
from outpost_temporal.harness.model import ModelRequest
from outpost_temporal.harness.providers import Anthropic, OpenAI, OpenAIResponses
from outpost_temporal.harness.providers.encoder import serialized

ORIGIN = "server model"
PROVIDERS = [
    (Anthropic, "claude-sonnet-5-5"),
    (OpenAI, "gpt-5.5"),
    (OpenAI, "mistral-large"),
    (OpenAIResponses, "gpt-5.5"),
]
CALL, RESULT = ToolCall(id="a.1", name="read", arguments="{}"), ToolResult(call_id="a.1", content="é\n")
THOUGHT = Reasoning(origin=ORIGIN, raw={"type": "thinking"})
MESSAGES = [
    Message.user("hi"),
    Message.user(" "),
    Message(role="user", blocks=(RESULT,)),
    Message(role="assistant", blocks=(THOUGHT, Text(text="Look."), CALL)),
    Message(role="assistant", blocks=(THOUGHT,)),
]
CHANGES = st.tuples(
    st.sampled_from([0, 0, 0, 1, 3]),
    st.lists(st.sampled_from(MESSAGES), max_size=3),
    st.sampled_from(["Be brief.", "Be brief.", "Be brief.", "Be kind."]),
)
"""How many messages a request drops from the one before, which it adds, and its system prompt."""


def body_of(kind, name, system, messages, cache):
    provider = kind(base_url="http://127.0.0.1:1", api_key_env=False)
    body, _ = provider._exchange(ModelRequest(Model(name=name), system, messages, cache=cache), ORIGIN)
    return body


@pytest.mark.parametrize(("kind", "name"), PROVIDERS)
@settings(deadline=None, max_examples=50)
@given(st.lists(CHANGES, max_size=8))
def test_the_cache_never_changes_what_is_sent(kind, name, changes):
    messages, cache = [], {}
    for dropped, added, system in changes:
        messages = [*messages[: len(messages) - dropped], *added]
        sent = serialized(body_of(kind, name, system, messages, cache))
        assert json.loads(sent) == body_of(kind, name, system, messages, {})


@pytest.mark.parametrize(("kind", "name"), PROVIDERS)
def test_a_conversation_that_only_grows_is_not_encoded_again(kind, name):
    step, cache = [MESSAGES[3], MESSAGES[2]], {}
    bodies = [body_of(kind, name, "", [MESSAGES[0], *step * count], cache) for count in (2, 3)]
    first, second = (body.get("messages") or body["input"] for body in bodies)
    assert first[1] is second[1]
