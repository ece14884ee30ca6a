"""Putting a tool call or a question in the form in which a person sees it. Both must come masked."""

from pydantic import JsonValue
from pydantic_core import to_json

from outpost_temporal.domain import events
from outpost_temporal.domain.approvals import (
    MAX_OPTION,
    MAX_OPTIONS,
    MAX_QUESTION,
    MAX_SHOWN_INPUT,
    Approval,
    Question,
)
from outpost_temporal.domain.text import cut, line


def approval_of_call(
    id: str, tool: str, input: JsonValue, *, stored: str, subagent: str | None, reason: str | None
) -> Approval:
    """`stored` names the whole input in the store, for one that is too long to show."""
    text = to_json(input)
    return Approval(
        id=id,
        summary=events.summary(tool, input),
        tool=tool,
        input=input if len(text) <= MAX_SHOWN_INPUT else cut(text.decode(), MAX_SHOWN_INPUT // 4, stored),
        subagent=subagent,
        reason=reason,
    )


def approval_of_question(id: str, asked: Question, *, subagent: str | None) -> Approval:
    question = Question(
        question=cut(asked.question, MAX_QUESTION),
        options=tuple(cut(option, MAX_OPTION) for option in asked.options[:MAX_OPTIONS]),
    )
    return Approval(id=id, summary=line(question.question), question=question, subagent=subagent)
