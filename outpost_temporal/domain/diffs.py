"""Edits as the diffs of `file-change` events: for each file the line `diff PATH`, then its unified hunks.

A diff is shortened only by whole lines, since a secret that was cut in two could no longer be masked.
"""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from outpost_temporal.domain.text import printable

HEADER = "diff "
MAX_LINES = 200
_CONTEXT = 2
_MAX_PAIRS = 4_000_000
"""difflib takes quadratic time. With more pairs of lines to compare, all of them count as replaced."""


def of_texts(path: str, old: str, new: str) -> str:
    """The diff from one text to another. It is empty if they differ only in line endings, or are binary."""
    return "" if "\0" in old or "\0" in new else of_hunks(path, _hunks(_lines(old), _lines(new)))


def of_hunks(path: str, lines: Iterable[str]) -> str:
    """The diff that has these lines, or the first of them and a count of the rest."""
    rest = iter(lines)
    if not (kept := list(islice(rest, MAX_LINES))):
        return ""
    if more := sum(1 for _ in rest):
        kept.append(f"\\ {more:,} more lines")
    return "".join(f"{text}\n" for text in [HEADER + printable(path).replace("\n", " "), *kept])


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    if old == new:
        return
    same_start = _common(old, new)
    same_end = _common(old[same_start:][::-1], new[same_start:][::-1])
    skipped, dropped = max(0, same_start - _CONTEXT), max(0, same_end - _CONTEXT)
    old, new = old[skipped : len(old) - dropped], new[skipped : len(new) - dropped]
    groups: Iterable[Sequence[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    if len(old) * len(new) <= _MAX_PAIRS:
        # Numbers stand in for the context, so that difflib pairs it with itself and with no equal line between.
        lead, trail = range(same_start - skipped), range(dropped - same_end, 0)
        before, after = ([*lead, *text[len(lead) : len(text) - len(trail)], *trail] for text in (old, new))
        groups = difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT)
    for group in groups:
        first, last = group[0], group[-1]
        yield f"@@ -{_span(skipped, first[1], last[2])} +{_span(skipped, first[3], last[4])} @@"
        for kind, old_start, old_end, new_start, new_end in group:
            yield from (f"{' ' if kind == 'equal' else '-'}{text}" for text in old[old_start:old_end])
            if kind != "equal":
                yield from (f"+{text}" for text in new[new_start:new_end])


def _common(old: Sequence[str], new: Sequence[str]) -> int:
    """How many lines at their start are the same."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(old), len(new)))


def _span(skipped: int, start: int, end: int) -> str:
    """An empty span is numbered by the line before it."""
    return f"{skipped + start + (end > start)},{end - start}"
