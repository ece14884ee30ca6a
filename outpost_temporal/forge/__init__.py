"""GitHub and Gitea: pull requests, comments, checks and labelled issues."""

from typing import TYPE_CHECKING

from outpost_temporal.lazy import import_on_use

if TYPE_CHECKING:
    from outpost_temporal.domain.description import describe
    from outpost_temporal.domain.errors import Retry
    from outpost_temporal.domain.remarks import Comment, FailedCheck
    from outpost_temporal.forge.location import ForgeKind, Location
    from outpost_temporal.forge.once import ensure_pull
    from outpost_temporal.forge.protocol import Forge, Issue, Labelling, Pull

__all__ = [
    "Comment",
    "FailedCheck",
    "Forge",
    "ForgeKind",
    "Issue",
    "Labelling",
    "Location",
    "Pull",
    "Retry",
    "describe",
    "ensure_pull",
]

if not TYPE_CHECKING:
    __getattr__ = import_on_use(__name__)
