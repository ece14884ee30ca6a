"""The exceptions that users meet."""

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from outpost_temporal.domain.result import Result

Code = Literal[
    "configuration",
    "process",
    "timeout",
    "provider",
    "quota",
    "limit",
    "budget",
    "response",
    "conversation",
    "workspace",
    "conflict",
    "idempotency",
    "sandbox",
    "denied",
]


class OutpostError(Exception):
    """A failure whose message gives cause and remedy. `result` is what the dispatch achieved anyway."""

    def __init__(self, code: Code, message: str, result: "Result[Any] | None" = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.result = result

    def __str__(self) -> str:
        return self.message


class ToolError(Exception):
    """Raise it in a tool to give the model an error result. It never fails the turn."""


class Retry(Exception):
    """A fault that time can mend, so the activity is tried again."""

    def __init__(self, message: str, after_s: float | None = None, *, routine: bool = False) -> None:
        super().__init__(message)
        self.after_s = after_s
        self.routine = routine
