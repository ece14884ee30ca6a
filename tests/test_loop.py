"""The built-in loop: tool calls, limits, and models that misbehave."""

import asyncio
import itertools
import time

import pytest

from outpost_temporal import Cap, Limits, OpenAI, Tokens, ToolContext, ToolExecution, tool
from outpost_temporal.testing import Call, Fault, Reply
from tests.rig.rig import DONE, calls, failure_of, shell
from tests.rig.server import free_port
from tests.rig.waiting import Gate, status_when


def in_turn(*replies):
    """A script that answers by arrival, for faults that a retry must get past."""
    queue = iter(replies)
    return lambda seen: next(queue)


async def test_neighbouring_reads_overlap_writes_do_not_and_results_keep_call_order(rig):
    log, both = [], asyncio.Barrier(2)

    @tool(read_only=True)
    async def look(name: str) -> str:
        await both.wait()
        log.append(name)
        return name

    @tool
    async def change(name: str) -> str:
        log.append(f"start {name}")
        await asyncio.sleep(0.05)
        log.append(f"end {name}")
        return name

    await rig.serve(rig.agent(tools=[look, change]))
    names = [("look", "a"), ("look", "b"), ("change", "c"), ("change", "d"), ("look", "e"), ("look", "f")]
    await rig.run([calls(*((kind, {"name": name}) for kind, name in names)), DONE])

    assert rig.last.results == list("abcdef")
    assert (set(log[:2]), log[2:6], set(log[6:])) == (
        {"a", "b"},
        ["start c", "end c", "start d", "end d"],
        {"e", "f"},
    )


async def test_bad_calls_and_failed_tools_go_back_to_the_model(rig):
    @tool
    def explode() -> str:
        raise RuntimeError("no fuel")

    @tool(timeout_s=0.1)
    async def dawdle() -> str:
        await asyncio.Event().wait()

    await rig.serve(rig.agent(tools=[explode, dawdle]))
    bad = [("explod", {}), ("explode", {"now": True}), ("explode", '{"cut'), ("explode", {}), ("dawdle", {})]
    result = await rig.run([calls(*bad), DONE])

    expected = [
        "did you mean 'explode'",
        "now: Extra inputs",
        "Invalid JSON",
        "RuntimeError: no fuel",
        "timed out",
    ]
    assert [part in text for part, text in zip(expected, rig.last.results, strict=True)] == [True] * 5
    assert (result.outcome, result.branch) == ("succeeded", None)


async def test_on_error_fail_ends_the_turn_at_a_timeout_but_not_at_an_error_result(rig):
    await rig.serve(rig.agent(harness={"tool_execution": ToolExecution(timeout_s=2, on_error="fail")}))
    error = await rig.fail([shell("touch kept; exit 3"), shell("echo so far; sleep 600"), DONE])

    assert rig.last.results == ["Exit status 3."]
    assert error.code == "timeout" and "so far" in error.message
    assert "kept" in rig.repo.files(error.result.branch)


async def test_a_users_tool_reaches_the_sandbox_and_the_metadata(rig):
    @tool
    async def stamp(context: ToolContext, path: str) -> dict[str, int]:
        """Stamp a file."""
        await context.sandbox.write(path, context.metadata["ticket"].encode())
        return {"bytes": int((await context.sandbox.run(["wc", "-c"], stdin="four")).stdout)}

    await rig.serve(rig.agent(tools=[stamp]))
    result = await rig.run([calls(("stamp", {"path": "a b/é.txt"})), DONE], metadata={"ticket": "T-1"})

    assert rig.repo.show(result.branch, "a b/é.txt") == "T-1"
    assert (rig.last.results, result.metadata) == (['{"bytes":4}'], {"ticket": "T-1"})
    assert list(rig.last.body["tools"][0]["input_schema"]["properties"]) == ["path"]


@pytest.mark.parametrize(
    ("limits", "named", "requests", "ran"),
    [
        (Limits(max_steps=2), "max_steps", 2, 4),
        (Limits(max_tool_calls=3), "max_tool_calls", 2, 2),
        (Limits(usage=Cap(output=20)), "usage", 3, 4),
    ],
)
async def test_the_first_limit_passed_ends_the_turn(rig, limits, named, requests, ran):
    await rig.serve(rig.agent(harness={"limits": limits}))
    error = await rig.fail(lambda seen: calls(*[("shell", {"command": "echo >> ran"})] * 2))

    assert error.code == "limit" and f"limits.{named}" in error.message
    assert (len(rig.model.requests), len(rig.repo.show(error.result.branch, "ran"))) == (requests, ran)


async def test_the_deadline_stops_a_running_command(rig):
    await rig.serve()
    run = await rig.start([shell("touch kept; sleep 600")], deadline_s=3)
    error = await failure_of(run)

    assert error.code == "timeout" and "deadline_s" in error.message
    assert "kept" in rig.repo.files(error.result.branch)
    await rig.assert_nothing_left(run)


async def test_idle_time_counts_a_silent_model_but_not_a_running_tool(rig):
    await rig.serve()
    gate = Gate()
    error = await rig.fail([shell("sleep 3"), Reply("Never ends.", pause=gate)], idle_s=2)
    gate.open()

    assert (error.code, len(rig.model.requests)) == ("timeout", 2)
    assert "idle_s" in error.message and not error.result.usage.complete


