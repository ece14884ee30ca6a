"""What only looks like an exhausted quota must not make a dispatch wait."""

import json
import shlex
import time

import pytest

from outpost_temporal.testing import Fault, Reply
from tests.rig.clis import CLAUDE, CODEX
from tests.rig.evidence import history_events
from tests.rig.rig import failure_of
from tests.rig.waiting import until
from tests.rig.wrapper import wrap

pytestmark = [
    pytest.mark.needs("agents"),
    pytest.mark.parametrize("cli", [CLAUDE, CODEX], ids=lambda cli: cli.name),
]

QUOTA_WORDS = "You have hit your usage limit"
NOISE = ["Welcome!", "", "null", "[1]", '{"type":"new"}', '{"cut', "Reconnecting... 2/5", QUOTA_WORDS]


def notice(cli, *, exhausted):
    """The CLI's own line about a rate limit that resets in an hour."""
    reset = int(time.time()) + 3600
    if cli is CLAUDE:
        info = {"status": "rejected" if exhausted else "allowed_warning", "resetsAt": reset}
        return json.dumps({"type": "rate_limit_event", "rate_limit_info": info})
    limits = {"primary": {"usedPercent": 100 if exhausted else 95, "resetsAt": reset}}
    return json.dumps({"method": "account/rateLimits/updated", "params": {"rateLimits": limits}})


def printing(*lines):
    return shlex.join(["printf", r"%s\n", *lines])


def throttled_once(rig, cli, ending):
    """A script: a 429 that passes, a command that prints the words of a quota, and the ending."""

    def script(seen):
        if len(rig.model.requests) == 1:
            return Fault(429, "Slow down.", headers={"retry-after": "1"})
        return ending if seen.step else cli.shell(printing(QUOTA_WORDS))

    return script


async def assert_ends_without_waiting(rig, run):
    async def ended_or_waiting():
        status = await run.status()
        return status.phase in ("done", "awaiting_quota") and status

    status = await until(ended_or_waiting)
    assert status.phase == "done" and status.result.turns == 1
    assert not any(
        event.HasField("timer_started_event_attributes") for event in await history_events(rig, run)
    )
    assert QUOTA_WORDS in rig.last.results[0]


async def test_noise_and_a_quota_notice_cause_no_wait_in_a_turn_that_answers(rig, cli):
    before = f"{printing(*NOISE, notice(cli, exhausted=True))}; {printing(QUOTA_WORDS)} >&2"
    cli.spawn(rig, cli.table(rig, binary=wrap(rig, cli, before=before)))
    run = await rig.start(throttled_once(rig, cli, Reply(QUOTA_WORDS)))

    await assert_ends_without_waiting(rig, run)
    assert ((await run.result()).text, len(rig.model.requests)) == (QUOTA_WORDS, 3)
    assert "quota" in [event.kind async for event in run.events()]


async def test_noise_and_a_rate_limit_warning_do_not_turn_another_failure_into_a_quota(rig, cli):
    before = printing(*NOISE, notice(cli, exhausted=False))
    cli.spawn(rig, cli.table(rig, binary=wrap(rig, cli, before=before)))
    run = await rig.start(throttled_once(rig, cli, Fault(400, "Unrelated trouble.")))

    await assert_ends_without_waiting(rig, run)
    error = await failure_of(run)
    assert error.code == "process" and "Unrelated trouble" in error.message
