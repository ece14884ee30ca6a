"""Listing paths in a message."""

from collections.abc import Iterable

from outpost_temporal.domain.text import line, well_formed

MAX_NAMED = 20


def naming(what: str, paths: Iterable[str]) -> list[str]:
    """A sentence that lists the paths, or none if there are none."""
    names = sorted(paths)
    if not names:
        return []
    more = f", and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return [f"{what}: {', '.join(line(well_formed(name), 200) for name in names[:MAX_NAMED])}{more}."]
