"""What a routing function spends on choosing, and reports with `charge`."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from outpost_temporal import Budget, Price, Routing, Tokens
from outpost_temporal.testing import Fault, Reply
from tests.rig.rig import DONE, MODEL, failure_of, shell
from tests.rig.waiting import Gate, until

ASKED = Tokens(input=1000, output=5)
PRICES = {"judge": Price(input=10, output=0), MODEL: Price(input=1000, output=0)}


def plain(context, messages):
    context.charge("judge", ASKED)
    return "own"


async def in_two_parts(context, messages):
    context.charge("judge", Tokens(input=400))
    await asyncio.sleep(0)
    context.charge("judge", Tokens(input=600, output=5))


def raising(context, messages):
    context.charge("judge", ASKED)
    raise ZeroDivisionError


async def logged(context, messages):
    """For a worker in a process of its own. With HANG set, it never returns."""
    with Path(os.environ["ROUTING_LOG"]).open("a") as log:
        log.write("asked\n")
    context.charge("judge", ASKED)
    if "HANG" in os.environ:
        await asyncio.Event().wait()


async def serve(rig, choose, price=PRICES):
    await rig.serve(rig.agent(harness={"routing": Routing(choose, {"own": MODEL})}, price=price))


def spawn(rig, **environment):
    routing = {"choose": f"{__name__}:logged", "models": {"own": MODEL}}
    environment["ROUTING_LOG"] = str(rig.folder / "asked")
    return rig.spawn(rig.table(routing=routing), environment=environment)


def times_asked(rig):
    return len((rig.folder / "asked").read_text().split())


async def shown(run, kind):
    return [event async for event in run.events() if event.kind == kind]


async def charges_shown(run):
    return [event.tokens.input for event in await shown(run, "usage") if event.model == "judge"]


@pytest.mark.parametrize("choose", [plain, in_two_parts, raising])
async def test_each_steps_charge_is_priced_by_its_model_and_shown(rig, choose):
    await serve(rig, choose)
    run = await rig.start([shell("true"), DONE])
    usage = (await run.result()).usage

    assert usage.by_model["judge"] == Tokens(input=2000, output=10, usd=0.02)
    assert (usage.input, usage.complete) == (2200, True)
    assert usage.usd == pytest.approx(0.02 + usage.by_model[MODEL].usd)
    assert (await charges_shown(run), await shown(run, "discarded")) == ([1000, 1000], [])


async def test_a_charge_that_spends_the_budget_stops_the_steps_request(rig):
    await serve(rig, plain)
    run = await rig.start(budget=Budget(usd=0.01))
    error = await failure_of(run)
    assert (error.code, error.result.usage.usd, rig.model.requests) == ("budget", 0.01, [])
    assert await charges_shown(run) == [1000]


async def test_a_retried_request_is_charged_for_once(rig):
    replies = iter([Fault(529), Reply(""), DONE])
    await serve(rig, plain)
    run = await rig.start(lambda seen: next(replies))
    assert ((await run.result()).usage.by_model["judge"].input, len(rig.model.requests)) == (1000, 3)
    assert await charges_shown(run) == [1000]


async def test_a_cancel_during_the_function_keeps_its_charge(rig):
    charged = asyncio.Event()

    async def choose(context, messages):
        context.charge("judge", ASKED)
        charged.set()
        await asyncio.Event().wait()

    await serve(rig, choose)
    run = await rig.start()
    await charged.wait()
    await run.cancel()
    assert (await run.result()).usage.by_model["judge"].input == 1000


async def test_a_kill_during_the_request_neither_loses_nor_repeats_the_charge(rig):
    worker, gate = spawn(rig), Gate()
    run = await rig.start([Reply("Done.", pause=gate)])
    await gate.reached()
    await worker.stop(signal.SIGKILL)
    gate.open()
    spawn(rig)

    assert ((await run.result()).usage.by_model["judge"].input, times_asked(rig)) == (1000, 1)
    assert await charges_shown(run) == [1000]


async def test_a_kill_during_the_function_counts_both_of_its_calls(rig):
    worker = spawn(rig, HANG="1")
    run = await rig.start()
    await until(lambda: list(rig.state.rglob("*.attempts")))
    await worker.stop(signal.SIGKILL)
    spawn(rig)

    assert ((await run.result()).usage.by_model["judge"].input, times_asked(rig)) == (2000, 2)
    assert await charges_shown(run) == [2000]


async def test_another_vendors_model_has_its_list_price_and_a_reported_price_stands(rig):
    def choose(context, messages):
        context.charge("gpt-4o-mini", ASKED)
        context.charge("judge", Tokens(input=1, usd=0.5))

    await serve(rig, choose, price=None)
    usage = (await rig.run(budget=Budget(usd=1))).usage
    assert usage.by_model["gpt-4o-mini"].usd > 0 and usage.by_model["judge"].usd == 0.5 and usage.complete


async def test_a_charge_with_no_price_is_incomplete_to_a_budget_in_dollars_only(rig):
    await serve(rig, plain, price=None)
    assert (await rig.run(budget=Budget(total=10_000))).usage.complete
    run = await rig.start([shell("true"), DONE], budget=Budget(usd=1, on_incomplete="stop"))
    assert (await failure_of(run)).code == "budget"
    assert "judge, which has no known price" in (await shown(run, "warning"))[0].message


@pytest.mark.parametrize("tokens", [Tokens(input=-50), Tokens(input=1, usd=float("nan")), {"input": 1}])
async def test_a_charge_that_is_no_amount_is_refused(rig, tokens):
    await serve(rig, lambda context, messages: context.charge("judge", tokens))
    run = await rig.start()
    assert (await run.result()).usage.input == 100
    assert "charge() takes" in (await shown(run, "warning"))[0].message
