"""A repository that a worker may touch, as its owner describes it."""

import re
import subprocess
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StrictBool, model_validator

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.values import Count, Input, Name, Seconds, Url, Variable
from outpost_temporal.globs import check_glob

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


def _check_author(author: str) -> str:
    if not (re.fullmatch(r"[^<>]*[^<>\s] <[^<>\s]+>", author) and author.isprintable()):
        raise ValueError('write it like "Name <address>"')
    return author


class Issues(Input):
    """Start a pull request for each issue that someone with write access gives this `label`."""

    label: Annotated[Name, Field(pattern="^[^,]+$")]
    """A forge takes a comma for a list of labels."""
    agent: Name | None = None
    every_s: Seconds = 60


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
    variables: Mapping[Variable, str] = added({})
    """Plain values for all commands. Unlike those that `env` names, they are never masked."""
    setup_env: tuple[Variable, ...] = added(())
    """The worker's variables that `setup` gets, and nothing else does. They are secrets."""
    check_rounds: Annotated[Count, Field(le=100)] = added(0)
    """How often a failed `check` goes back to the agent."""
    author: Annotated[str, AfterValidator(_check_author)] | None = added(None)
    submodules: StrictBool = added(True)
    lfs: StrictBool = added(True)
    submodule_hosts: tuple[Name, ...] = added(())
    trust_settings: StrictBool = added(True)
    """Whether a CLI runs the hooks and servers that the repository's own settings files name."""
    branches: tuple[Name, ...] | None = added(None)
    """Globs of the branches that a request may name. None allows any."""
    protect: tuple[Annotated[Name, AfterValidator(check_glob)], ...] = added(())
    """Globs of paths. Work that touches one is held back."""
    copy_from: Path | None = added(None)
    """For a `url`: the folder from which `copy` takes."""
    forge: Literal["github", "gitea"] | None = added(None)
    api_url: Url | None = added(None)
    issues: Issues | None = added(None)
    setup_key: tuple[Annotated[Name, AfterValidator(check_glob)], ...] = added(())
    """Globs of the tracked files whose content decides whether an earlier `setup` can be reused."""

    @property
    def guards(self) -> tuple[str, ...]:
        """The keys in use that 0.1.0 did not have. A worker without one of them would skip it."""
        keys = [name for name in self.model_dump() if type(self).model_fields[name].exclude_if]
        return (*keys, "forge") if self.path and self.token_env and not self.forge else tuple(keys)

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
        if self.url and self.copies and not self.copy_from:
            raise ValueError("copy needs a path, or copy_from")
        if self.path and self.copy_from:
            raise ValueError("copy_from is for a url; with a path, copy takes from there")
        if self.issues and not self.token_env:
            raise ValueError("issues needs token_env, for the forge's token")
        if self.issues and "{name}" in (self.url or ""):
            raise ValueError("issues needs one repository, and not a pattern")
        if self.check_rounds and not self.check:
            raise ValueError("check_rounds needs a check")
        if self.setup_key and not self.setup:
            raise ValueError("setup_key needs a setup")
        return self

    def require_branch(self, name: str) -> None:
        """Raise `denied` unless a request may name this branch."""
        if self.branches is not None and not any(fnmatchcase(name, glob) for glob in self.branches):
            choice = f"Name one like {' or '.join(self.branches)}, or leave" if self.branches else "Leave"
            raise OutpostError(
                "denied", f"The repository's `branches` does not allow {name}. {choice} branch.name out."
            )

    def relative_to(self, folder: Path) -> "Repository":
        paths = {"path": self.path, "copy_from": self.copy_from}
        return self.model_copy(
            update={key: (folder / it.expanduser()).resolve() for key, it in paths.items() if it}
        )

    def at_origin(self) -> "Repository | None":
        """For a `path`: the same repository as its remote `origin` has it, which is where pull requests live."""
        asked = subprocess.run(
            ["git", "-C", str(self.path), "remote", "get-url", "origin"],
            capture_output=True,
            text=True,
            check=False,
        )
        url = re.sub(r"^(https?://)[^/]*@", r"\1", asked.stdout.strip())  # The token is the way in.
        if not _URL.match(url):
            return None
        return self.model_copy(
            update={"path": None, "url": url, "copy_from": self.path if self.copies else None}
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
