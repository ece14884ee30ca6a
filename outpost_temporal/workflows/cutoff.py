"""The time that a cancelled dispatch has left for closing.

It is spent as the timeouts of activities, and not as a timer, since a timer is a command that 0.1.0 cannot replay.
So the two releases differ only once the time has run out.
"""

from typing import Self

from temporalio import workflow

from outpost_temporal.domain.text import line

HOST_STEPS_S = 45.0
"""For stopping the agent, saving its work and closing the workspace, together."""
RELEASES_S = 8.0
"""For releasing all claims. A coordinator finds out by itself that a holder has ended."""


class GaveUp(Exception):
    """A step of closing did not end in time. The message says which, and why if that is known."""

    @classmethod
    def at(cls, summary: str, fault: str | None = None) -> Self:
        return cls(f'The step "{summary}" did not end in time. {line(fault or "", 300)}'.strip())


class Cutoff:
    """Unlimited until it is started."""

    def __init__(self) -> None:
        self._at: float | None = None

    def start(self, seconds: float) -> None:
        self._at = workflow.time() + seconds

    @property
    def left_s(self) -> float | None:
        """At least a second, so that a step which starts late can still succeed."""
        return None if self._at is None else max(1, self._at - workflow.time())

    @property
    def passed(self) -> bool:
        return self._at is not None and workflow.time() >= self._at

    def binds(self) -> bool:
        """Ask before acting on the cutoff. False if there is none, or 0.1.0 has already waited on at this point."""
        if self._at is not None and not may_give_up():
            self._at = None
        return self._at is not None


def may_give_up() -> bool:
    """False in a history that 0.1.0 wrote, which never gives up."""
    return workflow.patched("cutoff")
