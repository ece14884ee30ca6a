"""Evaluators, approval, idempotency, rates and pools, across workers."""

import asyncio
import itertools
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outpost_temporal import Agent, Branch, Budget, Pool
from outpost_temporal.domain.leases import Claim, Holder, Leases
from outpost_temporal.domain.policy import Policy
from outpost_temporal.testing import Fault, Reply
from tests.rig.adapters import MYCLI, Resumable
from tests.rig.rig import DONE, failure_of, shell
from tests.rig.user_code import no_secrets
from tests.rig.waiting import Gate, status_when, until


def decisions(result):
    return [(entry.policy, entry.decision, entry.by) for entry in result.audit]


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans(), st.floats(0, 4))))
def test_a_gate_never_exceeds_its_rate_or_its_cap_and_serves_in_order(moves):
    book, policy, now, starts = (
        Leases(kind="gate"),
        Policy(rate_limit="3/10 seconds", max_concurrent=2),
        0,
        [],
    )
    for number, release, pause in moves:
        now += pause
        holder = Holder(name=str(number), dispatch_id="", first_run_id="", host="")
        held, ahead = holder.name in book.holders, list(itertools.takewhile(holder.name.__ne__, book.waiting))
        book.take(Claim(holder=holder, release=release, policy=policy), now)
        if holder.name in book.holders and not held:
            starts.append(now)
            assert [each.name for each in book.due(now)][: len(ahead)] == ahead
        assert len(book.holders) <= 2 and sum(start + 10 > now for start in starts) <= 3


async def test_thirty_dispatches_on_two_workers_with_a_restart_keep_to_the_rate_and_the_cap(rig):
    table, log = rig.table(rate_limit="5/3 seconds", max_concurrent=3), rig.folder / "log"
    first = rig.spawn(table)
    rig.spawn(table, name="second", state_dir=rig.folder / "second")
    rig.model.script = [shell(f"echo + >> {log}; sleep 0.3; echo - >> {log}"), DONE]
    runs = [await rig.start() for _ in range(30)]
    await until(lambda: log.exists() and log.read_text().count("+") >= 10)
    await first.stop()
    rig.spawn(table)
    results = await asyncio.gather(*(run.result() for run in runs))

    marks = [1 if mark == "+" else -1 for mark in log.read_text().split()]
    assert marks.count(1) == 30 and max(itertools.accumulate(marks)) <= 3
    # A place is granted after the activity that asks for it is scheduled, and before that activity ends.
    grants = sorted(
        [await rig.last_activity_span(run, "Ask for a place") for run in runs], key=lambda span: span[1]
    )
    for group in (grants[at : at + 6] for at in range(25)):
        assert max(end for _, end in group) - min(start for start, _ in group) >= 3
    assert any(("rate_limit", "delayed", "rate_limit") in decisions(result) for result in results)


async def test_a_terminated_dispatch_frees_its_place_once_its_agent_is_stopped(rig):
    await rig.serve(
        agents={mode: rig.agent(max_concurrent=1, on_limit=mode) for mode in ("wait", "refuse")}, sweep_s=1
    )
    for mode in ("wait", "refuse"):
        latch = rig.latch()
        holder = await rig.start([shell(latch.command)], agent=mode)
        await latch.reached()
        tree, second = await rig.process_tree(holder), await rig.start([DONE], agent=mode)
        if mode == "wait":
            await status_when(second, phase="rate_limited")
        else:
            assert "max_concurrent is 1" in (await failure_of(second)).message
        await holder.handle.terminate()
        result = await (second.result() if mode == "wait" else rig.run(agent=mode))
        assert (result.outcome, rig.alive(tree)) == ("succeeded", [])


async def test_ten_concurrent_starts_with_one_key_start_one_agent_and_ask_once(rig):
    table = rig.table(requires_approval=True, requires_idempotency_key=True)
    first = rig.spawn(table)
    rig.spawn(table, name="second", state_dir=rig.folder / "second")
    request = {"idempotency_key": "ticket-7", "branch": Branch(name="once", if_exists="fail")}
    runs = await asyncio.gather(*(rig.start([shell("echo >> ran"), DONE], **request) for _ in range(10)))

    async def asking():
        statuses = [await run.status() for run in runs]
        settled = all(status.audit for status in statuses)
        return settled and [
            run for run, status in zip(runs, statuses, strict=True) if status.pending_approvals
        ]

    (asker,) = await until(asking)
    await first.stop()
    rig.spawn(table)
    await asker.approve()
    results = await asyncio.gather(*(run.result() for run in runs))

    assert all(result == results[0] for result in [*results, await rig.run(**request)])
    assert (len(rig.model.requests), rig.repo.show("once", "ran")) == (2, "\n")
    assert (await rig.fail(brief="Something else.", **request)).code == "idempotency"
    assert (await rig.fail()).code == "idempotency"


