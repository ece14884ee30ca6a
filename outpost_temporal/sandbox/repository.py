"""A repository that a worker may touch, as its owner describes it."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from outpost_temporal.domain.values import Input, Seconds


def _check_inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or parts[0] in ("/", ".git") or ".." in parts or not path.isprintable():
        raise ValueError(f"{path!r} must be a relative path inside the repository")
    return "/".join(parts)


class Repository(Input):
    """`setup` runs in the sandbox before the first turn, and `check` after the last, each within `timeout_s`.

    `copy` brings in files that git ignores, such as `.env`. They are never committed.
    """

    path: Path
    setup: tuple[str, ...] = ()
    copies: tuple[Annotated[str, AfterValidator(_check_inside)], ...] = Field(default=(), alias="copy")
    check: str | None = None
    timeout_s: Seconds = 3600

    @model_validator(mode="before")
    @classmethod
    def _from_location(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str | Path) else data

    def relative_to(self, folder: Path) -> "Repository":
        return self.model_copy(update={"path": (folder / self.path.expanduser()).resolve()})
