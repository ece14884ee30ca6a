"""An interactive bash on a pseudo-terminal, so that a command prints what a person would see."""

import asyncio
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

from tests.rig.waiting import until

# The prompt holds the last exit code, between two characters that no command prints.
_PROMPT = re.compile("\x1e(\\d+)\x1e")
_VARIABLES = {"PS1": "\x1e$?\x1e", "PS2": "", "TERM": "dumb", "PAGER": "cat", "HISTFILE": ""}
QUESTION = "[y/n] "


class Shell:
    def __init__(self, cwd, env):
        self._terminal, theirs = pty.openpty()
        modes = termios.tcgetattr(theirs)
        modes[1] &= ~termios.ONLCR
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        os.set_blocking(self._terminal, False)
        self._screen = b""
        self._process = subprocess.Popen(
            ["bash", "--norc", "--noprofile", "--noediting", "-i"],
            cwd=cwd,
            env=env | _VARIABLES,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)

    async def run(self, command, answers=()):
        """Type the command, and one of `answers` at each question. Returns its output and its exit code."""
        self._screen = b""
        os.write(self._terminal, f"{command}\n".encode())
        answers = list(answers)
        while not (prompt := _PROMPT.search(await self._wait_for_input())):
            assert answers, f"`{command}` asks a question that has no answer:\n{self._read()}"
            typed = f"{answers.pop(0)}\n".encode()
            self._screen += typed
            os.write(self._terminal, typed)
        return prompt.string[: prompt.start()], int(prompt[1])

    async def _wait_for_input(self):
        try:
            await until(lambda: _PROMPT.search(screen := self._read()) or screen.endswith(QUESTION))
        except TimeoutError:
            raise AssertionError(f"The command did not end. It printed:\n{self._read()}") from None
        return self._read()

    def _read(self):
        with suppress(BlockingIOError):
            self._screen += os.read(self._terminal, 65536)
        return self._screen.decode(errors="replace")

    async def __aenter__(self):
        await self._wait_for_input()
        return self

    async def __aexit__(self, *_):
        self._process.kill()
        await asyncio.to_thread(self._process.wait)
        os.close(self._terminal)
