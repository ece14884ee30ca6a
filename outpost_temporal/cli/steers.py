"""Sending the lines that are typed at a dispatch, and accounting for each."""

import asyncio
import uuid
from collections import deque
from collections.abc import Iterable

from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal.cli.keyboard import not_delivered
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.view import View
from outpost_temporal.domain.result import Status
from outpost_temporal.domain.steering import Steering
from outpost_temporal.domain.text import line

_RETRY_S = 0.5
_PASSING = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.RESOURCE_EXHAUSTED)


class Steers:
    """Each has an id, so it can be sent again after an error and still arrives once."""

    def __init__(self, session: Session, id: str, view: View) -> None:
        self._session = session
        self._id = id
        self._view = view
        self._unsent: deque[str] = deque()
        self._has_more = asyncio.Event()
        self._texts: dict[str, str] = {}
        """By id, those that the agent is not known to have."""

    def add(self, text: str) -> None:
        self._texts[name := f"typed-{uuid.uuid4().hex[:8]}"] = text
        self._unsent.append(name)
        self._has_more.set()

    async def keep_sending(self) -> None:
        while await self._has_more.wait():
            while self._unsent:
                await self._send(self._unsent[0])
                self._unsent.popleft()
            self._has_more.clear()

    async def _send(self, name: str) -> None:
        while text := self._texts.get(name):
            try:
                await self._session.outpost.attach(self._id).steer(text, id=name)
            except RPCError as error:
                if error.status in _PASSING:
                    await asyncio.sleep(_RETRY_S)
                elif error.status == RPCStatusCode.NOT_FOUND:
                    self._fail(name, self._too_late)
                else:
                    self._fail(name, f"Temporal answered: {line(error.message, 500)}")
            else:
                self._view.note(f"Steer sent: {line(text, 200)}", "magenta")
                return

    def take(self, status: Status) -> None:
        """Report those that the dispatch has refused."""
        for refusal in status.refusals:
            if refusal.signal == "steer" and refusal.id:
                self._fail(refusal.id, refusal.message)
        self._forget_delivered(status.steering)

    def end(self, steering: Iterable[Steering]) -> None:
        """Report all that the ended dispatch's agent did not get."""
        self._forget_delivered(steering)
        for name in list(self._texts):
            self._fail(name, self._too_late)

    def detach(self) -> None:
        """Report those that Temporal has not confirmed. The others go on with the dispatch."""
        see = self._session.hint("status", self._id)
        for name in self._unsent:
            self._fail(name, f"The command detached before Temporal confirmed it. To be sure: {see}")

    @property
    def _too_late(self) -> str:
        return f"The dispatch ended first. To go on with it: {self._session.hint('reply', self._id, 'TEXT')}"

    def _forget_delivered(self, steering: Iterable[Steering]) -> None:
        for steer in steering:
            if steer.delivery in ("injected", "resumed"):
                self._texts.pop(steer.id, None)

    def _fail(self, name: str, why: str) -> None:
        if text := self._texts.pop(name, None):
            self._view.note(not_delivered(text, why))
