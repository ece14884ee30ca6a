"""The `outpost-temporal` command, run as a user would."""

import asyncio
import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

import psutil

from tests.rig.waiting import until


class Command:
    def __init__(self, words, files, *, cwd, env, stdin):
        self._out, self._err = files.with_suffix(".out"), files.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(words, cwd=cwd, env=env, stdin=stdin, stdout=out, stderr=err)

    @property
    def out(self):
        return self._out.read_bytes().decode(errors="replace")

    @property
    def err(self):
        return self._err.read_bytes().decode(errors="replace")

    @property
    def json(self):
        return json.loads(self.out)

    async def says(self, text):
        await until(lambda: self.process.poll() is not None or text in self.out + self.err)
        assert text in self.out + self.err, self.err

    async def exits(self, code=0):
        await until(lambda: self.process.poll() is not None, 120)
        assert self.process.returncode == code, self.err
        assert "Traceback" not in self.err
        return self


class Screen(Command):
    """A command whose input and output are all one pseudo-terminal. `raw` is what that was sent, and `err` its text."""

    out = ""

    def __init__(self, words, *, cwd, env, columns):
        self._ours, self._theirs = pty.openpty()
        termios.tcsetwinsize(self._theirs, (24, columns))
        os.set_blocking(self._ours, False)
        self._received = b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = subprocess.Popen(words, cwd=cwd, env=env, start_new_session=True, **streams)
        asyncio.get_running_loop().add_reader(self._ours, self._receive)

    def _receive(self):
        with suppress(BlockingIOError):
            while data := os.read(self._ours, 65536):
                self._received += data

    @property
    def raw(self):
        self._receive()
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    @property
    def err(self):
        return re.sub(r"\x1b\[[0-9;]*m", "", self.raw)

    def type(self, text):
        os.write(self._ours, text.encode())

    def close(self):
        asyncio.get_running_loop().remove_reader(self._ours)
        os.close(self._ours)
        os.close(self._theirs)


class Terminal:
    """A user with a home and a state folder of their own, and none of this machine's variables."""

    def __init__(self, folder, cwd, state):
        self.cwd, self.state = cwd, state
        self.program = [sys.executable, "-m", "outpost_temporal.cli"]
        self._home = folder / "home"
        self._home.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self._home), "TMPDIR": str(self._home)}
        self.env |= {"USER": "ada", "OUTPOST_STATE_DIR": str(state)}
        self._commands = []

    def spawn(self, *words, cwd=None, stdin=subprocess.DEVNULL, **variables):
        files = self._home.parent / f"command-{len(self._commands)}"
        env = {name: value for name, value in (self.env | variables).items() if value is not None}
        command = Command([*self.program, *map(str, words)], files, cwd=cwd or self.cwd, env=env, stdin=stdin)
        self._commands.append(command)
        return command

    def on_screen(self, *words, columns=80, **variables):
        env = self.env | {"TERM": "xterm-256color"} | variables
        screen = Screen([*self.program, *map(str, words)], cwd=self.cwd, env=env, columns=columns)
        self._commands.append(screen)
        return screen

    async def __call__(self, *words, code=0, **options):
        return await self.spawn(*words, **options).exits(code)

    def processes(self, word=""):
        """All that this user's commands started, or those of them with `word` in an argument."""
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("HOME", "").startswith(str(self._home))
            and word in " ".join(process.info["cmdline"] or ())
        ]

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for command in self._commands:
            command.process.kill()
            await asyncio.to_thread(command.process.wait)
            if isinstance(command, Screen):
                command.close()
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
