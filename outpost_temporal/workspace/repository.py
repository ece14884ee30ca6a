"""A repository that a worker may touch, as its owner describes it."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from outpost_temporal.domain.values import Input, Seconds, Variable

_URL = re.compile(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")


def _check_url(url: str) -> str:
    if not _URL.match(url) or not url.isprintable():
        raise ValueError("write it like https://host/team/name.git or git@host:team/name.git")
    parts = urlsplit(url)
    if parts.password or (parts.username and parts.scheme.startswith("http")):
        raise ValueError("it holds credentials; put the token in a variable, and name it in token_env")
    return url


def _check_inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or parts[0] in ("/", ".git") or ".." in parts or not path.isprintable():
        raise ValueError(f"{path!r} must be a relative path inside the repository")
    return "/".join(parts)


class Repository(Input):
    """A repository at a `path`, or at a `url`, to which the branch is pushed with the token in `token_env`.

    `setup` runs in the sandbox before the first turn, and `check` after the last, each within `timeout_s`.

    `copy` brings in files that git ignores, such as `.env`. They are never committed.
    """

    path: Path | None = None
    url: Annotated[str, AfterValidator(_check_url)] | None = None
    token_env: Variable | None = None
    setup: tuple[str, ...] = ()
    copies: tuple[Annotated[str, AfterValidator(_check_inside)], ...] = Field(default=(), alias="copy")
    check: str | None = None
    timeout_s: Seconds = 3600

    @model_validator(mode="before")
    @classmethod
    def _from_location(cls, data: Any) -> Any:
        if isinstance(data, str) and _URL.match(data):
            return {"url": data}
        return {"path": data} if isinstance(data, str | Path) else data

    @model_validator(mode="after")
    def _check_location(self) -> "Repository":
        if (self.path is None) == (self.url is None):
            raise ValueError("give either a path or a url")
        if self.url and self.copies:
            raise ValueError("copy needs a path, to copy from")
        if self.path and self.token_env:
            raise ValueError("token_env needs a url")
        return self

    def relative_to(self, folder: Path) -> "Repository":
        return (
            self.model_copy(update={"path": (folder / self.path.expanduser()).resolve()})
            if self.path
            else self
        )

    def named(self, pattern: str, name: str) -> "Repository | None":
        """What a request's `name` means, if this is registered under a `pattern` that matches it."""
        before, star, after = pattern.partition("*")
        match = re.fullmatch(rf"{re.escape(before)}(\.?[A-Za-z0-9_][A-Za-z0-9_.-]*){re.escape(after)}", name)
        return (
            self.model_copy(update={"url": self.url.replace("{name}", match[1])})
            if star and match and self.url
            else None
        )
