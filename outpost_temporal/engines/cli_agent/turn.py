"""One turn of an agent CLI. Its process is started once, and any worker on the host can follow it."""

import asyncio
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from outpost_temporal.adapters.contract import Turn
from outpost_temporal.adapters.tally import Tally
from outpost_temporal.domain import events
from outpost_temporal.domain.calls import RunTurn, TurnEnded
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.text import keep_tail
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.engines.cli_agent.follower import Follower
from outpost_temporal.engines.cli_agent.remote_metering import final_spend
from outpost_temporal.engines.cli_agent.runner import Runner
from outpost_temporal.engines.cli_agent.verdict import judge, with_gateways_record, without_answer
from outpost_temporal.host.answers import keep_answer
from outpost_temporal.host.checkpoints import checkpoint
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.narration import journal_steers
from outpost_temporal.host.streams import OutputRecorder
from outpost_temporal.sandbox.output import tail
from outpost_temporal.sandbox.process import Exit, Launch, Process
from outpost_temporal.store.turns import TurnRecord, TurnSoFar

_MAX_OUTPUT_BYTES = 4 * 2**30
_EVIDENCE_BYTES = 64 * 1024
"""How much of the end of stderr a verdict rests on, however little of it is kept."""
_LOST = Exit(137, "lost")


async def run_turn(dispatch: LocalDispatch, call: RunTurn) -> TurnEnded:
    async def work() -> TurnEnded:
        await dispatch.processes.sync()
        return await _run(Runner(dispatch, call))

    return await dispatch.effects.once(str(call.key), work)


async def spent_on_turn(dispatch: LocalDispatch, call: RunTurn) -> TurnEnded:
    """Read a stopped turn's output to its end, and return what the turn did and cost."""

    async def work() -> TurnEnded:
        return (
            await _run(Runner(dispatch, call))
            if dispatch.processes[f"turn-{call.key}"].started
            else TurnEnded()
        )

    return await dispatch.effects.once(f"{call.key}-stopped", work, after_stop=True)


async def turn_from_lost_host(dispatch: LocalDispatch, key: int) -> TurnEnded | None:
    """If turn `key` was begun in a sandbox that is lost, end it at its last checkpoint, and return how it ended."""
    name = dispatch.records.ref(key)
    so_far = await dispatch.records.store.get(TurnSoFar, f"{name}.so-far") if dispatch.epoch else None
    if so_far is None or so_far.epoch >= dispatch.sandbox_epoch:
        return None
    if (record := await dispatch.records.store.get(TurnRecord, name)) is None:
        record = so_far.record
        if dispatch.processes.remote and (spent := await final_spend(dispatch, key)):
            record = record.model_copy(update={"ended": record.ended.model_copy(update={"usage": spent})})
        await dispatch.records.store.put(name, record)
    return _with_position_saved(dispatch, record.ended)


def _with_position_saved(dispatch: LocalDispatch, ended: TurnEnded) -> TurnEnded:
    if ended.transcript:
        dispatch.position.update(conversation=ended.conversation, transcript=ended.transcript, prompts=[])
    return ended


async def _run(runner: Runner) -> TurnEnded:
    try:
        return await _run_to_its_end(runner)
    finally:
        if runner.metering:
            runner.metering.release()


