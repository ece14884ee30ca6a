"""One run of an agent CLI: started once, followed by any worker, and judged when it ends."""

import asyncio
import shlex
import uuid
from datetime import UTC, datetime

from outpost_temporal.adapters.contract import Command, Turn
from outpost_temporal.adapters.tally import Tally
from outpost_temporal.domain import events
from outpost_temporal.domain.calls import ProbeUsage, RunTurn, Spent, TurnEnded
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.host.answers import keep_answer
from outpost_temporal.host.cli.follower import Follower
from outpost_temporal.host.cli.home import Home
from outpost_temporal.host.cli.verdict import judge
from outpost_temporal.host.hosted import Hosted
from outpost_temporal.host.narration import shown, tell_of_steers
from outpost_temporal.sandbox.output import complete, tail
from outpost_temporal.sandbox.process import Exit, Launch
from outpost_temporal.store.store import lost
from outpost_temporal.store.turns import Probed, TurnRecord

_MAX_OUTPUT_BYTES = 4 * 2**30
_PROBE_S = 5


async def run_turn(dispatch: Hosted, call: RunTurn) -> TurnEnded:
    return await dispatch.effects.once(str(call.key), _Run(dispatch, call).run)


async def spent_on_turn(dispatch: Hosted, call: RunTurn) -> TurnEnded:
    """What a turn did, now that the dispatch has been stopped."""

    async def work() -> TurnEnded:
        if not dispatch.processes[f"turn-{call.key}"].started:
            return TurnEnded()
        return await _Run(dispatch, call).run()

    return await dispatch.effects.once(f"{call.key}-stopped", work, after_stop=True)


async def probe_usage(dispatch: Hosted, call: ProbeUsage) -> Spent:
    """Ask the CLI for its conversation's totals. After a turn, return what they gained in it."""

    async def work() -> Spent:
        name = dispatch.ref(f"{call.key}.{call.when}")
        if (probed := await dispatch.store.get(Probed, name)) is None:
            await dispatch.store.put(
                name, probed := Probed(totals=await _Run(dispatch, call.turn).probe(call))
            )
        if call.when == "before":
            return Spent()
        before = await _baseline(dispatch, call.turn, None)
        if before is None or probed.totals is None:
            return Spent(usage=Usage(complete=False))
        usage = dispatch.agent.usage(None, probed.totals.since(before))
        await dispatch.journal.append(f"{call.key}.probe", events.spends(usage))
        return Spent(usage=usage)

    return await dispatch.effects.once(f"{call.key}-{call.when}", work)


async def _baseline(dispatch: Hosted, call: RunTurn, earlier: TurnRecord | None) -> Tokens | None:
    """What the conversation had spent before the turn, where that is known."""
    if call.transcript is None:
        return Tokens()
    if dispatch.adapter.has("usage_command"):
        probed = await dispatch.store.get(Probed, dispatch.ref(f"{call.key}.before"))
        return probed.totals if probed else None
    return earlier.totals if earlier else None


