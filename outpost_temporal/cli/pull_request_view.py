"""Staying with a pull request until it is merged or closed, and showing each round live."""

import asyncio
from contextlib import suppress

from temporalio.service import RPCError

from outpost_temporal.cli import followed, report
from outpost_temporal.cli.follow import STALE_S, follow
from outpost_temporal.cli.keyboard import Keyboard, not_delivered
from outpost_temporal.cli.session import Session
from outpost_temporal.cli.terminal import labelled, say, show, show_json
from outpost_temporal.cli.view import View
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.pull_request import PullRequestResult, PullRequestStatus
from outpost_temporal.domain.text import line
from outpost_temporal.pull_requests import PullRequestRun
from outpost_temporal.wire.changes import Changes

_POLL_S = 1
_PATIENCE_S = 8


async def follow_pull_request(
    session: Session, keyboard: Keyboard, follower: PullRequestRun, *, yes: bool, json: bool
) -> None:
    """Being cancelled, as by Ctrl-C, only detaches. A pull request that is closed unmerged is an error."""
    watcher = _Watcher(session, keyboard, follower.id, yes=yes, json=json)
    try:
        result = await watcher.watch()
    except asyncio.CancelledError:
        say(_detached(session, watcher.dispatch or follower.id), "yellow")
        raise
    finally:
        for text in watcher.typed:
            say(not_delivered(text, "The command ended first."), "yellow")
    if json:
        show_json({"id": follower.id, **result.model_dump(mode="json")})
    else:
        show(f"{'Outcome':<10}{result.state}\n{'Rounds':<10}{result.rounds}\n{'Spend':<10}{result.usage}")
    for warning in result.warnings:
        say(labelled("warning: ", warning), "yellow")
    if result.state != "merged":
        raise OutpostError("process", f"{result.url} was closed without a merge.")


def _detached(session: Session, id: str) -> str:
    if session.link and session.remembered(id):
        fate = (
            "The embedded worker stops once no agent is at work, and then the pull request is not followed."
        )
    else:
        fate = "The worker goes on following the pull request."
    return (
        f"\nDetached. {fate}\n"
        f"  Follow it here again: {session.hint('pr', id)}\n"
        f"  Stop for good:        {session.hint('cancel', id)}"
    )


class _Watcher:
    def __init__(self, session: Session, keyboard: Keyboard, id: str, *, yes: bool, json: bool) -> None:
        self._session = session
        self._keyboard = keyboard
        self._id = id
        self._yes = yes
        self._json = json
        self._url: str | None = None
        self._state: str | None = None
        self.dispatch: str | None = None
        self.typed: list[str] = []
        """Lines from between two rounds that have yet to be sent."""

    async def watch(self) -> PullRequestResult:
        session = self._session
        with self._keyboard.steering(self.typed.append):
            while status := await session.lasting(self._next_round):
                say(f"\nRound {status.rounds}" if status.rounds else f"Dispatch {status.dispatch}", "bold")
                ended = await follow(session, self._keyboard, status.dispatch, View(), yes=self._yes)
                if not self._json:
                    report.result(status.dispatch, ended, json=False, followed=True)
        result = await session.outpost.attach_pull_request(self._id).result()
        self._show_address(result.url)
        return result

    async def _next_round(self) -> PullRequestStatus | None:
        """Wait until a dispatch runs, or for None, until the workflow has ended."""
        follower = self._session.outpost.attach_pull_request(self._id)
        changes, status = Changes(follower.handle, STALE_S), None
        while True:
            with suppress(RPCError):
                has_changed = await changes.happened()
                if changes.has_ended:
                    return None
                if has_changed or self.typed or status is None:
                    status = await self._look(follower)
                if status and status.phase == "working":
                    dispatch = await self._session.describe(status.dispatch)
                    if dispatch and dispatch.parent_id == self._id and dispatch.close_time is None:
                        return status
            await asyncio.sleep(_POLL_S)

    async def _look(self, follower: PullRequestRun) -> PullRequestStatus | None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                status = await follower.status()
        except (TimeoutError, RPCError):
            self._show_state(f"Waiting. {self._session.no_worker()}")
            return None
        self.dispatch = status.dispatch
        self._show_address(status.url)
        self._show_state(self._explain(status))
        while self.typed:
            text = self.typed.pop(0)
            try:
                await followed.send_steer(follower, text)
            except (OutpostError, RPCError) as error:
                say(not_delivered(text, error.message), "yellow")
        return status

    def _explain(self, status: PullRequestStatus) -> str | None:
        if waiting := status.waiting_for:
            return f"Waiting. {line(waiting.reason, 1000)} {waiting.remedy}"
        if status.phase != "following":
            return None
        if status.limit == "budget":
            return f"The budget is spent. Raise it: {self._session.hint('budget', status.dispatch)} --usd N"
        if status.limit == "rounds":
            return "The agent has used all its rounds. Waiting for the pull request to be merged or closed."
        return "Following it. A comment, a red check, a conflict or a line typed here sends the agent back to work."

    def _show_address(self, url: str | None) -> None:
        if url and url != self._url:
            self._url = url
            (say if self._json else show)(f"Pull request {line(url, 1000)}", "bold")

    def _show_state(self, state: str | None) -> None:
        if state and state != self._state:
            say(state, "yellow")
        self._state = state