async def _run_to_its_end(runner: Runner) -> TurnEnded:
    dispatch, call, adapter = runner.dispatch, runner.call, runner.adapter
    if record := await dispatch.records.store.get(TurnRecord, runner.name):
        return _with_position_saved(dispatch, record.ended)
    if ended := await turn_from_lost_host(dispatch, call.key):
        return ended
    dispatch.position.update(turn=call)
    earlier = await runner.record(call.transcript)
    turn = await runner.turn(earlier)
    tally = Tally(runner.agent.usage, await runner.baseline(earlier), fork=call.fork)
    follower = Follower(runner, adapter.live_input(turn) if turn.live else None, tally)
    process = follower.process
    if not process.started:
        await _checkpoint_turn(runner, follower, turn)
        await _start(runner, process, await runner.route_through_gateway(turn), earlier)
    elif runner.metering and not process.exit:
        await runner.metering.resume(runner.key)

    stderr = OutputRecorder(
        dispatch.records,
        lambda _, text: events.Stderr(text=text, subagent=runner.subagent),
        adapter.options.max_output_bytes,
    )
    checkpointing = asyncio.create_task(_keep_checkpoints(runner, follower, turn))
    try:
        async with stderr.following(lambda: [(process, "err")], even_if_short=True):
            await follower.run()
    finally:
        checkpointing.cancel()
    await process.stop()  # Processes that it left behind might go on spending.
    if runner.metering:
        await runner.metering.end()
    record = await _conclude(runner, follower, turn, process.exit or _LOST)
    await checkpoint(dispatch)
    await dispatch.records.store.put(runner.name, record)
    process.discard()
    return _with_position_saved(dispatch, record.ended)


async def _keep_checkpoints(runner: Runner, follower: Follower, turn: Turn) -> None:
    while runner.dispatch.can_be_lost:
        await asyncio.sleep(runner.dispatch.settings.checkpoint_s)
        with suppress(Retry, OSError, OutpostError):  # The previous checkpoint remains.
            await _checkpoint_turn(runner, follower, turn)


async def _checkpoint_turn(runner: Runner, follower: Follower, turn: Turn) -> None:
    """Store the turn as another host would find it if this one were lost now.

    The conversation is captured before the files, so the files hold all the changes that it mentions.
    """
    dispatch = runner.dispatch
    if dispatch.can_be_lost:
        name = f"{runner.name}.so-far"
        record, before = (
            await _conclude(runner, follower, turn, _LOST),
            await dispatch.records.store.get(TurnSoFar, name),
        )
        so_far = record.ended.model_copy(update={"usage": record.ended.usage + Usage(complete=False)})
        record = record.model_copy(update={"ended": so_far})
        await checkpoint(dispatch)
        await dispatch.records.store.put(name, TurnSoFar(epoch=dispatch.epoch, record=record))
        follower.mark_checkpointed(record.ended.injected)
        if before and before.record.files:
            await dispatch.records.store.delete([before.record.files])


async def _start(runner: Runner, process: Process, turn: Turn, earlier: TurnRecord | None) -> None:
    command = runner.adapter.request(turn)
    await runner.prepare_home(turn, earlier)
    await journal_steers(runner.dispatch.records, runner.call.steers)
    if turn.live and command.stdin:
        process.send("prompt", command.stdin.encode())
    launch = Launch(
        runner.script(runner.with_options(command), turn),
        runner.environment(command, turn),
        stdin=command.stdin.encode(),
        live_input=turn.live,
        deadline_s=runner.options.deadline_s,
        idle_s=runner.options.idle_s,
        max_output_bytes=_MAX_OUTPUT_BYTES,
        orphan_s=runner.orphan_s,
        kill_first=runner.adapter.ignores_sigterm,
    )
    await process.start(launch)


