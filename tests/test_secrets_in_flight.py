"""A key stays out of what can be seen only while a dispatch runs: heartbeats, retried failures and argv."""

import pytest

from outpost_temporal import Agent, Anthropic, HostSandbox
from outpost_temporal.testing import Fault, Reply
from tests.rig.adapters import MYCLI, Transcribed
from tests.rig.evidence import files_holding, processes_with_argument
from tests.rig.rig import failure_of
from tests.rig.waiting import Gate

KEY, MASKED = "sk-in-flight-0123456789", "[secret MODEL_KEY]"


@pytest.fixture(autouse=True)
def key_in_the_environment(monkeypatch):
    monkeypatch.setenv("MODEL_KEY", KEY)


def loop_agent(rig):
    return rig.agent(provider=Anthropic(base_url=rig.model.url, api_key_env="MODEL_KEY"))


async def pending_activity(run):
    """What the UI shows of the activity that is running. None of it is in history yet."""
    (activity,) = (await run.handle.describe()).raw_description.pending_activities
    return activity


async def test_a_key_that_the_vendor_quotes_is_masked_in_the_failure_that_is_retried(rig):
    await rig.serve(loop_agent(rig))
    gate = Gate()
    replies = iter([Fault(500, f"No capacity for {KEY}."), Reply("Done.", pause=gate)])
    run = await rig.start(lambda seen: next(replies))
    await gate.reached()
    activity = await pending_activity(run)
    gate.open()
    await run.result()

    assert "No capacity for" in activity.last_failure.message
    assert KEY.encode() not in activity.SerializeToString() + await rig.history_bytes(run)


async def test_a_key_in_an_unexpected_exception_reaches_no_heartbeat_failure_or_log(rig, capfd, caplog):
    shown = []

    class Broken(HostSandbox):
        async def open(self, site):
            shown.append(await pending_activity(rig.outpost.attach("leaky")))
            raise RuntimeError(f"Refused {KEY}") from ValueError(f"Caused by {KEY}")

    await rig.serve(loop_agent(rig), sandbox=Broken())
    run = await rig.start(id="leaky")
    error = await failure_of(run)

    assert shown[-1].heartbeat_details.payloads and MASKED in shown[-1].last_failure.message
    assert not any(KEY.encode() in activity.SerializeToString() for activity in shown)
    assert MASKED in error.message and KEY not in error.message
    assert KEY.encode() not in await rig.history_bytes(run)
    logs = "".join(capfd.readouterr()) + caplog.text
    assert MASKED in logs and KEY not in logs


async def test_a_key_reaches_a_cli_and_its_home_through_no_command_line_or_script(rig):
    spawned = []

    class Recording(HostSandbox):
        """Sees the commands that end too soon to be found in the process table."""

        async def spawn(self, site, arguments, environment):
            spawned.extend(arguments)
            await super().spawn(site, arguments, environment)

    adapter = Transcribed(binary=MYCLI, api_key_env="MODEL_KEY")
    await rig.serve(Agent(adapter, requires_approval=False), sandbox=Recording())
    latch = rig.latch()
    run = await rig.start(brief=f'{latch.command}; say "$MODEL_KEY"')
    await latch.reached()

    assert processes_with_argument(MYCLI) and processes_with_argument(KEY) == []
    assert [path.name for path in files_holding(rig.state, KEY)] == ["auth.json"]
    latch.open()
    assert (await run.result()).text == MASKED
    assert spawned and KEY not in " ".join(spawned)
