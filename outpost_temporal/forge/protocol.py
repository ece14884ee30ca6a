"""What Outpost needs of a forge: the service that holds a repository's issues and pull requests."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal, Protocol

from outpost_temporal.domain.remarks import Comment, FailedCheck
from outpost_temporal.domain.values import Value


class Pull(Value):
    """A pull request. `head` is the commit that the forge last saw on its branch."""

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    base: str
    head: str
    body: str


class Issue(Value):
    number: int
    url: str
    title: str
    body: str
    author: str
    updated: datetime


class Labelling(Value):
    """The latest time that an issue was given a label."""

    id: int
    by: str
    at: datetime
    edited_since: bool
    """Whether the title or the text may differ from what was labelled."""


class Forge(Protocol):
    """One repository on a forge. A method raises `Retry` for a passing fault, and otherwise `OutpostError`."""

    async def default_branch(self) -> str: ...

    async def may_write(self, user: str) -> bool:
        """Whether this user may push to the repository. False for one that the forge does not know."""

    async def pulls_from(self, branch: str) -> Sequence[Pull]:
        """The open and the lately closed pull requests from this branch of the repository itself, not of a fork."""

    async def pull(self, number: int) -> Pull: ...

    async def open_pull(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> Pull:
        """Raises `Retry` if the branch already has an open one, which `pulls_from` then finds."""

    async def describe(self, number: int, body: str) -> None:
        """Replace a pull request's description."""

    async def comments(self, number: int) -> Sequence[Comment]:
        """The conversation of an issue or a pull request."""

    async def review_comments(self, number: int) -> Sequence[Comment]:
        """What submitted reviews say, as a whole and on lines, with replies. The text of an approval is left out."""

    async def comment(self, number: int, body: str, thread: str | None = None) -> None:
        """Add to the conversation, or to the `thread` of one of the review comments."""

    async def failed_checks(self, commit: str, wanted: Callable[[str], bool]) -> Sequence[FailedCheck]:
        """The checks whose latest run on this commit failed, and whose name is `wanted`. Others' logs are not read."""

    async def labelled(self, label: str) -> Sequence[Issue]:
        """The open issues with this label, without pull requests."""

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """Who put the label on `issue`, which was read before this call. None if the forge does not say."""
