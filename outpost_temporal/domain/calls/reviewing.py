"""Standalone activities with which the commands review a dispatch's work, and clear it away."""

from pathlib import Path

from outpost_temporal.domain.calls.base import Address, Call
from outpost_temporal.domain.values import Value

MAX_PATCH_BYTES = 2**20
"""In Base64, this still fits in a payload."""


class Location(Value):
    """Where a worker has a repository. Both are None if that is not known."""

    path: Path | None = None
    url: str | None = None


class FindRepository(Call[Location]):
    """What a repository's name means to a worker. None means its only one."""

    name: str | None = None


class Patch(Value):
    """Whole files' changes since the commit `base`."""

    data: str = ""
    """Compressed with zlib, in Base64, since files need not be UTF-8."""
    base: str | None = None
    head: str | None = None
    """The commit that it leads to, once the work is saved."""
    gaps: tuple[str, ...] = ()
    """A sentence for each way in which it is not the whole work."""


class ReadPatch(Call[Patch]):
    """A dispatch's work so far, with that of the dispatches which it continues."""

    repository: str | None = None


class Traces(Value):
    """What the ended dispatches of one id have left on a host."""

    found: bool = False
    branch: str | None = None
    head: str | None = None
    """The latest one's work, if it has any."""
    own_branches: tuple[str, ...] = ()
    """The branches that did not exist before them."""
    kept_clones: tuple[str, ...] = ()
    continued_by: tuple[str, ...] = ()


class Forget(Call[Traces]):
    """Delete the records and the kept clones of an id's dispatches, unless another dispatch continues one."""

    dispatch_id: str
    known: tuple[Address, ...] = ()
    """Those that the server still has."""
    dry_run: bool = False
