"""Finding and signalling all the processes that one program has started."""

import os
import signal
import uuid
from contextlib import suppress

import psutil


def new_mark() -> str:
    """The name of a variable to start a program with. Each is new, so a tree inside another keeps both marks."""
    return f"OUTPOST_TREE_{uuid.uuid4().hex.upper()}"


class ProcessTree:
    """A program that leads its own session and has `mark` in its environment, and its descendants.

    A process belongs to it if it is in that session, has inherited the mark, or descends from one that belongs.
    The mark is what finds a daemon, which has a session of its own and whose parent has exited.
    """

    def __init__(self, leader: int, mark: str) -> None:
        self._leader = leader
        self._mark = mark
        self._members: set[psutil.Process] = set()

    @property
    def is_running(self) -> bool:
        """Whether any process that has been sent a signal still runs."""
        return any(map(_runs, self._members))

    def send(self, how: signal.Signals) -> None:
        """Look for new members, and signal all. psutil passes over one whose id has gone to another process."""
        self._find_members()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader, how)  # This also reaches a child that was forked just now.
        for process in self._members:
            with suppress(psutil.Error):
                process.send_signal(how)

    def _find_members(self) -> None:
        found: set[psutil.Process] = set()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if (process := psutil.Process(pid)) not in found and self._belongs(process):
                    found |= {process, *process.children(recursive=True)}
        self._members |= found

    def _belongs(self, process: psutil.Process) -> bool:
        return (
            process in self._members
            or os.getsid(process.pid) == self._leader
            or self._mark in process.environ()
        )


def _runs(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
