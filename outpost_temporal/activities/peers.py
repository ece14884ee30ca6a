"""Leaving a request to other workers, whose config may be newer than this one's."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import activity

from outpost_temporal.agents.catalog import UnknownEntry
from outpost_temporal.domain.errors import Retry

_ATTEMPTS = 25
_PAUSE_S = 0.1


@contextmanager
def leave_unknown_names_to_peers() -> Iterator[None]:
    """Have Temporal offer the activity again, for a few seconds, before an unknown name fails the request.

    Attempts are counted and not seconds, since an activity may have waited long in a backlog before its first.
    """
    try:
        yield
    except UnknownEntry as error:
        if activity.info().attempt < _ATTEMPTS:
            raise Retry(error.message, _PAUSE_S, routine=True) from None
        raise
