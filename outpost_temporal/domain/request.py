"""What a client asks for. It names things on the worker, and never holds a path or a secret."""

import json
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, StrictBool, WithJsonSchema

from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.values import Count, Input, Name, Positive, Seconds

DEFAULT_TASK_QUEUE = "outpost"
MAX_BRIEF_BYTES = 2**20
OWN_BRANCHES = "outpost/"
"""What the branch of a request that names none begins with."""

_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[./]$|^(@|HEAD)$")


def _check_brief(brief: str) -> str:
    if not brief.strip():
        raise ValueError("it is empty; describe the task")
    if (size := len(brief.encode())) > MAX_BRIEF_BYTES:
        raise ValueError(f"{size:,} bytes is over the limit of 1 MiB; put the bulk in the repository")
    # Temporal refuses a payload of 2 MiB.
    if (size := len(json.dumps(brief, ensure_ascii=False).encode())) > 1.5 * MAX_BRIEF_BYTES:
        raise ValueError(
            f"with JSON's escapes, {size:,} bytes is over the limit of 1.5 MiB; put the bulk in the repository"
        )
    return brief


def _check_branch(name: str) -> str:
    if _NOT_IN_A_REF.search(name) or len(name.encode()) > 200:
        raise ValueError(f"git would refuse {name!r}; use up to 200 letters, digits, '-', '_' and '/'")
    return name


def _check_size(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    text = json.dumps(schema, indent=1)
    if len(json.dumps(schema, ensure_ascii=False).encode()) > 64 * 1024 or f"\n{' ' * 65}" in text:
        raise ValueError("it is over 64 KiB, or nested more than 64 deep; simplify it")
    return schema


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value or []


def _check_revision(revision: str) -> str:
    if revision.startswith("-") or not revision.isprintable():
        raise ValueError("it must name a branch, a tag or a commit")
    return revision


def default_branch(dispatch_id: str) -> str:
    """`outpost/<dispatch id>` as a valid ref. Ids that have to change still get different branches."""
    name = re.sub(r"[^\w.-]+|\.{2,}|\.lock$", "-", dispatch_id, flags=re.ASCII)[:100].strip(".-")
    if name != dispatch_id:
        name = f"{name}-{digest(dispatch_id)[:6]}".lstrip("-")
    return f"{OWN_BRANCHES}{name}"


Brief = Annotated[
    str,
    AfterValidator(_check_brief),
    WithJsonSchema({"type": "string", "pattern": r"\S", "maxLength": MAX_BRIEF_BYTES}),
]
_Markers = Annotated[list[Name], Field(max_length=20)]
_OR_JUST_ONE = BeforeValidator(_listed, json_schema_input_type=_Markers | Name | None)


class Branch(Input):
    """Where the work goes. A branch that exists is continued from its tip, and `base` is not used."""

    mode: Literal["named"] = "named"
    name: Annotated[Name, AfterValidator(_check_branch)] | None = None
    base: Annotated[Name, AfterValidator(_check_revision)] | None = None
    if_exists: Literal["continue", "fail"] = "continue"
    on_conflict: Literal["rescue", "merge"] = added("rescue")
    """What to do if the branch moves meanwhile: put the work on a rescue branch, or first try to merge."""


class Continuation(Input):
    """Go on with the latest ended dispatch of an id. A fork gets its own branch and conversation."""

    dispatch: str = Field(min_length=1, max_length=1000)
    fork: StrictBool = False
    if_missing: Literal["fail", "start"] = "fail"


class Response(Input):
    """An answer that must be JSON of this schema. A repair resumes the conversation with what was wrong."""

    json_schema: Annotated[dict[str, JsonValue], AfterValidator(_check_size)] = Field(alias="schema")
    repairs: Annotated[Count, Field(le=100)] = 2


class Options(Input):
    """All of a request but its brief: small enough for the workflow to carry."""

    agent: Name | None = None
    repository: Name | None = None
    branch: Branch = Branch()
    budget: Budget | None = None
    deadline_s: Seconds = 3600
    idle_s: Seconds = 600
    passes: Annotated[Positive, Field(le=10_000)] = 1
    until: Annotated[list[Name], Field(max_length=20), _OR_JUST_ONE] = Field(default_factory=list)
    response: Response | None = None
    continuation: Continuation | None = None
    on_quota: Literal["wait", "fail"] = "wait"
    max_quota_wait_s: Seconds = 86_400
    steerable: StrictBool = False
    idempotency_key: Name | None = None
    metadata: dict[Name, Annotated[str, Field(max_length=2000)]] = Field(default_factory=dict, max_length=32)

    @property
    def forks(self) -> bool:
        return self.continuation is not None and self.continuation.fork

    @property
    def guards(self) -> tuple[str, ...]:
        """The guards for the keys in use that 0.1.0 did not have."""
        return ("on_conflict",) if self.branch.on_conflict == "merge" else ()

    def overdue(self, limit: Literal["deadline", "idle"]) -> str:
        """The message for a turn that ran out of time."""
        if limit == "deadline":
            return f"The turn outran deadline_s ({self.deadline_s:g} s). Raise it, or narrow the brief."
        return f"The agent was silent for idle_s ({self.idle_s:g} s). Raise it, if such silence is normal."


class Request(Options):
    brief: Brief

    def fingerprint(self, *context: str) -> str:
        return digest(*context, json.dumps(self.model_dump(mode="json"), sort_keys=True))

    @property
    def options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in self.model_fields_set - {"brief"}})
