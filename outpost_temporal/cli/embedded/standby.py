"""The pair's process before it has a state folder.

It imports its code while the command imports its own, on a core that would be idle. Until it is given a
folder it touches nothing, and it ends if the command does. This module loads nothing heavy, so that it can go first.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# One terminal's choice of server must not become the default for another's key.
_NOT_INHERITED = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL")
_MAX_PATH_BYTES = 8192
_waiting: list["_Standby"] = []


class _Standby:
    def __init__(self) -> None:
        self.line, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", str(__package__)],
                cwd="/",
                env=_environment(),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        threading.Thread(target=self.process.wait, daemon=True).start()


def _environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    if folders := environment.get("PYTHONPATH"):  # The process does not run in the command's folder.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders.split(os.pathsep)))
    return environment


@contextmanager
def standing_by() -> Iterator[None]:
    """For a command that may soon need a new pair."""
    if not os.environ.get("TEMPORAL_ADDRESS"):
        _waiting.append(_Standby())
    try:
        yield
    finally:
        dismiss()


def dismiss() -> None:
    """End the process that stands by, if there is one."""
    while _waiting:
        standby = _waiting.pop()
        standby.process.kill()
        standby.line.close()


def start_pair(state: Path, lock: BinaryIO, log: BinaryIO) -> "subprocess.Popen[bytes]":
    """The process is sent the held lock, so there is no moment at which a second pair could start."""
    standby = _waiting.pop() if _waiting else _Standby()
    with standby.line, suppress(ConnectionError):  # The caller sees from its exit code that it has died.
        socket.send_fds(standby.line, [bytes(state.absolute())], [lock.fileno(), log.fileno()])
    return standby.process


def wait_for_folder() -> Path:
    """The other end of `start_pair`. From then on this process holds the lock, and its output goes to the log."""
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as line:
        state, descriptors, *_ = socket.recv_fds(line, _MAX_PATH_BYTES, 2)
    if not state:
        sys.exit()
    lock, log = descriptors
    os.set_inheritable(lock, False)  # A child that outlived this process would hold it against a successor.
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    os.close(log)
    return Path(os.fsdecode(state))
