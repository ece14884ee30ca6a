"""The turns of an agent CLI: run it, pass on what arrives meanwhile, and resume it until it has answered."""

import asyncio

from outpost_temporal.domain.approvals import Decision
from outpost_temporal.domain.calls import GO_ON, MOVED, ProbeUsage, RunTurn, Tell, TurnEnded
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import CliPlan
from outpost_temporal.domain.state_parts import RunningTurn
from outpost_temporal.domain.steering import Steer
from outpost_temporal.workflows.cli_asks import CliAsks
from outpost_temporal.workflows.context import Context

_MAX_LOSSES = 5


class CliAgent:
    """Runs turns of an agent CLI. Each turn is one process, followed by one long activity."""

    def __init__(self, context: Context, plan: CliPlan) -> None:
        self._context = context
        self._state = context.state
        self._plan = plan

    async def answer(self) -> None:
        """Run turns until one gives an answer and no steer is waiting. A turn in progress is picked up."""
        state = self._state
        while True:
            running = state.turn.cli or await self._begin()
            verb = "resume" if running.call.transcript else "run"
            ended = await follow(
                self._context, running, f"Turn {state.counters.turn}: {verb} {self._context.plan.agent}"
            )
            if self._plan.probes and ended.transcript and not ended.totalled:
                ended = await with_probed_usage(self._context, running.call, ended)
            state.record_turn(ended)
            self._context.fall_back_if_planned(ended, can_wait=self._can_go_on)
            if ended.failure and not self._plan.resumable:
                raise ended.failure.error()
            await self._context.wait_out_quota_or_raise(ended)
            if ended.interrupted or ended.failure:
                await self._prepare_to_go_on(ended)
            elif not await self._resumes_for_steer():
                state.answer.text = ended.text
                return

    @property
    def _can_go_on(self) -> bool:
        """Whether another turn could take up one that was cut short."""
        conversation = self._state.conversation
        return self._plan.resumable and bool(conversation.transcript or conversation.prompts)

    async def _resumes_for_steer(self) -> bool:
        if not self._state.can_resume:
            return False
        return await self._context.should_go_on_for_steer(self._state.counters.turn + 1)

    async def _begin(self) -> RunningTurn:
        """Put the next turn in the state, once people have decided what the last one asked and the budget allows it."""
        state, asks = self._state, CliAsks(self._context)
        await asks.wait_for_all()
        await self._context.wait_for_budget(state.counters.turn + 1)
        state.counters.turn += 1
        if state.relocation.agent_must_be_told:
            state.conversation.prompts, state.relocation.agent_must_be_told = (
                [*state.conversation.prompts, MOVED],
                False,
            )
        call = RunTurn(
            key=state.counters.next_key(),
            transcript=state.conversation.transcript,
            fork=state.conversation.forking,
            prompts=state.conversation.prompts,
            steers=state.inbox.pending,
            allowance=await self._context.debit(self._context.allowance()),
            settled=asks.hand_over(),
        )
        last_steer = call.steers[-1].number if call.steers else -1
        if self._plan.probes and call.transcript and not call.fork:
            await self._context.on_host(ProbeUsage(turn=call, when="before"), "Read the usage so far")
        state.turn.cli = RunningTurn(call=call, last_steer_sent=last_steer, allowance=call.allowance)
        return state.turn.cli

    async def _prepare_to_go_on(self, ended: TurnEnded) -> None:
        """Set up a resumed turn after one that was interrupted, or fail if this agent cannot be resumed."""
        state = self._state
        was_lost = ended.interrupted == "lost" and not ended.asks
        state.counters.lost_processes = state.counters.lost_processes + 1 if was_lost else 0
        if state.counters.lost_processes > _MAX_LOSSES:
            raise OutpostError(
                "process",
                f"The agent's process was lost {state.counters.lost_processes} times in a row. Check its host.",
            )
        if not self._can_go_on:
            if ended.interrupted == "budget":
                raise OutpostError("budget", "The budget is spent, and this agent cannot resume. Allow more.")
            if ended.failure:
                raise ended.failure.error()
            raise OutpostError(
                "process", "The agent's process was lost, and it cannot resume. Start again on its branch."
            )
        if not state.conversation.prompts and ended.interrupted != "steer":
            state.conversation.prompts = [GO_ON]


async def follow(context: Context, running: RunningTurn, title: str) -> TurnEnded:
    """Run a turn's activity to its end, and meanwhile pass new steers, decisions and budgets on to it.

    This may continue as new at any time, since the next run attaches to the same process.
    """
    state, ledger, asks = context.state, context.state.ledger, CliAsks(context)
    turn = asyncio.create_task(context.on_host(running.call, title))

    def unsent_steers() -> list[Steer]:
        return [
            steer
            for steer in state.inbox.pending
            if steer.number > running.last_steer_sent and not running.call.tool
        ]

    def pool_is_behind() -> bool:
        return ledger.budget.pool is not None and ledger.usage.total != ledger.shared.total

    def has_update() -> bool:
        return (
            bool(unsent_steers() or asks.unsent) or context.allowance(running.allowance) != running.allowance
        )

    try:
        while not turn.done():
            await context.maybe_continue_as_new()
            if has_update():
                await _send_update(context, running, unsent_steers(), asks.take_unsent())
            elif pool_is_behind():
                await context.share_spend()
            else:
                await asks.wait(
                    lambda: turn.done() or has_update() or pool_is_behind() or context.history_is_long
                )
    except (asyncio.CancelledError, OutpostError):
        turn.cancel()
        raise
    return turn.result()


async def _send_update(
    context: Context, running: RunningTurn, steers: list[Steer], decisions: dict[str, Decision]
) -> None:
    message = Tell(
        key=running.call.key,
        number=running.messages_sent,
        steers=steers,
        allowance=await context.debit(context.allowance(running.allowance)),
        decisions=decisions,
    )
    news = "a steer" if steers else "a decision" if decisions else "the budget"
    await context.on_host(message, f"Pass on {news}")
    running.messages_sent, running.allowance = running.messages_sent + 1, message.allowance
    running.last_steer_sent = steers[-1].number if steers else running.last_steer_sent
    if decisions:
        await context.record_audit()


async def with_probed_usage(context: Context, call: RunTurn, ended: TurnEnded) -> TurnEnded:
    """Replace the turn's usage with what the CLI's own usage command reports."""
    usage = (await context.on_host(ProbeUsage(turn=call, when="after"), "Read the usage")).usage
    if not usage.complete:
        usage += ended.usage  # What the events reported is then the best lower bound.
    return ended.model_copy(update={"usage": usage})
