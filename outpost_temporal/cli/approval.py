"""Asking the person at the terminal."""

import asyncio
import json
import os
from collections.abc import Callable
from typing import TypeVar

from temporalio.service import RPCError

from outpost_temporal.cli.keyboard import TOO_LATE, Keyboard, is_cut, not_delivered
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import labelled, say
from outpost_temporal.domain.approvals import START, Approval, PendingQuestion

T = TypeVar("T")

_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}


def user() -> str | None:
    return os.environ.get("USER") or None


def described(approval: Approval) -> str:
    """A tool call in full, since its summary may leave out the part that matters."""
    if approval.tool is None:
        return approval.summary
    asker = f"[{approval.subagent}] " if approval.subagent else ""
    why = f"\n  {approval.reason}" if approval.reason else ""
    return f"{asker}{approval.tool} {json.dumps(approval.input, ensure_ascii=False)}{why}"


def how_to_decide(session: Session, id: str, approval: Approval) -> str:
    words = [id] if approval.id == START else [id, approval.id]
    return (
        f"Waiting for approval. {described(approval)}\n"
        f"  Allow it:  {session.hint('approve', *words)}\n"
        f"  Refuse it: {session.hint('deny', *words)}"
    )


def worded(question: PendingQuestion) -> str:
    """A question in full, with its options by number."""
    asker = f"[{question.subagent}] " if question.subagent else ""
    options = [labelled(f"{number}. ", option) for number, option in enumerate(question.options, 1)]
    return "\n".join([asker + question.question, *options])


def chosen(question: PendingQuestion, text: str) -> str:
    """The option that `text` is the number of. Among options that are numbers themselves, it means itself."""
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    return text if text in question.options else numbered.get(text, text)


async def get_answer(session: Session, keyboard: Keyboard, id: str, question: PendingQuestion) -> None:
    """Get the user's answer and send it. `--yes` is no answer. Cancel this when somebody else has answered."""
    say(labelled("Question  ", worded(question)), "yellow")
    prompt = "Answer, or a number: " if question.options else "Answer: "
    answer = await _typed(keyboard, prompt, lambda text: chosen(question, text) or None)
    if answer is None:
        say(f"  Answer it: {session.hint('answer', id, 'TEXT', '--question', question.id)}", "yellow")
    elif await _is_in_time(session, id, question, answer):
        await session.outpost.attach(id).answer(answer, id=question.id, by=user())


async def settle(session: Session, keyboard: Keyboard, id: str, approval: Approval, *, yes: bool) -> None:
    """Get the user's decision and send it. Cancel this when somebody else has decided."""
    approved = yes or await _ask(keyboard, approval)
    if approved is None:
        say(how_to_decide(session, id, approval), "yellow")
        return
    if not (yes or await _is_in_time(session, id, approval, "yes" if approved else "no")):
        return
    run = session.outpost.attach(id)
    await (run.approve if approved else run.deny)(approval.id, by=user())
    if yes:
        say(f"Approved by --yes. {approval.summary}", "dim")


async def _is_in_time(session: Session, id: str, asked: Approval | PendingQuestion, typed: str) -> bool:
    """A prompt stays up for a moment after somebody else has settled it. What is typed then is reported as late."""
    is_late = True
    try:
        status = await session.peek(id)  # With no worker, Temporal holds the reply for one.
        is_late = status is not None and asked.id not in {
            *(each.id for each in status.pending_approvals),
            *(each.id for each in status.pending_questions),
        }
    except RPCError:
        is_late = False
    finally:
        if is_late:
            say(not_delivered(typed, TOO_LATE), "yellow")
    return not is_late


async def _ask(keyboard: Keyboard, approval: Approval) -> bool | None:
    """None when there is nobody to ask."""
    if not keyboard.can_ask:
        return None
    say(described(approval), "yellow")
    if approval.id == START:
        say("An agent with a shell and no sandbox can do whatever its worker's user can.", "dim")
    return await _typed(keyboard, "Approve? [y/n] ", _decision)


def _decision(text: str) -> bool | None:
    """A paste decides only if all of it says the same."""
    meanings = {_ANSWERS.get(each.strip().lower()) for each in text.splitlines()}
    return meanings.pop() if len(meanings) == 1 else None


async def _typed(keyboard: Keyboard, prompt: str, meaning: Callable[[str], T | None]) -> T | None:
    """Prompt until a line has a meaning. None when there is nobody to type one."""
    if not keyboard.can_ask:
        return None
    try:
        while typed := await keyboard.ask(lambda: say(prompt, "bold yellow", end="")):
            text = typed.decode(errors="replace").strip()
            if is_cut(typed):
                say(
                    "That is more than a terminal takes, so none of it was sent. Use the command `answer`.",
                    "yellow",
                )
            elif (answer := meaning(text)) is not None:
                return answer
            elif text:
                say(not_delivered(text, "Answer first. Then a line that you type is a steer."), "yellow")
    except asyncio.CancelledError:
        say()
        raise
    say()
    return None