async def test_five_megabytes_of_output_error_and_answer_stay_out_of_history(rig):
    @tool
    def rant() -> str:
        raise ValueError("e" * 5_000_000)

    await rig.serve(rig.agent(tools=[*rig.agent().harness.tools.values(), rant]))
    printing = "echo >> ran; head -c 5000000 /dev/zero | tr '\\0' o"
    run = await rig.start([shell(printing), calls(("rant", {})), Reply("a" * 5_000_000)])
    result = await run.result()

    assert rig.repo.show(result.branch, "ran") == "\n"
    assert len(await rig.history_bytes(run)) < 200_000
    for text, letter in zip([*rig.last.results, result.text], "oea", strict=True):
        assert len(text) < 101_000
        stored = text.split("whole in the store at ")[1].split()[0]
        assert (rig.state / "store" / stored).read_text().endswith(letter * 5_000_000)


@pytest.mark.parametrize("trouble", [{"cut": True}, {"error": "overloaded"}])
async def test_a_broken_stream_is_retried_with_its_output_dropped_and_its_usage_counted(rig, trouble):
    await rig.serve()
    broken = Reply("Half a", thinking="Half a thought", **trouble)
    run = await rig.start(in_turn(broken, shell("true", thinking="A whole thought"), DONE))
    result = await run.result()

    assert rig.model.refused == []
    assert "Half" not in str(rig.last.body) and "A whole thought" in str(rig.last.body)
    assert (result.usage.input, result.usage.output) == (300, rig.model.served.output)
    assert not result.usage.complete
    assert [event.kind async for event in run.events()].count("discarded") == 1


async def test_a_call_cut_by_max_tokens_does_not_run(rig):
    await rig.serve()
    error = await rig.fail(
        [calls(("shell", {"command": "touch a"}), ("shell", '{"command": "to'), stop="max_tokens")]
    )

    assert error.code == "limit" and "max_output_tokens" in error.message
    assert (error.result.branch, error.result.usage.output) == (None, 10)


async def test_a_sloppy_compatible_server_runs_each_call_once_and_leaves_usage_incomplete(rig):
    await rig.serve(
        rig.agent(provider=OpenAI(base_url=f"{rig.model.url}/v1", api_key_env=False), model="local")
    )
    same_id = Call("shell", {"command": "echo >> ran"}, id="call_0")
    script = [
        Reply(calls=[same_id], stop="end"),
        Reply(calls=[same_id], usage=None),
        Reply("Done.", stop="tool_calls"),
    ]
    result = await rig.run(script)

    assert (rig.repo.show(result.branch, "ran"), len(rig.model.requests)) == ("\n\n", 3)
    assert (result.usage.input, result.usage.complete, result.usage.usd) == (200, False, None)
    assert any("but sent only text" in warning for warning in result.warnings)


async def test_retry_after_sets_the_next_delay(rig):
    await rig.serve()
    times, replies = [], in_turn(Fault(429, headers={"retry-after": "5"}), DONE)
    result = await rig.run(lambda seen: times.append(time.monotonic()) or replies(seen))

    assert times[1] - times[0] >= 5
    assert (result.usage.input, result.usage.complete) == (100, True)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Fault(429, "Out of credit.", code="insufficient_quota"), "quota"),
        (Fault(401, "Bad key."), "provider"),
        (Fault(400, "prompt is too long"), "limit"),
        (Reply("No.", stop="refusal"), "response"),
    ],
)
async def test_what_retrying_cannot_mend_fails_at_once(rig, reply, code):
    await rig.serve()
    assert ((await rig.fail([reply])).code, len(rig.model.requests)) == (code, 1)


async def test_a_wrong_base_url_fails_soon_and_says_so(rig):
    await rig.serve(rig.agent(provider=OpenAI(base_url=f"http://127.0.0.1:{free_port()}", api_key_env=False)))
    error = await rig.fail()
    assert error.code == "provider" and "base_url" in error.message


async def test_a_quota_with_a_known_reset_is_waited_for_unless_the_request_says_otherwise(rig):
    await rig.serve()
    exhausted = Fault(429, code="insufficient_quota", headers={"retry-after": "2"})

    run = await rig.start(in_turn(exhausted, DONE), deadline_s=1.9)
    await status_when(run, phase="awaiting_quota")
    assert (await run.result()).text == "Done."
    assert (await rig.fail([exhausted], on_quota="fail")).code == "quota"
    assert "max_quota_wait_s" in (await rig.fail([exhausted], max_quota_wait_s=1)).message


async def test_events_tell_the_run_in_order_and_resume_from_a_cursor(rig):
    await rig.serve()
    run = await rig.start([shell("echo hi", text="Let me see.", thinking="Hm."), DONE])
    events = [event async for event in run.events()]

    kinds = [kind for kind, _ in itertools.groupby(event.kind for event in events)]
    step = ["step", "text-delta", "reasoning", "text", "usage", "tool", "tool-result"]
    assert kinds == ["phase", *step, "step", "text-delta", "text", "usage", "phase", "closed"]
    assert events[-3].tokens.model_copy(update={"usd": None}) == Tokens(input=100, cached=40, output=10)
    await run.result()
    assert [event async for event in run.events(after=events[3].cursor)] == events[4:]
