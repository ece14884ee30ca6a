"""A CLI's permission requests and questions, while its process waits and after it has been stopped."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

from temporalio import workflow

from outpost_temporal.domain.approvals import Approval, Decision
from outpost_temporal.domain.calls import Settled
from outpost_temporal.workflows.context import Context


class CliAsks:
    """The workflow's side of what a CLI has asked. The asks come with the turn's progress, or with its end."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._turn = context.state.turn
        self._approvals = context.state.approvals

    @property
    def unsent(self) -> dict[str, Decision]:
        """The decisions that have yet to be passed on, by id."""
        decided, sent = self._approvals.decided, self._turn.decisions_sent
        return {
            ask.id: decided[ask.id] for ask in self._turn.cli_asks if ask.id in decided and ask.id not in sent
        }

    def take_unsent(self) -> dict[str, Decision]:
        """Audit `unsent`, and return it to be passed on."""
        decisions = self.unsent
        for ask in self._turn.cli_asks:
            if ask.id in decisions:
                self._context.audit_ask(ask, ask.summary, decisions[ask.id])
        self._turn.decisions_sent += tuple(decisions)
        return decisions

    async def wait(self, ready: Callable[[], bool]) -> None:
        """Wait until `ready`, or until an ask comes, goes, is decided or expires."""
        context, undecided = self._context, self._undecided
        timeout_s = min(filter(None, map(context.time_to_decide, undecided)), default=None)
        with suppress(TimeoutError), context.during("awaiting_approval") if undecided else nullcontext():
            await workflow.wait_condition(lambda: ready() or self._undecided != undecided, timeout=timeout_s)
        for ask in self._undecided:
            if (expires_at := self._approvals.pending[ask.id].expires_at) and expires_at <= workflow.now():
                self._approvals.expire(ask)

    async def wait_for_all(self) -> None:
        """Wait until all that a stopped CLI had asked is decided. This may continue as new."""
        while self._undecided:
            await self._context.maybe_continue_as_new()
            await self.wait(lambda: self._context.history_is_long)
        if self.take_unsent():
            await self._context.record_audit()

    def hand_over(self) -> tuple[Settled, ...]:
        """The asks of a stopped CLI with their decisions, for the turn that resumes it."""
        decided = self._approvals.decided
        settled = tuple(Settled(asked=ask, decision=decided[ask.id]) for ask in self._turn.cli_asks)
        self._context.state.note_cli_asks(())
        return settled

    @property
    def _undecided(self) -> list[Approval]:
        return [ask for ask in self._turn.cli_asks if ask.id not in self._approvals.decided]
