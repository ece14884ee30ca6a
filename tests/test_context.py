"""Keeping a conversation inside the model's window."""

import itertools
import json

import pytest

from outpost_temporal import Crowded, Model, ShortenResults, Summarize, Tokens, tool
from outpost_temporal.harness.context import fault_in
from outpost_temporal.harness.model import ModelRequest
from outpost_temporal.harness.model import Reply as Received
from outpost_temporal.messages import Message, ToolResult
from outpost_temporal.testing import Fault, Reply, ScriptedModel
from tests.rig.rig import DONE, MODEL, calls, shell
from tests.test_dispatch import PROVIDERS


def is_summary(seen):
    return seen.system.startswith("Summarize")


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_compaction_at_every_index_of_parallel_calls_and_thinking_gives_valid_requests(provider):
    async def summarize(messages):
        return "So far, so good."

    with ScriptedModel(lambda seen: calls(("a", {}), ("b", {}), thinking=f"Thought {seen.step}")) as model:

        async def ask(messages):
            stream = PROVIDERS[provider](model.url).stream(ModelRequest(Model(name="m"), "", messages), None)
            return [part.message async for part in stream if isinstance(part, Received)].pop()

        history = [Message.user("Go.")]
        for step in range(5):
            reply = await ask(history)
            results = tuple(ToolResult(call_id=call.id, content="x" * 9000) for call in reply.calls)
            history += [
                reply,
                Message(role="user", blocks=results),
                *[Message.user("A steer.")] * (step == 1),
            ]
            for kind, keep, refused in itertools.product(
                (Summarize, ShortenResults), range(step + 3), (False, True)
            ):
                compacted = await kind(keep_recent=keep).compact(Crowded(history, refused, summarize))
                assert fault_in(compacted) is None
                await ask(compacted)
                assert ("A steer." in model.requests[-1].prompts) == (step >= 1)
        assert model.refused == []


@tool(read_only=True)
async def page(number: int) -> str:
    return f"{number} " + "x" * 60_000


def windowed(window, steps):
    """A model that counts four characters as a token, refuses what outgrows its window, and reads `steps` pages."""
    pages = itertools.count()

    def script(seen):
        usage = Tokens(input=len(json.dumps(seen.body)) // 4, output=10)
        if usage.input > window:
            return Fault(400, "prompt is too long")
        if is_summary(seen):
            return Reply("A summary.", usage=usage)
        number = next(pages)
        return (
            calls(("page", {"number": number}), usage=usage)
            if number < steps
            else Reply("Done.", usage=usage)
        )

    return script


async def test_the_default_keeps_a_long_run_in_the_window_with_a_stable_prefix_and_counts_its_summaries(rig):
    await rig.serve(rig.agent(tools=[page], model="of-unknown-window"))
    run = await rig.start(windowed(128_000, 20))
    result = await run.result()

    summaries = sum(map(is_summary, rig.model.requests))
    assert 2 <= summaries <= 4 and len(rig.model.requests) == 21 + summaries
    assert (result.usage.input, rig.last.prompts[0]) == (rig.model.served.input, "Fix the failing test.")
    for before, after in itertools.pairwise(rig.model.requests):
        assert (
            is_summary(before)
            or is_summary(after)
            or after.timeline[: len(before.timeline)] == before.timeline
        )
    assert sum(b"x" * 60_000 in path.read_bytes() for path in rig.state.glob("store/*/*.[0-9]")) == 20
    assert [event.kind async for event in run.events()].count("compaction") == summaries


@pytest.mark.parametrize("strategy", [Summarize(), ShortenResults(), None], ids=repr)
async def test_a_request_that_is_refused_as_too_long_is_compacted_or_else_a_limit(rig, strategy):
    await rig.serve(rig.agent(tools=[page], harness={"context": strategy}))
    if strategy:
        assert (await rig.run(windowed(40_000, 6))).text == "Done."
    error = await rig.fail(windowed(10 if strategy else 40_000, 6))
    assert error.code == "limit" and "context strategy" in error.message


async def test_what_stays_above_the_trigger_is_not_compacted_at_every_step(rig):
    await rig.serve(rig.agent(harness={"context": Summarize(trigger_tokens=50)}))
    steps = iter([*[shell("true")] * 5, DONE])
    await rig.run(lambda seen: Reply("A summary.") if is_summary(seen) else next(steps))
    assert sum(map(is_summary, rig.model.requests)) == 1


class Keeping:
    trigger_tokens = 1

    def __init__(self, count):
        self.count = count

    async def compact(self, crowded):
        return crowded.messages[: self.count]


async def test_a_users_strategy_is_used_and_checked(rig):
    await rig.serve(agents={str(count): rig.agent(harness={"context": Keeping(count)}) for count in (1, 2)})
    steps = iter([shell("touch kept"), DONE, shell("touch kept")])
    await rig.run(lambda seen: next(steps), agent="1")
    assert (rig.last.step, rig.last.model) == (0, MODEL)

    error = await rig.fail(agent="2")
    assert "must have its result" in error.message and "kept" in rig.repo.files(error.result.branch)