class _Run:
    def __init__(self, dispatch: Hosted, call: RunTurn) -> None:
        self._dispatch = dispatch
        self._call = call
        self._name = dispatch.ref(call.key)
        self._adapter = dispatch.adapter
        self._credentials = dispatch.credentials
        self._home = Home(dispatch)

    async def run(self) -> TurnEnded:
        dispatch, call = self._dispatch, self._call
        if (record := await dispatch.store.get(TurnRecord, self._name)) is None:
            dispatch.note(turn=call)
            earlier = await self._record(call.transcript)
            turn = await self._turn(earlier)
            tally = Tally(dispatch.agent.usage, await _baseline(dispatch, call, earlier), fork=call.fork)
            follower = Follower(
                dispatch, call, self._adapter, self._adapter.live_input(turn) if turn.live else None, tally
            )
            await self._start(follower, turn, earlier)
            await follower.run()
            await follower.process.stop()  # What it left running might go on spending.
            record = await self._conclude(follower, turn)
            await dispatch.store.put(self._name, record)
            follower.process.discard()
        if record.ended.transcript:
            dispatch.note(conversation=record.ended.conversation, transcript=self._name, prompts=[])
        return record.ended

    async def probe(self, call: ProbeUsage) -> Tokens | None:
        earlier = await self._record(self._call.transcript if call.when == "before" else self._name)
        if earlier is None or earlier.ended.conversation is None:
            return None
        turn = await self._turn(earlier)
        await self._furnish(turn, earlier)
        process = self._dispatch.processes[f"probe-{call.key}-{call.when}"]
        command = self._adapter.usage_command(earlier.ended.conversation)
        launch = Launch(
            self._script(command),
            self._environment(command, turn),
            command.stdin.encode(),
            deadline_s=_PROBE_S,
        )
        done = await complete(process, launch, self._dispatch.mask, 2**20)
        try:
            return None if done.exit_code else self._adapter.usage_result(done.stdout)
        except Exception as error:
            notice = events.Notice(message=shown(f"The usage probe's output could not be read: {error!r}"))
            await self._dispatch.journal.append(process.key, [notice])
            return None

    async def _record(self, name: str | None) -> TurnRecord | None:
        if name and (record := await self._dispatch.store.get(TurnRecord, name)):
            return record
        if name:
            raise lost(name)
        return None

    async def _turn(self, earlier: TurnRecord | None) -> Turn:
        dispatch, call, sandbox = self._dispatch, self._call, self._dispatch.processes.sandbox
        variable = self._credentials.variable
        return Turn(
            text="\n\n".join(await dispatch.texts(call.prompts, call.steers)),
            id=str(uuid.uuid5(uuid.NAMESPACE_URL, self._name)),
            workspace=str(dispatch.processes.root / "workspace"),
            resume=earlier.ended.conversation if earlier else None,
            fork=call.fork,
            live=sandbox.live_input and self._adapter.has("live_input"),
            isolated=sandbox.isolated,
            auth=self._credentials.auth,
            key=dispatch.variable(variable).strip() if variable else None,
            usd_left=call.allowance.bounds.get("usd") if dispatch.agent.price is None else None,
        )

    async def _start(self, follower: Follower, turn: Turn, earlier: TurnRecord | None) -> None:
        command, process, options = (
            self._adapter.request(turn),
            follower.process,
            self._dispatch.manifest.options,
        )
        if process.started:
            return
        await self._furnish(turn, earlier)
        await tell_of_steers(self._dispatch, self._call.steers)
        if turn.live and command.stdin:
            process.send("prompt", command.stdin.encode())
        launch = Launch(
            self._script(command, *self._adapter.options.args),
            self._environment(command, turn),
            stdin=command.stdin.encode(),
            live_input=turn.live,
            deadline_s=options.deadline_s,
            idle_s=options.idle_s,
            max_output_bytes=_MAX_OUTPUT_BYTES,
        )
        await process.start(launch)

    async def _furnish(self, turn: Turn, earlier: TurnRecord | None) -> None:
        if self._credentials.private_home:
            await self._home.install(self._adapter.home_files(turn))
            if earlier and earlier.files:
                await self._home.restore(earlier.files)

    def _script(self, command: Command, *more: str) -> str:
        return "exec " + shlex.join(
            [self._adapter.options.binary or command.executable, *command.arguments, *more]
        )

    def _environment(self, command: Command, turn: Turn) -> dict[str, str]:
        environment = self._dispatch.environment
        if self._credentials.private_home:
            environment[self._adapter.home_variable] = str(self._home.path)
        if turn.key and (variable := self._adapter.key_variables.get(turn.auth, self._credentials.variable)):
            environment[variable] = turn.key
        return environment | dict(command.environment)

    async def _conclude(self, follower: Follower, turn: Turn) -> TurnRecord:
        dispatch, tally, process = self._dispatch, follower.tally, follower.process
        exit, keep = process.exit or Exit(137, "lost"), self._adapter.options.max_output_bytes
        stdout = await asyncio.to_thread(tail, process, "out", keep, dispatch.mask)
        stderr = await asyncio.to_thread(tail, process, "err", keep, dispatch.mask)
        verdict = judge(self._adapter, dispatch.manifest.options, tally, exit, stderr, follower.fault)

        conversation = tally.conversation or (None if turn.fork else turn.resume)
        heard = (
            follower.confirmed > 0 if turn.live else tally.active or bool(tally.conversation) or not exit.code
        )
        # Killed that early, a CLI leaves a conversation that cannot be resumed.
        if exit.reason == "lost" and not tally.active and turn.resume is None:
            heard = False
        files, usage, warnings = None, tally.usage, list(verdict.warnings)
        if heard and conversation and self._credentials.private_home and self._adapter.conversation_paths:
            try:
                captured = await self._home.capture(
                    self._adapter.conversation_paths, files := f"{self._name}.tgz"
                )
                usage = self._recount(follower, conversation, captured) or usage
            except OutpostError as error:
                files = None
                warnings.append(f"The conversation could not be saved for a continuation. {error}")
        cut_short = not tally.finished and (exit.reason is not None or exit.code > 128)
        silent = not usage.total and not tally.totalled and verdict.failure is None
        failure = verdict.failure
        if failure:
            message = await dispatch.store.excerpt(
                f"{self._name}.error", dispatch.mask(failure.message), 4000
            )
            failure = failure.model_copy(update={"message": message})
        text = (
            dispatch.mask(tally.text)
            if tally.text is not None
            else ""
            if failure or verdict.interrupted
            else stdout
        )
        ended = TurnEnded(
            usage=usage + Usage(complete=not (cut_short or silent)),
            totalled=tally.totalled,
            delivered=[steer.number for steer in self._call.steers if heard],
            injected=follower.injected,
            conversation=conversation if heard else None,
            transcript=self._name if heard and conversation else None,
            text=await keep_answer(dispatch, self._call.key, text),
            failure=failure,
            interrupted=verdict.interrupted,
            reset_in_s=_wait_for(tally.reset_at) if failure and tally.reset_at else None,
            warnings=warnings,
        )
        return TurnRecord(ended=ended, totals=tally.totals, files=files, stdout=stdout, stderr=stderr)

    def _recount(self, follower: Follower, conversation: str, files: dict[str, bytes]) -> Usage | None:
        if not self._adapter.has("transcript_usage"):
            return None
        try:
            totals = self._adapter.transcript_usage(conversation, files)
        except Exception as error:
            raise OutpostError(
                "conversation", self._dispatch.mask(f"transcript_usage raised {error!r}.")
            ) from None
        return follower.tally.recount(totals) if totals else None


def _wait_for(reset_at: datetime) -> float:
    """A reset that has passed means that the clocks differ, so wait a little all the same."""
    left_s = (reset_at.astimezone(UTC) - datetime.now(UTC)).total_seconds()
    return left_s + 1 if left_s > -5 else 60
