"""Replying to a CLI's permission requests and questions: by the rules, or else with a person's decision."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json

from outpost_temporal.adapters.asking import PermissionRequest, QuestionRequest
from outpost_temporal.adapters.contract import Heard
from outpost_temporal.domain import events
from outpost_temporal.domain.approvals import NO_ANSWER, Approval, Decision, Question
from outpost_temporal.domain.text import digest, line
from outpost_temporal.engines.cli_agent.rulings import rule_on
from outpost_temporal.engines.cli_agent.runner import Runner
from outpost_temporal.host.asking import approval_of_call, approval_of_question

MAX_PENDING = 8
"""How many of a turn's asks people see at a time, which keeps them within a payload. The others wait for a place."""


@dataclass
class _Ask:
    """A request that has no reply yet."""

    number: int
    request: PermissionRequest | QuestionRequest
    subagent: str | None
    approvals: Sequence[Approval] = ()
    """What people must decide. It is empty until the rules have been applied."""
    since: float = field(default_factory=time.monotonic)

    @property
    def reply_name(self) -> str:
        return f"ask-{self.number}"


class Asks:
    """The asks of one process. They are numbered in the order of its output, and a reply is a write under that number.

    So a new worker that reads the output again knows which have had their reply, and none gets two.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._dispatch = runner.dispatch
        self._process = runner.process
        self._options = runner.adapter.options
        self._replied_before = set(self._process.sent())
        self._count = 0
        self._open: dict[str, _Ask] = {}
        self._decisions: dict[str, Decision] = {}
        self._is_held = bool(self._options.permissions or self._options.questions)

    def __bool__(self) -> bool:
        """Whether the CLI is waiting for a reply."""
        return bool(self._open)

    @property
    def pending(self) -> tuple[Approval, ...]:
        """What waits for people. A request's questions stay together."""
        shown: list[Approval] = []
        for ask in self._open.values():
            if len(shown) < MAX_PENDING:
                shown += ask.approvals
        return tuple(shown)

    @property
    def waited_s(self) -> float:
        """How long the oldest ask has waited."""
        return max((time.monotonic() - ask.since for ask in self._open.values()), default=0)

    def hear(self, heard: Heard) -> None:
        for request in heard.asks:
            self._count += 1
            subagent = "/".join(filter(None, [self._runner.subagent, heard.subagent])) or None
            ask = _Ask(self._count, request, subagent)
            if ask.reply_name not in self._replied_before:
                self._open[request.id] = ask
        # A CLI that is being stopped takes back all that it has asked, which people must still decide.
        if heard.withdrawn and not self._process.is_stopped:
            for id in heard.withdrawn:
                self._open.pop(id, None)

    def take(self, decisions: Mapping[str, Decision]) -> None:
        self._decisions |= decisions

    async def reply(self) -> None:
        """Reply to all that can be decided by now. A process that is gone gets no reply, so its asks stay open."""
        for id, ask in list(self._open.items()):
            reply = self._by_people(ask) if ask.approvals else await self._by_rules(ask)
            if reply is not None and not (self._process.is_stopped or self._process.exit):
                self._process.send(ask.reply_name, reply.encode())
                del self._open[id]
        if self._is_held or self._open:
            self._is_held = bool(self._open)
            self._process.hold(self._is_held)

    def _by_people(self, ask: _Ask) -> str | None:
        if not all(approval.id in self._decisions for approval in ask.approvals):
            return None
        decisions = [self._decisions[approval.id] for approval in ask.approvals]
        if isinstance(ask.request, QuestionRequest):
            return ask.request.reply([decision.answer or NO_ANSWER for decision in decisions])
        return ask.request.reply(None if decisions[0].approved else str(decisions[0]))

    async def _by_rules(self, ask: _Ask) -> str | None:
        """The reply, if it takes no person. Otherwise the ask gets its `approvals`."""
        if isinstance(request := ask.request, QuestionRequest):
            if not (self._options.questions and request.questions):
                return request.reply([NO_ANSWER] * len(request.questions))
            ask.approvals = [self._question(ask, *each) for each in enumerate(request.questions, 1)]
            return self._by_people(ask)
        ruling = rule_on(self._dispatch, self._options.permissions, request)
        if ruling.effect == "allow":
            return request.reply(None)
        approval = await self._approval(ask, request, ruling.reason)
        if ruling.effect == "deny":
            reason = f"Denied: {ruling.reason or 'the permissions do not allow this call.'}"
            await self._journal_denial(ask, approval, reason)
            return request.reply(reason)
        if earlier := await self._decided_while_stopped(ask, approval):
            return request.reply(None if earlier.approved else str(earlier))
        ask.approvals = [approval]
        return self._by_people(ask)

    def _question(self, ask: _Ask, place: int, asked: Question) -> Approval:
        masked = Question.model_validate(self._dispatch.mask.data(asked.model_dump(mode="json")))
        id = f"{self._runner.call.key}.{ask.number}-{digest(self._runner.name, str(place))[:6]}"
        return approval_of_question(id, masked, subagent=ask.subagent)

    async def _approval(self, ask: _Ask, request: PermissionRequest, reason: str | None) -> Approval:
        """Its id ends in a digest of the call, by which the same call is known in a later turn."""
        mask, stored = self._dispatch.mask, f"{self._runner.name}.{ask.reply_name}"
        tool, input = line(mask(request.tool)), mask.data(request.input)
        id = f"{self._runner.call.key}.{ask.number}-{digest(self._dispatch.name, tool, to_json(input).decode())}"
        approval = approval_of_call(
            id, tool, input, stored=stored, subagent=ask.subagent, reason=reason and mask(reason)
        )
        if approval.input != input:
            await self._dispatch.records.store.write(stored, to_json(input))
        return approval

    async def _decided_while_stopped(self, ask: _Ask, approval: Approval) -> Decision | None:
        """The decision on the same call from before this turn. An approval is good for one call."""
        store = self._dispatch.records.store
        for place, settled in enumerate(self._runner.call.settled):
            if settled.asked.id.rpartition("-")[2] != approval.id.rpartition("-")[2]:
                continue
            if not settled.decision.approved:
                return settled.decision
            name, mine = f"{self._runner.name}.granted-{place}", ask.reply_name.encode()
            if await store.read(name) in (None, mine):
                await store.write(name, mine)
                return settled.decision
        return None

    async def _journal_denial(self, ask: _Ask, approval: Approval, reason: str) -> None:
        denial = events.Decided(
            policy="permission",
            subject=approval.summary,
            decision="denied",
            by="rule",
            reason=line(self._dispatch.mask(reason), 1000),
            subagent=ask.subagent,
        )
        await self._dispatch.records.journal.append(f"{self._runner.call.key}-{ask.reply_name}", [denial])
