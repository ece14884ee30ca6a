"""The exceptions that Outpost raises and catches."""

from outpost_temporal.domain.outcome import Code, OutpostError

__all__ = ["Code", "OutpostError", "Retry", "SandboxLost", "ToolError"]


class ToolError(Exception):
    """Raise it in a tool to give the model an error result. It never fails the turn."""


class Retry(Exception):
    """A temporary fault, so the activity is tried again. A `routine` one is not logged."""

    def __init__(self, message: str, after_s: float | None = None, *, routine: bool = False) -> None:
        super().__init__(message)
        self.after_s = after_s
        self.routine = routine


class SandboxLost(Retry):
    """A remote sandbox no longer exists. The workflow has another made, from the last checkpoint."""