async def _conclude(runner: Runner, follower: Follower, turn: Turn, exit: Exit) -> TurnRecord:
    """Judge the turn, capture the CLI's transcript, and put together the turn's record."""
    dispatch, call, tally, process = runner.dispatch, runner.call, follower.tally, follower.process
    keep, injected = runner.adapter.options.max_output_bytes, follower.injected
    stdout = await asyncio.to_thread(tail, process, "out", keep, dispatch.mask)
    stderr = await asyncio.to_thread(tail, process, "err", keep, dispatch.mask)
    evidence = await asyncio.to_thread(tail, process, "err", _EVIDENCE_BYTES, dispatch.mask)
    verdict = judge(
        runner.adapter, runner.options, tally, exit, evidence, follower.fault, was_asking=bool(follower.asks)
    )
    if runner.metering:
        verdict = await with_gateways_record(verdict, runner.metering, runner.adapter, tally)
    if runner.adapter.requires_answer and not (tally.answered or verdict.failure or verdict.interrupted):
        may_resume = runner.adapter.resumable and not call.tool and bool(tally.conversation or turn.resume)
        verdict = without_answer(runner.adapter, await runner.empty_turns(), may_resume=may_resume)
        await runner.note_empty_turns(verdict.empty_turns)
    if failure := verdict.failure:
        message = await dispatch.records.store.excerpt(
            f"{runner.name}.error", dispatch.mask(failure.message), 4000
        )
        failure = failure.model_copy(update={"message": message})

    prompt_read = _prompt_was_read(follower, turn, exit)
    resumed = None if turn.fork else turn.resume
    conversation = (tally.conversation or resumed) if prompt_read else None
    files, recounted, warnings = None, None, list(verdict.warnings)
    if conversation and runner.credentials.private_home and runner.adapter.conversation_paths:
        try:
            files, recounted = await _capture(runner, tally, conversation)
        except OutpostError as error:
            warnings.append(f"The conversation could not be saved for a continuation. {error}")
    usage, totals = recounted or (tally.usage, tally.totals)
    cut_short = not tally.finished and (exit.reason is not None or exit.code > 128)
    silent = not (usage.total or tally.totalled or recounted or failure)
    usage += Usage(complete=not (cut_short or silent))
    if runner.metering:
        usage, doubts = runner.metering.usage(
            usage if tally.active else Usage(), is_resumed=bool(turn.resume)
        )
        warnings += doubts

    warnings += [*follower.asks.warnings, *await runner.earlier_decisions.warnings()]

    text = tally.text
    if text is None:  # The adapter found no answer, so a turn that went well has its plain output as one.
        text = "" if failure or verdict.interrupted else stdout
    if call.tool and tally.text:
        text = keep_tail(dispatch.mask(text), keep)
    ended = TurnEnded(
        usage=usage,
        totalled=tally.totalled or recounted is not None or runner.metering is not None,
        delivered=[steer.number for steer in call.steers if prompt_read],
        injected=injected if prompt_read else [],
        conversation=conversation,
        transcript=runner.name if conversation and not call.tool else None,
        text=await keep_answer(dispatch.records, call.key, text),
        elapsed_s=process.age_s,
        failure=failure,
        interrupted=verdict.interrupted,
        reset_in_s=_wait_for(tally.reset_at) if failure and tally.reset_at else None,
        warnings=warnings,
        asks=follower.asks.pending if prompt_read else (),
    )
    return TurnRecord(ended=ended, totals=totals, files=files, stdout=stdout, stderr=stderr)


def _prompt_was_read(follower: Follower, turn: Turn, exit: Exit) -> bool:
    """Whether the prompt is now part of a conversation."""
    tally = follower.tally
    if exit.reason == "lost" and not tally.active and turn.resume is None:
        return False  # Killed that early, a CLI leaves a conversation that cannot be resumed.
    if turn.live:
        return follower.confirmed > 0
    return tally.active or bool(tally.conversation) or not exit.code


async def _capture(
    runner: Runner, tally: Tally, conversation: str
) -> tuple[str, tuple[Usage, Tokens] | None]:
    """Store the CLI's own transcript. Returns its name, and the turn's usage and totals if they can be read from it."""
    adapter, name = runner.adapter, f"{runner.name}.{uuid.uuid4().hex[:8]}.tgz"
    files = await runner.home.capture(adapter.conversation_paths, name)
    try:
        totals = adapter.transcript_usage(conversation, files) if adapter.has("transcript_usage") else None
    except Exception as error:
        raise OutpostError(
            "conversation", runner.dispatch.mask(f"transcript_usage raised {error!r}.")
        ) from None
    return name, (tally.recount(totals), totals) if totals else None


def _wait_for(reset_at: datetime) -> float:
    """The seconds until a quota resets. If that is in the past the clocks differ, so wait a minute."""
    left_s = (reset_at.astimezone(UTC) - datetime.now(UTC)).total_seconds()
    return left_s + 1 if left_s > -5 else 60
