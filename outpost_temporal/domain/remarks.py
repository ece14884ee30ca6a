"""What people and machines say about a pull request."""

from datetime import datetime

from outpost_temporal.domain.values import Value


class Comment(Value):
    """A comment, or the text of a review."""

    key: str
    """Unique among all that is said on one pull request. Letters, digits and `-`."""
    author: str
    body: str
    url: str
    created: datetime
    by_app: bool = False
    """Whether an app that is installed on the repository wrote it."""
    place: str | None = None
    """For a comment on a line: the path, and the line's number."""
    hunk: str | None = None
    """The part of the diff that ends with that line."""
    thread: str | None = None
    """What `Forge.comment` needs to put a reply under it, where the forge can."""


class FailedCheck(Value):
    """A red status or check run. `output` is as much of its report and its log's end as the forge gives."""

    name: str
    url: str | None = None
    output: str = ""
