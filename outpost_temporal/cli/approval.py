"""Asking the person at the terminal."""

import asyncio
import json
import os

from outpost_temporal.cli.keyboard import Keyboard
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import say
from outpost_temporal.domain.approvals import START, Approval

_ANSWERS = {b"y": True, b"yes": True, b"n": False, b"no": False}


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


async def settle(session: Session, keyboard: Keyboard, id: str, approval: Approval, *, yes: bool) -> None:
    """Get the user's decision and send it. Cancel this when somebody else has decided."""
    approved = yes or await _ask(keyboard, approval)
    if approved is None:
        say(how_to_decide(session, id, approval), "yellow")
        return
    run = session.outpost.attach(id)
    await (run.approve if approved else run.deny)(approval.id, by=user())
    if yes:
        say(f"Approved by --yes. {approval.summary}", "dim")


async def _ask(keyboard: Keyboard, approval: Approval) -> bool | None:
    """None when there is nobody to ask."""
    if not keyboard.can_ask:
        return None
    say(described(approval), "yellow")
    if approval.id == START:
        say("An agent with a shell and no sandbox can do whatever its worker's user can.", "dim")
    try:
        while typed := await keyboard.ask(lambda: say("Approve? [y/n] ", "bold yellow", end="")):
            if (answer := _ANSWERS.get(typed.strip().lower())) is not None:
                return answer
    except asyncio.CancelledError:
        say()
        raise
    say()
    return None
