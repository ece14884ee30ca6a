"""What is typed while a command stays attached to a dispatch.

A line that is begun after a prompt is an answer, and any other is a steer. Neither is ever taken for the other, and
nothing is left in the terminal for the shell to run. The terminal stays in its usual mode, so no exit can leave it
broken.
"""

import asyncio
import atexit
import os
import re
import select
import signal
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from outpost_temporal.cli.terminal import labelled, say
from outpost_temporal.domain.text import line

MAX_LINE = 4096
"""A terminal drops what is typed past this many bytes of a line."""
TOO_LATE = "The question was settled before you answered."
_POLL_S = 0.1
"""Lines that come with no such pause between them are one paste."""
_PAUSE_S = 1.5
"""How long a pause means that the typing of a line has stopped."""
_LAST_LINE_S = 20
_LIKE_AN_ANSWER = re.compile(rb"\s*((y|n|yes|no|\d{1,2})\s+)+", re.IGNORECASE)


def is_cut(typed: bytes) -> bool:
    """Whether the terminal may have dropped part of it."""
    return any(len(each) >= MAX_LINE - 1 for each in typed.split(b"\n"))


def not_delivered(text: str, why: str) -> str:
    """The text is whole, so that it can be copied."""
    return f"{labelled('Not delivered: ', text)}\n  {why}"


