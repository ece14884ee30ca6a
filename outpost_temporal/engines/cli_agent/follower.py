"""Following a CLI's process: reading what it prints, and writing to it what the workflow sends."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from outpost_temporal.adapters.contract import Heard, LiveInput
from outpost_temporal.adapters.tally import Tally
from outpost_temporal.domain import events
from outpost_temporal.domain.calls import Progress
from outpost_temporal.domain.calls.cli_agent import RECENT_ACTIONS
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.text import well_formed
from outpost_temporal.engines.cli_agent.asks import Asks
from outpost_temporal.engines.cli_agent.runner import Runner
from outpost_temporal.host.narration import CliRecorder
from outpost_temporal.lines import Lines
from outpost_temporal.sandbox.process import Process

_CHUNK = 256 * 1024
_MAX_RAW_LINES = 1000
_ANSWER_GRACE_S = 2
"""How long a reply may go on once the budget is spent. If it is the answer, the turn then succeeds."""
_LINGER_S = 10
"""How long a CLI that has finished may take to confirm a message, or one that has failed to exit."""
_EXIT_GRACE_S = 2
"""How long a CLI that has answered may take to exit, however short its `background_wait_s` is."""


class _Line(NamedTuple):
    """A decoded line of output: what it means for stdin, and its events."""

    heard: Heard
    events: list[events.Event]


class Follower:
    """Reads a CLI's output into events and a tally, writes steers to its stdin, and stops it when it must.

    All its state is derived from the process's files, so a new worker's follower carries on where a dead one's
    stopped.
    """

    def __init__(self, runner: Runner, session: LiveInput | None, tally: Tally) -> None:
        dispatch, call, adapter = runner.dispatch, runner.call, runner.adapter
        self.process: Process = runner.process
        self.tally = tally
        self.fault: OutpostError | None = None
        """What made the output unreadable."""
        self.confirmed = 0
        """How many messages the CLI has taken, its prompt first."""
        self.asks = Asks(runner)
        self._dispatch = dispatch
        self._call = call
        self._adapter = adapter
        self._metering = runner.metering
        self._session = session
        self._allowance = call.allowance
        self._checkpointed: list[int] = []
        self._actions: deque[events.Tool] = deque(maxlen=RECENT_ACTIONS)
        self._messages = 0
        self._steers: list[Steer] = []
        self._written = 0
        self._written_at = [
            int(name.rpartition("@")[2]) for name in self.process.sent() if name.startswith("steer")
        ]
        """For each steer that an earlier follower wrote, how many lines it had read."""
        self._lines, self._line_count, self._offset = Lines(), 0, 0
        self._recorder = CliRecorder(dispatch.records, str(call.key), runner.subagent)
        self._raw_left = _MAX_RAW_LINES
        self._closed = "end" in self.process.sent()
        self._stalled_at: float | None = None
        self._answered_at: float | None = None
        self._is_past_cutoff = False
        self._put_off_at: float | None = None
        self._overspent: tuple[float, int] | None = None

    @property
    def injected(self) -> list[int]:
        """The numbers of the steers that the CLI has confirmed."""
        return [steer.number for steer in self._steers[: max(0, self.confirmed - 1)]]

    def mark_checkpointed(self, injected: list[int]) -> None:
        """Report these steers as delivered. If the host can be lost, that is true only once a checkpoint has them."""
        self._checkpointed = injected
        if (progress := self._dispatch.mailbox.progress) and progress.key == self._call.key:
            self._dispatch.mailbox.report(progress.model_copy(update={"injected": injected}), self._allowance)

    async def run(self) -> None:
        """Return when the process has exited and all that it printed has been read."""
        mailbox = self._dispatch.mailbox
        async for _ in self.process.follow(mailbox.arrived, also=[mailbox.folder]):
            await self._catch_up()
            if reason := self._reason_to_stop():
                await self.process.stop(reason)
            else:
                self._write()
        await self._catch_up(final=True)

    async def _catch_up(self, *, final: bool = False) -> None:
        """Take in new messages from the workflow, and new output from the process."""
        await self._take_messages()
        size, read = self.process.size("out"), await self._count_requests()
        while not self.fault and (self._offset < size or final):
            more = await self._read_chunk(size, final)
            self.process.keep_watched()
            read = True
            if not more:
                break
        pending = self.asks.pending
        await self.asks.reply()
        if read or self.asks.pending != pending:
            self._report()

    def _report(self) -> None:
        mask = self._dispatch.mask
        actions = [events.summary(mask(each.name), mask.data(each.input)) for each in self._actions]
        progress = Progress(
            dispatch=self._dispatch.name,
            key=self._call.key,
            usage=self._metering.record.finished if self._metering else self.tally.usage,
            injected=self._checkpointed if self._dispatch.can_be_lost else self.injected,
            action=actions.pop() if actions else "",
            earlier_actions=tuple(actions),
            asks=self.asks.pending,
        )
        self._dispatch.mailbox.report(progress, self._allowance)

    async def _take_messages(self) -> None:
        before = self._messages
        while message := self._dispatch.mailbox.message(self._call.key, self._messages):
            self._messages += 1
            self._steers += message.steers
            self._allowance = message.allowance
            self.asks.take(message.decisions)
        if self._metering and self._messages > before:
            await self._metering.allow(self._allowance)

    async def _count_requests(self) -> bool:
        """Whether the gateway has recorded further requests. A side call prints nothing."""
        if self._metering is None:
            return False
        before = self._metering.record.requests
        await self._metering.poll(has_printed=self.process.size("out") > self._offset)
        return self._metering.record.requests > before

    async def _read_chunk(self, size: int, final: bool) -> bool:
        """Take in the next piece of output. False if there was none.

        Decoding and masking are slow, so they run in threads. What other tasks read (`tally`, `confirmed`, `fault`)
        changes only on the event loop, and only by whole lines.
        """
        before, cutoff = self._offset, self.process.cutoff
        self._is_past_cutoff = cutoff is not None and before >= cutoff
        if cutoff is not None and not self._is_past_cutoff:
            size = min(size, cutoff)
        lines, fault = await asyncio.to_thread(self._decode_chunk, size, final)
        shown = [event for line in lines for event in self._apply(line)]
        self.fault = fault
        if shown:
            await asyncio.to_thread(self._record, shown)
            await self._recorder.flush()
        return self._offset > before

    def _decode_chunk(self, size: int, final: bool) -> tuple[list[_Line], OutpostError | None]:
        """The lines that could be decoded, and what was wrong with the one after them."""
        data = self.process.read("out", self._offset, min(_CHUNK, size - self._offset))
        self._offset += len(data)
        lines: list[_Line] = []
        try:
            for text in self._lines.feed(data) if data or final else ():
                self._decode_line(text, lines)
        except OutpostError as error:
            return lines, error
        except Exception as error:
            problem = f"{type(error).__name__} at line {self._line_count} of the output: {error}"
            message = f"The adapter {self._adapter.name} raised {problem}. Correct its code."
            return lines, OutpostError("process", message)
        return lines, None

    def _decode_line(self, text: str, lines: list[_Line]) -> None:
        """Add the line to `lines` first, so that its earlier events are kept if the adapter raises."""
        if self._written_at:
            self._redo_writes()
        self._line_count += 1
        heard = self._session.read(text) if self._session else Heard()
        for number, reply in enumerate(heard.replies):
            self._send(f"reply-{self._line_count}-{number}", reply)
        lines.append(line := _Line(heard, []))
        if is_shown := self._dispatch.settings.verbose or text[:1] not in ("{", ""):
            line.events.extend(self._as_raw(text))
        is_understood = heard != Heard()
        for event in chain(heard.events, self._adapter.events(text)):
            is_understood = True
            if event.kind not in events.KINDS:
                raise TypeError(f"{event!r} is not an event")
            if not heard.subagent:
                line.events.append(event)
            elif not isinstance(event, events.TextDelta):  # Pieces of two texts could not be masked as one.
                line.events.append(event.model_copy(update={"subagent": heard.subagent}))
        if text and not (is_shown or is_understood or self._adapter.is_routine(text)):
            line.events.extend(self._as_raw(text))

    def _as_raw(self, text: str) -> list[events.Raw]:
        """The line itself as an event, until there have been too many."""
        self._raw_left -= 1
        return [events.Raw(line=text)] if self._raw_left >= 0 or self._dispatch.settings.verbose else []

    def _apply(self, line: _Line) -> Iterator[events.Event]:
        """Count a line, and yield the events that observers should see."""
        self.asks.hear(line.heard)
        for _ in range(line.heard.consumed):
            if 0 < self.confirmed <= len(self._steers):
                yield events.Steered(text=self._steers[self.confirmed - 1].text)
            self.confirmed += 1
            self.tally.finished = self.tally.answered = False
        for event in line.events:
            self.asks.see(event)
            if isinstance(event, events.Tool):
                self._actions.append(event)
            if self._is_past_cutoff and isinstance(event, events.Answer | events.Finished):
                continue  # It has seen its commands killed, and taken that for their result.
            if seen := self.tally.take(event):
                yield seen
            if not self.tally.finished:
                self._answered_at = None

    def _record(self, shown: list[events.Event]) -> None:
        for event in shown:
            self._recorder.add(event)

    def _redo_writes(self) -> None:
        """Replay an earlier follower's steers into the session, at the same lines, so that it reaches the same
        state.
        """
        while self._written < len(self._written_at) and self._written_at[self._written] <= self._line_count:
            self._write_steer()

    def _write(self) -> None:
        """Send waiting steers, and close stdin once the CLI has nothing left to do."""
        if self._session is None or self._closed:
            return
        self._redo_writes()
        tally = self.tally
        may_send = self.confirmed and not tally.failure and not self._overspent
        while may_send and self._written < len(self._steers):
            self._write_steer()
        waiting = self.confirmed <= self._written
        if tally.failure or (tally.finished and not self.asks and (not waiting or self._stalled())):
            self.process.send("end", b"")
            self._closed = True
        if not (tally.finished or tally.failure):
            self._stalled_at = None

    def _write_steer(self) -> None:
        assert self._session is not None
        text = self._session.encode(well_formed(self._steers[self._written].text))
        if self._written >= len(self._written_at):
            self._send(f"steer-{self._written}@{self._line_count}", text)
        self._written += 1

    def _send(self, name: str, text: str) -> None:
        if text:
            self.process.send(name, text.encode())

    def _stalled(self, for_s: float = _LINGER_S) -> bool:
        """Whether this has been asked for longer than `for_s`, with no progress in between."""
        self._stalled_at = self._stalled_at or time.monotonic()
        return time.monotonic() - self._stalled_at > for_s

    def _outstays_its_answer(self) -> bool:
        """Whether it has answered, has been told that nothing more will come, and has had its time to exit."""
        if not self.tally.finished or self.tally.failure or (self._session and not self._closed):
            return False
        self._answered_at = self._answered_at or time.monotonic()
        wait_s = max(self._adapter.options.background_wait_s, _EXIT_GRACE_S)
        return time.monotonic() - self._answered_at > wait_s

    def _is_over_budget(self) -> bool:
        """Whether it should be stopped for that. A reply that may be the answer is let through."""
        tally, progress, allowance = self.tally, self._dispatch.mailbox.progress, self._allowance
        refused = self._metering is not None and self._metering.record.over_budget
        reached = progress and progress.key == self._call.key and allowance.reached(progress.usage)
        if not (refused or (reached and not allowance.renewable)):
            self._overspent = None
            return False
        since, requests = self._overspent = self._overspent or (time.monotonic(), tally.requests)
        overdue = time.monotonic() - since > _ANSWER_GRACE_S
        if self._metering:  # It can spend no more, so there is no hurry.
            return overdue and not tally.finished and (refused or tally.in_tool)
        return overdue or tally.in_tool or tally.requests > requests + 1

    def _sleeps_until_quota_returns(self) -> bool:
        """Whether its provider has told it to wait for long, and it has not given up by itself as most CLIs do."""
        if self._metering is None or self._metering.record.reset_at is None or self.tally.finished:
            self._put_off_at = None
            return False
        self._put_off_at = self._put_off_at or time.monotonic()
        return time.monotonic() - self._put_off_at > _EXIT_GRACE_S

    def _reason_to_stop(self) -> str | None:
        """Why the process must be stopped now, if it must. The word becomes its `Exit.reason`."""
        tally = self.tally
        if self.fault or (tally.failure and self._closed and self._stalled(2)):
            return "failed"
        if self._outstays_its_answer():
            return "background"
        if self._is_over_budget():
            return "budget"
        if self._sleeps_until_quota_returns():
            return "quota"
        can_resume = self._adapter.resumable and not self._call.tool
        if can_resume and self.asks.have_waited_enough:
            return "asking"
        known = tally.conversation or (self._call.transcript and not self._call.fork and tally.active)
        if (
            self._steers
            and self._session is None
            and self._adapter.resumable
            and known
            and not tally.finished
        ):
            return "steer"
        return None
