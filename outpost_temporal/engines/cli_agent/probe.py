"""Asking a CLI for its conversation's totals."""

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import ProbeUsage, Spent
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.engines.cli_agent.runner import Runner
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.narration import text_for_event
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.store.turns import Probed

_DEADLINE_S = 5


async def probe_usage(dispatch: LocalDispatch, call: ProbeUsage) -> Spent:
    """Before a turn, store a baseline. After it, return what the totals have gained."""

    async def work() -> Spent:
        runner, name = Runner(dispatch, call.turn), dispatch.records.ref(f"{call.key}.{call.when}")
        if (probed := await dispatch.records.store.get(Probed, name)) is None:
            await dispatch.records.store.put(name, probed := Probed(totals=await _totals(runner, call)))
        if call.when == "before":
            return Spent()
        before = await runner.baseline(None)
        if before is None or probed.totals is None:
            return Spent(usage=Usage(complete=False))
        usage = runner.agent.usage(None, probed.totals.since(before))
        await dispatch.records.journal.append(f"{call.key}.probe", events.spends(usage))
        return Spent(usage=usage)

    return await dispatch.effects.once(f"{call.key}-{call.when}", work)


async def _totals(runner: Runner, call: ProbeUsage) -> Tokens | None:
    dispatch = runner.dispatch
    earlier = await runner.record(call.turn.transcript if call.when == "before" else runner.name)
    if earlier is None or earlier.ended.conversation is None:
        return None
    turn = await runner.turn(earlier)
    command = runner.usage_command(turn, earlier.ended.conversation)
    await runner.prepare_home(turn, earlier)
    process = dispatch.processes[f"probe-{call.key}-{call.when}"]
    launch = Launch(
        runner.script(command, turn),
        runner.environment(command, turn),
        command.stdin.encode(),
        deadline_s=_DEADLINE_S,
    )
    done = await complete(process, launch, dispatch.mask, 2**20)
    try:
        return None if done.exit_code else runner.adapter.usage_result(done.stdout)
    except Exception as error:
        notice = events.Notice(
            message=text_for_event(f"The usage probe's output could not be read: {error!r}")
        )
        await dispatch.records.journal.append(process.key, [notice])
        return None
