"""What is typed while a command stays attached to a dispatch.

People type at a running agent as if it listened. Left in the terminal, those keys would answer the next question, or
run in the shell when the command ends. The terminal stays in its usual mode, so no exit can leave it broken.
"""

import asyncio
import atexit
import os
import select
import signal
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

MAX_LINE = 4096
"""A terminal drops what is typed past this many bytes of a line."""
_POLL_S = 0.1
_PAUSE_S = 1.5
"""How long a pause means that the typing of a line has stopped."""
_LAST_LINE_S = 20


class Keyboard:
    """Throws away all that is typed, except in `ask`. It calls `on_ignored` when that was a whole line."""

    def __init__(self) -> None:
        self.on_ignored: Callable[[], None] = lambda: None
        self._terminal: int | None = None
        self._asking = False
        self._mid_line = False

    async def __aenter__(self) -> Self:
        # With the brief piped in, keys still go to the terminal on which the progress appears.
        if terminal := next((each for each in (sys.stdin, sys.stderr) if each and each.isatty()), None):
            self._terminal = terminal.fileno()
            atexit.register(self._discard)
            signal.signal(signal.SIGTERM, self._terminate)
        self._ignoring = asyncio.create_task(self._keep_ignoring())
        return self

    async def __aexit__(self, *_: object) -> None:
        """If a line is being typed, wait for its end, which would be a command to the shell."""
        self._ignoring.cancel()
        self._mid_line = False
        began = last_key = time.monotonic()
        self._discard()
        while self._mid_line and (now := time.monotonic()) < min(last_key + _PAUSE_S, began + _LAST_LINE_S):
            await asyncio.sleep(_POLL_S)
            if self._discard():
                last_key = now

    @property
    def can_ask(self) -> bool:
        return self._is_ours() and bool(sys.stdin and sys.stdin.isatty())

    async def ask(self, prompt: Callable[[], None]) -> bytes:
        """The first line that is begun after `prompt`, or nothing at the end of input. It can be cancelled."""
        self._asking = True
        try:
            self._discard()
            prompt()
            typed = await self._read_line()
            if typed and self._mid_line:  # This is the end of a line, such as the "y" of "another way".
                self._mid_line = False
                prompt()
                typed = await self._read_line()
            return typed
        finally:
            self._asking = False

    async def rest_of_paste(self) -> bytes:
        """What came along with the line that `ask` has returned."""
        self._asking = True
        try:
            await asyncio.sleep(_POLL_S)
            return self._discard()
        finally:
            self._asking = False

    async def _read_line(self) -> bytes:
        while not self._has_line():
            await asyncio.sleep(_POLL_S / 2)
        with suppress(OSError):  # The terminal has hung up.
            return os.read(sys.stdin.fileno(), MAX_LINE)
        return b""

    async def _keep_ignoring(self) -> None:
        while self._terminal is not None:
            await asyncio.sleep(_POLL_S)
            if not self._asking and self._has_line() and self._discard().strip():
                self.on_ignored()

    def _has_line(self) -> bool:
        if self._terminal is None or not self._is_ours():
            return False
        return bool(select.select([self._terminal], [], [], 0)[0])

    def _is_ours(self) -> bool:
        """False in the background, where the keys are meant for another program."""
        if self._terminal is None:
            return False
        try:
            return os.tcgetpgrp(self._terminal) == os.getpgrp()
        except OSError:  # It is not the controlling terminal, so it has no foreground for this process.
            return True

    def _discard(self) -> bytes:
        """Take all that has been typed. An unfinished line can be read only while line editing is off."""
        if self._terminal is None or not self._is_ours():
            return b""
        typed = b""
        with suppress(termios.error, OSError):
            usual, raw = termios.tcgetattr(self._terminal), termios.tcgetattr(self._terminal)
            raw[3] &= ~termios.ICANON
            raw[6][termios.VMIN] = raw[6][termios.VTIME] = 0
            try:
                termios.tcsetattr(self._terminal, termios.TCSANOW, raw)
                typed = os.read(self._terminal, 65536)
            finally:
                termios.tcsetattr(self._terminal, termios.TCSANOW, usual)
                termios.tcflush(self._terminal, termios.TCIFLUSH)
        if typed:
            self._mid_line = not typed.endswith((b"\n", b"\r"))
        return typed

    def _terminate(self, number: int, _: object) -> None:
        self._discard()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
