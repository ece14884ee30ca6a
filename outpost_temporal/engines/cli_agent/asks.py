"""Replying to a CLI's permission requests and questions: by the rules, or else with a person's decision."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from outpost_temporal.adapters.asking import PermissionRequest, QuestionRequest
from outpost_temporal.adapters.contract import Heard
from outpost_temporal.domain import events
from outpost_temporal.domain.approvals import NO_ANSWER, Approval, Decision, Question
from outpost_temporal.domain.text import digest, line
from outpost_temporal.engines.cli_agent.rulings import rule_on
from outpost_temporal.engines.cli_agent.runner import Runner
from outpost_temporal.engines.cli_agent.settled import call_as_text, call_record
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
        self._unfinished: dict[str, events.Tool] = {}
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
    def have_waited_enough(self) -> bool:
        """Whether the process should be stopped. Calls that may be running get the time of a whole turn to end."""
        if not self._open:
            return False
        waited_s = time.monotonic() - min(ask.since for ask in self._open.values())
        grace_s = self._runner.options.deadline_s if self._other_calls else 0
        return waited_s > self._options.ask_wait_s + grace_s

    @property
    def warnings(self) -> list[str]:
        """For a process that was stopped: the calls that this may have cut short."""
        mask = self._dispatch.mask
        return [
            "The agent was stopped while it waited for a person, and this other call had not ended: "
            + events.summary(mask(call.name), mask.data(call.input))
            for call in (self._other_calls if self._open else ())
        ]

    @property
    def _other_calls(self) -> list[events.Tool]:
        """Those that have begun and have no result, apart from the ones that wait for a reply."""
        waiting = [ask.request.call_id for ask in self._open.values()]
        others = [call for id, call in self._unfinished.items() if id not in waiting]
        return others[: max(0, len(others) - waiting.count(None))]

    def see(self, event: events.Event) -> None:
        """Keep track of the calls in progress. A stop ends them all, which is no sign that they were done."""
        match event:
            case events.Tool(call_id=str(id)):
                self._unfinished[id] = event
            case events.ToolResult(call_id=str(id), is_error=failed):
                if not (failed and self._open and self._process.is_stopped):
                    self._unfinished.pop(id, None)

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
        ruling = await rule_on(self._dispatch, self._options.permissions, request)
        if ruling.effect == "allow":
            return request.reply(None)
        approval = self._approval(ask, request, ruling.reason)
        if ruling.effect == "deny":
            reason = f"Denied: {ruling.reason or 'the permissions do not allow this call.'}"
            await self._journal_denial(ask, approval, reason)
            return request.reply(reason)
        call, records = call_as_text(request.tool, request.input), self._dispatch.records
        if earlier := await self._runner.earlier_decisions.on(call, approval.id):
            return request.reply(None if earlier.approved else str(earlier))
        await records.keep_prompt(call_record(records, approval.id), call)
        ask.approvals = [approval]
        return self._by_people(ask)

    def _id(self, ask: _Ask, place: int = 0) -> str:
        """It differs between dispatches, so that a decision meant for an earlier one with the same id fits nothing."""
        return f"{self._runner.call.key}.{ask.number}-{digest(self._runner.name, str(place))[:6]}"

    def _question(self, ask: _Ask, place: int, asked: Question) -> Approval:
        masked = Question.model_validate(self._dispatch.mask.data(asked.model_dump(mode="json")))
        return approval_of_question(self._id(ask, place), masked, subagent=ask.subagent)

    def _approval(self, ask: _Ask, request: PermissionRequest, reason: str | None) -> Approval:
        mask, id = self._dispatch.mask, self._id(ask)
        return approval_of_call(
            id,
            line(mask(request.tool)),
            mask.data(request.input),
            stored=call_record(self._dispatch.records, id),
            subagent=ask.subagent,
            reason=reason and mask(reason),
        )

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
