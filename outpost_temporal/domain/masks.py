"""Masks that the worker can take off again, so that what was written is stored masked, and runs as written.

Beside the masked text goes a list of the places that were masked. Only those are ever restored. So a text that
spells out `[secret NAME]` stays as it is, and nobody gets a value by asking for it by name.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.secrets import MASK, Masker
from outpost_temporal.domain.text import well_formed
from outpost_temporal.domain.values import Value

_COVER = re.compile(rf"{MASK.pattern}|\*+")


class Place(NamedTuple):
    """Where a mask is, in which of several texts, and the fingerprint of what it covers."""

    part: int
    start: int
    end: int
    fingerprint: str


class Masks(Value):
    """The masks in some stored texts."""

    places: tuple[Place, ...]


class Masking:
    """Masks texts for the store, and restores them.

    An agent gets back only what it wrote or was told itself and, in a handoff, what people wrote for its task.
    """

    def __init__(self, mask: Masker) -> None:
        self._mask = mask

    def hide(self, texts: Sequence[str]) -> tuple[list[str], Masks | None]:
        """The texts masked, and what it takes to restore them. That is None if they held no secret."""
        masked, masks = self._cover(texts, self._mask)
        return [text if text.isascii() else well_formed(text) for text in masked], masks

    def restore(self, texts: Sequence[str], masks: Masks | None) -> list[str]:
        """The texts as written, to act on. Raises `Retry` if this worker lacks one of the values."""
        for place in self._places(texts, masks):
            if self._mask.recall(place.fingerprint) is None:
                raise Retry(
                    f"The dispatch must act on a text that holds {texts[place.part][place.start : place.end]}, "
                    "and the worker no longer has that value. Put it back, or cancel the dispatch."
                )
        return self.restore_known(texts, masks)

    def restore_known(self, texts: Sequence[str], masks: Masks | None) -> list[str]:
        """Like `restore`, for a conversation's past: a value that is gone, such as an old key, stays masked."""
        return self._uncover(texts, masks, lambda form: True)

    def restore_settings(self, texts: Sequence[str], masks: Masks | None) -> list[str]:
        """For a text that will be published: mere settings read as written, and all else stays masked."""
        return self._uncover(texts, masks, self._mask.is_setting)

    def hide_file(self, data: bytes) -> tuple[bytes, Masks | None]:
        """Mask a file with stars, so that none of its bytes move. Its format may rely on that."""
        (text,), masks = self._cover([text_of(data)], lambda form: "*" * len(bytes_of(form)))
        return bytes_of(text), masks

    def restore_file(self, data: bytes, masks: Masks | None) -> bytes:
        return bytes_of(self.restore_known([text_of(data)], masks)[0]) if masks else data

    def _cover(self, texts: Sequence[str], cover: Callable[[str], str]) -> tuple[list[str], Masks | None]:
        masked, places = [], []
        for part, text in enumerate(texts):
            pieces, done, shift = [], 0, 0
            for match in self._mask.find(text):
                form, start = match[0], match.start() + shift
                pieces += [text[done : match.start()], mask := cover(form)]
                places.append(Place(part, start, start + len(mask), self._mask.fingerprint(form)))
                done, shift = match.end(), shift + len(mask) - len(form)
            masked.append("".join([*pieces, text[done:]]))
        return masked, Masks(places=tuple(places)) if places else None

    def _uncover(self, texts: Sequence[str], masks: Masks | None, wanted: Callable[[str], bool]) -> list[str]:
        places = self._places(texts, masks)
        forms = {each: self._mask.recall(each) for each in {place.fingerprint for place in places}}
        pieces: list[list[str]] = [[] for _ in texts]
        done = [0] * len(texts)
        for part, start, end, fingerprint in places:
            if (form := forms[fingerprint]) and wanted(form):
                pieces[part] += [texts[part][done[part] : start], form]
                done[part] = end
        return ["".join([*pieces[part], text[done[part] :]]) for part, text in enumerate(texts)]

    @staticmethod
    def _places(texts: Sequence[str], masks: Masks | None) -> list[Place]:
        """The places that do hold a mask. An older worker may have stored the text again, masked in its own way."""
        places = masks.places if masks else ()
        return [place for place in places if _COVER.fullmatch(texts[place.part], place.start, place.end)]


def text_of(data: bytes) -> str:
    """A file as text, from which `bytes_of` gets the same bytes back whatever its encoding."""
    return data.decode(errors="surrogateescape")


def bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
