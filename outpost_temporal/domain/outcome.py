"""How a dispatch ends: its result, and the exception that carries a failed one.

They share a module because each refers to the other. Import them from `domain.result` and `domain.errors`.
"""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from outpost_temporal.domain.policy import Audit
from outpost_temporal.domain.recorded import OR_LATER, added
from outpost_temporal.domain.steering import Steering
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value

Answer = TypeVar("Answer")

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


class Failure(Value):
    code: Annotated[Code, OR_LATER]
    message: str

    @classmethod
    def of(cls, error: OutpostError) -> "Failure":
        return cls(code=error.code, message=error.message)

    def error(self) -> OutpostError:
        return OutpostError(self.code, self.message)


RESET = Failure(
    code="workspace",
    message="Temporal reset the dispatch, but the agent's work and conversation cannot be wound back. "
    "Any work is saved on its branch. Go on with a continuation, or start a new dispatch.",
)
"""How a dispatch ends that is reset once it has had a workspace. The workflow or the host may be the one to notice."""


class Commit(Value):
    oid: str
    subject: str


class ChangedFile(Value):
    """A path that the work changed, and by how many lines. Both counts are 0 for a binary file."""

    path: str
    added: int
    removed: int
    binary: bool = False
    renamed_from: str | None = None


class Check(Value):
    """How the repository's `check` command ended."""

    exit_code: int
    output: str

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


class Result(Value, Generic[Answer]):
    """How a dispatch ended. `branch` is None when nothing changed."""

    outcome: Literal["succeeded", "failed", "cancelled"]
    error: Failure | None = None
    text: str = ""
    value: Answer
    marker: str | None = None
    usage: Usage = Usage()
    agent: str | None = None
    agents: tuple[str, ...] = added(())
    """All that have had the dispatch, in order. There are several after a fallback, and `agent` is the last."""
    repository: str | None = None
    branch: str | None = None
    base: str | None = None
    head: str | None = None
    commits: list[Commit] = Field(default_factory=list)
    files: tuple[ChangedFile, ...] = added(())
    """Up to 200 of the paths that this dispatch changed."""
    more_files: int = added(0)
    """How many changed paths `files` leaves out."""
    conversation: str | None = None
    turns: int = 0
    check: Check | None = None
    metadata: dict[str, str] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    steering: list[Steering] = Field(default_factory=list)
    audit: list[Audit] = Field(default_factory=list)