async def test_a_failed_run_frees_its_key_and_a_result_is_kept_only_so_long(rig):
    await rig.serve(rig.agent(idempotency_ttl_s=1))
    assert (await rig.fail([Fault(401)], idempotency_key="k")).code == "provider"
    assert (await rig.run([DONE], brief="Another try.", idempotency_key="k")).outcome == "succeeded"

    async def runs_again():
        await rig.run(brief="Another try.", idempotency_key="k")
        return len(rig.model.requests) == 3

    await until(runs_again)


async def test_evaluators_come_before_approval_which_can_expire_and_each_decision_is_on_record(rig):
    def broken(request):
        assert request.metadata.get("team"), "no team"

    await rig.serve(
        rig.agent(
            evaluators=[no_secrets, broken], requires_approval=True, approval_expires_s=3, rate_limit="9/day"
        )
    )
    refused = await rig.start(brief="Print the password.")
    error = await failure_of(refused)
    assert (error.code, decisions(error.result)) == ("denied", [("evaluator", "denied", "no_secrets")])
    assert [event.reason async for event in refused.events() if event.kind == "decision"] == [
        "Briefs must not mention passwords."
    ]
    assert "no team" in (await rig.fail()).message

    began = time.monotonic()
    assert "expired" in (await rig.fail(metadata={"team": "a"})).message and time.monotonic() - began >= 3

    run = await rig.start(metadata={"team": "a"})
    await run.approve(by="ops", reason="Looks fine.")
    result = await run.result()
    assert decisions(result)[1:] == [
        ("evaluator", "allowed", "broken"),
        ("approval", "allowed", "ops"),
        ("rate_limit", "allowed", "rate_limit"),
    ]
    assert [event.by async for event in run.events() if event.kind == "decision"] == [
        entry.by for entry in result.audit
    ]


@pytest.mark.parametrize("kind", ["loop", "cli"])
async def test_parallel_dispatches_share_a_pool_and_overshoot_it_by_a_bounded_amount(rig, kind):
    await rig.serve(
        rig.agent() if kind == "loop" else Agent(Resumable(binary=MYCLI), requires_approval=False)
    )
    rig.model.script = lambda seen: shell("true")
    brief, pool = "session s; while :; do spend 100; tool; sleep 2; done", Pool(name="nightly", input=1000)
    errors = await asyncio.gather(*(rig.fail(brief=brief, budget=Budget(pool=pool)) for _ in range(4)))

    assert {error.code for error in errors} == {"budget"}
    assert (
        1000
        <= sum(error.result.usage.input for error in errors)
        <= 1000 + 4 * (100 if kind == "loop" else 200)
    )
    late = await rig.fail(budget=Budget(pool=Pool(name="nightly")))
    assert "pool nightly is spent" in late.message and late.result.usage.input == 0


async def test_raising_a_pool_wakes_a_paused_dispatch(rig):
    await rig.serve(max_history_events=20)
    run = await rig.start(
        [shell("true"), DONE], budget=Budget(pool=Pool(name="p", input=100), on_exhausted="pause")
    )
    await status_when(run, phase="awaiting_budget")
    await run.set_budget(Budget(pool=Pool(name="p", input=200)))
    assert decisions(await run.result()) == [("budget", "allowed", "budget")]


async def test_a_dispatch_can_be_denied_while_it_queues(rig):
    await rig.serve(rig.agent(rate_limit="1/day"))
    await rig.run()
    run = await rig.start()
    await status_when(run, phase="rate_limited")
    await run.deny(by="ops")
    assert (await failure_of(run)).code == "denied"


async def test_a_late_steer_does_not_cost_a_paid_answer_when_others_have_emptied_the_pool(rig):
    await rig.serve()
    gate, budget = Gate(), Budget(pool=Pool(name="shared", input=150))
    rig.model.script = lambda seen: Reply("Paid for.", pause=gate) if seen.prompts[0] == "slow" else DONE
    run = await rig.start(brief="slow", budget=budget)
    await gate.reached()
    await rig.run(brief="quick", budget=budget)
    await run.steer("One more thing.")
    gate.open()
    result = await run.result()
    assert (result.text, result.steering[0].delivery) == ("Paid for.", "undelivered")
