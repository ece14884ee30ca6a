"""`doctor --live`: the smallest real use of each agent's model. Each check returns what it cost, or raises."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing

from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.pricing import vendor_of
from outpost_temporal.cli.trials import trials
from outpost_temporal.config import Config
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Message, ToolCall
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Usage
from outpost_temporal.harness.model import ModelRequest, Provider, ProviderError, Reply, ToolSpec

_PATIENCE_S = 120
_CLI_TOKENS = 200_000
"""A CLI sends its own long prompt with each request."""
_PING = ToolSpec(
    "ping",
    "Report that you are there.",
    {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
)


async def ask_model(agent: Agent, provider: Provider, model: Model, environ: Mapping[str, str]) -> str:
    """Send one request, with the agent's own options, that asks for a tool call."""
    request = ModelRequest(model, "", [Message.user('Call the tool ping with the word "hello".')], [_PING])
    stream = provider.stream(request, environ.get(provider.api_key_env or ""))
    try:
        async with asyncio.timeout(_PATIENCE_S), aclosing(stream):
            reply = [part async for part in stream if isinstance(part, Reply)][-1]
    except ProviderError as error:
        raise OutpostError("provider", str(error)) from None
    except TimeoutError:
        raise OutpostError(
            "timeout", f"{model.name} gave no reply in {_PATIENCE_S} s. Check its server."
        ) from None
    cost = "the server reports no usage, so no budget can hold"
    if reply.tokens:
        cost = _cost(agent.usage(model.name, reply.tokens, vendor_of(provider)))
    elif agent.budget.limits_spend:
        raise OutpostError(
            "configuration", f"For {model.name} {cost}. Remove the budget, or use another server."
        )
    if not any(map(_is_the_ping, reply.message.calls)):
        remedy = "Use a model that can, on a server with tool calling switched on"
        if reply.stop == "max_tokens":
            remedy = "It was cut off, so raise max_output_tokens"
        raise OutpostError(
            "response",
            f"{model.name} said {line(reply.message.text)!r}, and did not call the tool ({cost}). {remedy}.",
        )
    return f"{model.name} called a tool; {cost}"


def _is_the_ping(call: ToolCall) -> bool:
    """A server that loses a call's arguments is of no use, so they count too."""
    return call.name == _PING.name and isinstance(call.input, dict) and "hello" in str(call.input).lower()


async def run_cli(config: Config, agent: str) -> str:
    """A CLI makes its own requests, so it gets a whole dispatch that needs one tool call."""
    brief = "Use a tool to read word.txt, and answer with its one word."
    async with trials(config, agent, {"word": {"word.txt": "hello\n"}}) as scratch:
        trial = await scratch.run("word", brief, tokens=_CLI_TOKENS, deadline_s=_PATIENCE_S)
    cost = _cost(trial.result.usage)
    if error := trial.result.error:
        raise OutpostError("provider", f"{error.message} ({cost})")
    if not trial.tool_calls:
        raise OutpostError("response", f"It said {line(trial.result.text)!r}, and called no tool ({cost}).")
    return f"it called a tool; {cost}"


def _cost(usage: Usage) -> str:
    return f"{usage}, with no known price" if usage.total and usage.usd is None else str(usage)