class Keyboard:
    """Gives each line or paste to `ask`, or else to whoever is `steering`. It reports those that go to neither."""

    def __init__(self) -> None:
        self.has_hinted = False
        """Whether the person has been told that they can type."""
        self._terminal: int | None = None
        self._typed = b""
        """What has left the terminal, and is not yet a whole line or paste."""
        self._is_arriving = False
        self._answer: asyncio.Future[bytes] | None = None
        self._interrupted_at = 0
        """How much of `_typed` there was when a question came up."""
        self._withdrawn_at = -_PAUSE_S
        self._is_late_answer = False
        self._early: list[str] | None = []
        """The lines from before the first dispatch has started."""
        self._steer: Callable[[str], None] | None = None
        self._note: Callable[[str], None] = _warn

    async def __aenter__(self) -> Self:
        # With the brief piped in, keys still go to the terminal on which the progress appears.
        if terminal := next((each for each in (sys.stdin, sys.stderr) if each and each.isatty()), None):
            self._terminal = terminal.fileno()
            atexit.register(self._give_up)
            signal.signal(signal.SIGTERM, self._terminate)
        self._reading = asyncio.create_task(self._keep_reading())
        return self

    async def __aexit__(self, *_: object) -> None:
        """If a line is being typed, wait for its end, which would be a command to the shell."""
        self._reading.cancel()
        began = last_key = time.monotonic()
        self._collect()
        try:
            while self._is_mid_line and time.monotonic() < min(last_key + _PAUSE_S, began + _LAST_LINE_S):
                await asyncio.sleep(_POLL_S)
                if self._collect():
                    last_key = time.monotonic()
        finally:
            self._give_up()

    @property
    def can_ask(self) -> bool:
        return self._is_ours() and bool(sys.stdin and sys.stdin.isatty())

    @contextmanager
    def steering(self, steer: Callable[[str], None], note: Callable[[str], None] = say) -> Iterator[None]:
        """While the block runs, `steer` gets what is no answer, and `note` shows the keyboard's messages."""
        outer, early = (self._steer, self._note), self._early or []
        self._steer, self._note, self._early = steer, note, None
        try:
            for text in early:
                steer(text)
            yield
        finally:
            self._steer, self._note = outer

    async def ask(self, prompt: Callable[[], None]) -> bytes:
        """The first line or paste that is begun after `prompt`, or nothing at the end of input. It can be cancelled."""
        while self._collect() or self._typed:
            if self._is_mid_line and not self._interrupted_at:
                self._interrupted_at = len(self._typed)
                self._note(f"First end the line that you are typing: {line(_text(self._typed), 300)}")
            while self._typed:
                await asyncio.sleep(_POLL_S / 2)
        self._withdrawn_at = -_PAUSE_S
        self._answer = asyncio.get_running_loop().create_future()
        prompt()
        try:
            return await self._answer
        except asyncio.CancelledError:
            self._withdrawn_at = time.monotonic()
            self._is_late_answer = self._collect() or bool(self._typed)
            raise
        finally:
            self._answer = None

    @property
    def _is_mid_line(self) -> bool:
        return bool(self._typed) and not self._typed.endswith(b"\n")

    async def _keep_reading(self) -> None:
        while self._terminal is not None:
            await asyncio.sleep(_POLL_S)
            if time.monotonic() < self._withdrawn_at + _PAUSE_S and self._collect():
                self._is_late_answer = True  # Nobody could have seen yet that the question is gone.
            elif self._read_lines():
                self._is_arriving = True
            elif self._is_arriving and not self._collect():  # A paste's last line may have no end.
                self._is_arriving = False
                if not self._is_mid_line:
                    self._hand_over()

    def _hand_over(self) -> None:
        typed, rest, is_late = self._typed, self._typed[self._interrupted_at :], self._is_late_answer
        self._typed, self._interrupted_at, self._is_late_answer = b"", 0, False
        if self._answer and not self._answer.done():
            self._answer.set_result(typed)
        elif not (text := _text(typed)):
            return
        elif is_late or self._answer:
            self._note(not_delivered(text, TOO_LATE))
        elif _LIKE_AN_ANSWER.fullmatch(rest):
            self._note(not_delivered(text, "That looks like an answer, and came with no prompt."))
        elif is_cut(typed):
            self._note(
                not_delivered(line(text), "That is more than a terminal takes. Use the command `steer`.")
            )
        elif not self.can_ask:
            self._note(
                not_delivered(text, "The command's input is not this terminal. Use the command `steer`.")
            )
        elif self._steer:
            self._steer(text)
        elif self._early is not None:
            self._early.append(text)
        else:
            self._note(not_delivered(text, "No agent is at work."))

    def _give_up(self) -> None:
        self._collect()
        with suppress(termios.error):
            if self._terminal is not None and self._is_ours():
                termios.tcflush(self._terminal, termios.TCIFLUSH)
        left, self._early, self._typed = [*(self._early or ()), _text(self._typed)], None, b""
        if text := "\n".join(filter(None, left)):
            with suppress(OSError):  # The terminal has hung up.
                _warn(not_delivered(text, "The command is ending."))

    def _read_lines(self) -> bool:
        """Take the lines that are whole, and leave the person to edit the last. Returns whether there were any."""
        before = len(self._typed)
        while (
            self._terminal is not None and self._is_ours() and select.select([self._terminal], [], [], 0)[0]
        ):
            typed = b""
            with suppress(OSError):  # The terminal has hung up.
                typed = os.read(self._terminal, MAX_LINE)
            if not typed:
                if self._answer and not self._answer.done() and not self._typed:
                    self._answer.set_result(b"")
                break
            self._typed += typed
        return len(self._typed) > before

    def _collect(self) -> bool:
        """Take all that has been typed. An unfinished line can be read only while line editing is off."""
        if self._terminal is None or not self._is_ours():
            return False
        before = len(self._typed)
        self._read_lines()
        with suppress(termios.error, OSError):
            usual, raw = termios.tcgetattr(self._terminal), termios.tcgetattr(self._terminal)
            raw[3] &= ~termios.ICANON
            raw[6][termios.VMIN] = raw[6][termios.VTIME] = 0
            try:
                termios.tcsetattr(self._terminal, termios.TCSANOW, raw)
                self._typed += os.read(self._terminal, 65536)
            finally:
                termios.tcsetattr(self._terminal, termios.TCSANOW, usual)
        self._is_arriving |= len(self._typed) > before
        return len(self._typed) > before

    def _is_ours(self) -> bool:
        """False in the background, or under a pager, which turns line editing off: the keys are another program's."""
        if self._terminal is None:
            return False
        with suppress(termios.error):
            if not termios.tcgetattr(self._terminal)[3] & termios.ICANON:
                return False
        try:
            return os.tcgetpgrp(self._terminal) == os.getpgrp()
        except OSError:  # It is not the controlling terminal, so it has no foreground for this process.
            return True

    def _terminate(self, number: int, _: object) -> None:
        self._collect()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _text(typed: bytes) -> str:
    return typed.decode(errors="replace").strip()


def _warn(text: str) -> None:
    say(text, "yellow")
