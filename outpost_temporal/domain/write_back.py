"""Working on a file that was read masked.

A model that reads a file and writes it back copies the masks in it. Each then gets back the value that it stood
for. Values come only from the text that is being replaced, so none can be fetched from elsewhere by its name.
"""

import os
import re
from collections import defaultdict, deque
from typing import NamedTuple

from outpost_temporal.domain.secrets import MASK, Masker

_CONTEXT = 60


class _Shown(NamedTuple):
    """A piece of a text that the model sees as a mask: a value, or a mask that is spelled out."""

    start: int
    text: str
    name: str
    before: str
    after: str


def keep_values(old: str, new: str, mask: Masker) -> str:
    """`new`, in which each mask that takes the place of a value in `old` is that value again."""
    if not MASK.search(new):
        return new
    was, now = _shown(old, mask), _shown(new, mask)
    pairs: dict[_Shown, _Shown] = {}
    for name in {shown.name for shown in now}:
        forms = {f"[secret {name}]", *mask.forms_of(name)}  # By value, since two variables may have the same.
        pairs |= _pair([one for one in was if one.text in forms], [one for one in now if one.name == name])
    values = {
        shown.start: earlier.text for shown, earlier in pairs.items() if not MASK.fullmatch(earlier.text)
    }
    return MASK.sub(lambda match: values.get(match.start(), match[0]), new)


def as_read(text: str, mask: Masker) -> re.Pattern[str]:
    """A pattern for whatever reads as `text` once it is masked."""
    pattern = []
    for number, piece in enumerate(MASK.split(text)):
        choices = [f"[secret {piece}]", *mask.forms_of(piece)] if number % 2 else [piece]
        pattern.append(f"(?:{'|'.join(map(re.escape, choices))})")
    return re.compile("".join(pattern))


def numbered_lines(text: str, mask: Masker) -> list[tuple[int, str]]:
    """The lines of `text`, masked, with their true numbers. A value of several lines becomes one mask."""
    inside: set[int] = set()
    number, counted = 1, 0
    for match in mask.find(text):
        number, counted = number + text.count("\n", counted, match.start()), match.start()
        inside.update(range(number + 1, number + 1 + match[0].count("\n")))
    numbers = (number for number in range(1, text.count("\n") + 2) if number not in inside)
    return list(zip(numbers, mask(text).split("\n"), strict=True))


def _shown(text: str, mask: Masker) -> list[_Shown]:
    found = []
    for match in sorted([*mask.find(text), *MASK.finditer(text)], key=lambda match: match.start()):
        start, end = match.span()
        before = text[max(0, start - _CONTEXT) : start].rpartition("\n")[2].lstrip()
        after = text[end : end + _CONTEXT].partition("\n")[0].rstrip()
        if seen := MASK.fullmatch(mask(match[0])):
            found.append(_Shown(start, match[0], seen[1], before, after))
    return found


def _pair(was: list[_Shown], now: list[_Shown]) -> dict[_Shown, _Shown]:
    """Which earlier piece each one replaces: first those on an unchanged line, then those most alike."""
    unchanged: defaultdict[tuple[str, str], deque[_Shown]] = defaultdict(deque)
    for earlier in was:
        unchanged[earlier.before, earlier.after].append(earlier)
    pairs = {shown: same.popleft() for shown in now if (same := unchanged[shown.before, shown.after])}
    was = sorted(earlier for same in unchanged.values() for earlier in same)
    now = [shown for shown in now if shown not in pairs]
    if len(was) == len(now):
        return pairs | dict(zip(now, was, strict=True))
    while was and now:
        if len(was) < len(now):
            earlier = was.pop(0)
            now.remove(shown := _most_like(earlier, now))
        else:
            shown = now.pop(0)
            was.remove(earlier := _most_like(shown, was))
        pairs[shown] = earlier
    return pairs


def _most_like(one: _Shown, others: list[_Shown]) -> _Shown:
    def shared(other: _Shown) -> int:
        ends = ([one.before[::-1], other.before[::-1]], [one.after, other.after])
        return sum(len(os.path.commonprefix(texts)) for texts in ends)  # noqa: RUF071 - these are no paths

    return max(others[:100], key=shared)  # The nearest are enough, and a large file stays quick.
