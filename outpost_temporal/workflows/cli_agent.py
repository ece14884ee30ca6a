"""The turns of an agent CLI: run it, pass on what arrives meanwhile, and resume it until it has answered."""

import asyncio

from temporalio import workflow

from outpost_temporal.domain.calls import GO_ON, MOVED, ProbeUsage, RunTurn, Tell, TurnEnded
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import CliPlan
from outpost_temporal.domain.state import Running
from outpost_temporal.domain.steering import Steer
from outpost_temporal.workflows.context import Context

_MAX_LOSSES = 5


class Cli:
    def __init__(self, context: Context, plan: CliPlan) -> None:
        self._context = context
        self._state = context.state
        self._plan = plan

    async def answer(self) -> None:
        """Run turns, from wherever the state says they are, until one answers and no steer is left to resume with."""
        state = self._state
        while True:
            running = state.running or await self._begin()
            verb = "resume" if running.call.transcript else "run"
            ended = await follow(
                self._context, running, f"Turn {state.turn}: {verb} {self._context.plan.agent}"
            )
            if self._plan.probes and ended.transcript and not ended.totalled:
                ended = await with_probed_usage(self._context, running.call, ended)
            state.record_turn(ended)
            if ended.failure and not self._plan.resumable:
                raise ended.failure.error()
            await self._context.overcome(ended)
            if ended.interrupted or ended.failure:
                await self._prepare_to_go_on(ended)
            elif not (
                self._plan.resumable and state.transcript and await self._context.steered_on(state.turn + 1)
            ):
                state.text = ended.text
                return

    async def _begin(self) -> Running:
        state = self._state
        await self._context.may_spend(state.turn + 1)
        state.turn += 1
        if state.moved:
            state.prompts, state.moved = [*state.prompts, MOVED], False
        call = RunTurn(
            key=state.next_key(),
            transcript=state.transcript,
            fork=state.forking,
            prompts=state.prompts,
            steers=state.inbox.pending,
            allowance=state.ledger.left(),
        )
        told = call.steers[-1].number if call.steers else -1
        if self._plan.probes and call.transcript and not call.fork:
            await self._context.on_host(ProbeUsage(turn=call, when="before"), "Read the usage so far")
        state.running = Running(call=call, told=told, allowance=call.allowance)
        return state.running

    async def _prepare_to_go_on(self, ended: TurnEnded) -> None:
        """The turn stopped short of an answer, for a reason that has passed or can."""
        state = self._state
        state.losses = state.losses + 1 if ended.interrupted == "lost" else 0
        if state.losses > _MAX_LOSSES:
            raise OutpostError(
                "process", f"The agent's process was lost {state.losses} times in a row. Check its host."
            )
        if not (self._plan.resumable and (state.transcript or state.prompts)):
            if ended.interrupted == "budget":
                raise OutpostError("budget", "The budget is spent, and this agent cannot resume. Allow more.")
            if ended.failure:
                raise ended.failure.error()
            raise OutpostError(
                "process", "The agent's process was lost, and it cannot resume. Start again on its branch."
            )
        if not state.prompts and ended.interrupted != "steer":
            state.prompts = [GO_ON]


async def follow(context: Context, running: Running, title: str) -> TurnEnded:
    """A new run of the workflow attaches to the same process, so this may continue as new at any time."""
    state, ledger = context.state, context.state.ledger
    turn = asyncio.create_task(context.on_host(running.call, title))

    def untold() -> list[Steer]:
        return [
            steer for steer in state.inbox.pending if steer.number > running.told and not running.call.tool
        ]

    def unshared() -> bool:
        return ledger.budget.pool is not None and ledger.usage.total != ledger.shared.total

    def news() -> bool:
        return bool(untold()) or ledger.left() != running.allowance

    try:
        while not turn.done():
            context.boundary()
            if news():
                await _tell(context, running, untold())
            elif unshared():
                await context.share_spend()
            else:
                await workflow.wait_condition(
                    lambda: turn.done() or news() or unshared() or context.history_is_long
                )
    except (asyncio.CancelledError, OutpostError):
        turn.cancel()
        raise
    return turn.result()


async def _tell(context: Context, running: Running, steers: list[Steer]) -> None:
    letter = Tell(
        key=running.call.key, number=running.letters, steers=steers, allowance=context.state.ledger.left()
    )
    await context.on_host(letter, "Pass on a steer" if steers else "Pass on the budget")
    running.letters, running.allowance = running.letters + 1, letter.allowance
    running.told = steers[-1].number if steers else running.told


async def with_probed_usage(context: Context, call: RunTurn, ended: TurnEnded) -> TurnEnded:
    usage = (await context.on_host(ProbeUsage(turn=call, when="after"), "Read the usage")).usage
    if not usage.complete:
        usage += ended.usage  # What the events reported is then the best lower bound.
    return ended.model_copy(update={"usage": usage})
