"""Decisions that were made after a waiting CLI had been stopped, and what the turn that resumes it does with them."""

from pydantic import JsonValue
from pydantic_core import to_json

from outpost_temporal.domain.approvals import NO_ANSWER, Approval, Decision
from outpost_temporal.domain.calls import RunTurn, Settled
from outpost_temporal.domain.text import cut
from outpost_temporal.host.records import Records

_MAX_QUOTED = 8000
_OTHER_CALLS = (
    "Calls that you made alongside may have run, whatever their results say. Check before you repeat one."
)


def call_as_text(tool: str, input: JsonValue) -> str:
    return f"{tool} {to_json(input).decode()}"


def call_record(records: Records, approval_id: str) -> str:
    """Where the store has the call that an approval is about, so that it can be read as it was written."""
    return records.ref(f"{approval_id}.call")


class EarlierDecisions:
    """The decisions that a turn starts with. An approval among them is good for one call, with the same input."""

    def __init__(self, records: Records, call: RunTurn) -> None:
        self._records = records
        self._settled = call.settled

    async def as_prompts(self) -> list[str]:
        told = [await self._outcome(each) for each in self._settled]
        return [*told, _OTHER_CALLS] if told else []

    async def on(self, call: str, claimant: str) -> Decision | None:
        """The decision on this very call. `claimant` names the request, which may ask again after a crash."""
        for settled in self._settled:
            if settled.asked.question or await self._call_of(settled.asked) != call:
                continue
            if not settled.decision.approved:
                return settled.decision
            if await self._claimant(settled.asked) in (None, claimant.encode()):
                await self._records.store.write(self._claim(settled.asked), claimant.encode())
                return settled.decision
        return None

    async def warnings(self) -> list[str]:
        """For the turn's end. Whoever approved a call would otherwise take it to have run."""
        approved = [
            each.asked for each in self._settled if each.decision.approved and not each.asked.question
        ]
        return [
            f"An approved call has not run, since the resumed agent did not make it again: {asked.summary}"
            for asked in approved
            if await self._claimant(asked) is None
        ]

    async def _outcome(self, settled: Settled) -> str:
        asked, decision = settled.asked, settled.decision
        if asked.question:
            answer = f"The answer: {decision.answer}" if decision.answer else NO_ANSWER
            return f"You had asked the user: {asked.question.question}\n{answer}"
        call = cut(await self._call_of(asked), _MAX_QUOTED)
        next_step = (
            "Make exactly the same call again, and it will run." if decision.approved else "Do not repeat it."
        )
        return (
            f"This call of yours was waiting for permission, and has not run: {call}\n{decision}\n{next_step}"
        )

    async def _call_of(self, asked: Approval) -> str:
        (text,) = await self._records.prompt_texts([call_record(self._records, asked.id)], [])
        return text

    def _claim(self, asked: Approval) -> str:
        return self._records.ref(f"{asked.id}.claimed")

    async def _claimant(self, asked: Approval) -> bytes | None:
        return await self._records.store.read(self._claim(asked))
