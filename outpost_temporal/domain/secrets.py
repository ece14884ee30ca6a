"""Keeping the values of secrets out of everything that is stored, logged or shown."""

import bisect
import functools
import hashlib
import hmac
import json
import re
from collections.abc import Iterable, Iterator

from pydantic import JsonValue

from outpost_temporal.domain.text import well_formed

MIN_SECRET_LENGTH = 8
"""A shorter value, such as the `1` of `CI=1`, is no secret, and masking it would ruin the text."""

MASK = re.compile(r"\[secret ([^][\s]+)\]")
"""What stands in for a value. The group is the name of its variable."""

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|PW|CRED|AUTH", re.IGNORECASE)
_SHORT_WORDS = re.compile(r"[\w ./-]{1,19}")
_ANY_LINE = re.compile(f".{{{MIN_SECRET_LENGTH},}}")
_KEY_LINE = re.compile(r"[\w+/=-]{32,}")


class Masker:
    """Replaces each secret's value by its name.

    A value is recognised in several *forms*: with either line ending, escaped by JSON, and line by line.
    """

    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        self._names: dict[str, list[str]] = {}
        """For each value, the variables that have held it."""
        self._values: dict[str, str] = {}
        """For each form, its value."""
        self._credentials: set[str] = set()
        self._public: set[str] = set()
        self._index()
        self.learn(secrets)

    def learn(self, secrets: Iterable[tuple[str, str]], *, credentials: bool = True) -> None:
        """Mask these too, from now on. The values that `env` names are not `credentials`."""
        changed = False
        for name, padded in secrets:
            if len(value := padded.strip()) < MIN_SECRET_LENGTH:
                continue
            if name not in self._names.setdefault(value, []):
                self._names[value].append(name)
                self._values = dict.fromkeys(_forms(value), value) | self._values | {value: value}
                changed = True
            if credentials and value not in self._credentials:
                self._credentials.add(value)
                changed = True
        if changed:
            self._index()

    def exempt(self, values: Iterable[str]) -> None:
        """Stop masking these values, which the config spells out in `variables`. A credential stays masked."""
        if new := {value.strip() for value in values} - self._public:
            self._public |= new
            self._index()

    def _index(self) -> None:
        public = self._public - self._credentials
        self._masks = {
            form: f"[secret {self._names[value][-1]}]"
            for form, value in self._values.items()
            if value not in public
        }
        self._sorted = sorted(self._masks)
        longest_first = sorted(self._masks, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._by_fingerprint: dict[str, str] = {}
        self.longest_bytes = max((len(well_formed(form).encode()) for form in self._masks), default=0)

    def __call__(self, text: str) -> str:
        if self._holds_any(text):
            text = self._pattern.sub(lambda match: self._masks.get(match[0], "[secret]"), text)
        return text if text.isascii() else well_formed(text)

    def _holds_any(self, text: str) -> bool:
        return any(form in text for form in self._masks)  # Much faster than the pattern.

    def find(self, text: str) -> Iterator[re.Match[str]]:
        """Each piece of `text` that would be masked."""
        return self._pattern.finditer(text) if self._holds_any(text) else iter(())

    def forms_of(self, name: str) -> list[str]:
        """All that the mask with this name may stand for, longest first."""
        forms = [form for form, value in self._values.items() if name in self._names[value]]
        return sorted(forms, key=len, reverse=True)

    def values_of(self, name: str) -> list[str]:
        """Each value that this variable has held."""
        return [value for value, names in self._names.items() if name in names]

    def masks_in(self, text: str) -> list[str]:
        """The masks that `text` spells out, if they name a known secret."""
        return [match[0] for match in MASK.finditer(text) if self.forms_of(match[1])]

    def fingerprint(self, form: str) -> str:
        """A short name by which a worker that has the same value finds this form again."""
        return hmac.digest(_stretched(self._values[form]), _bytes(form), "sha256")[:4].hex()

    def recall(self, fingerprint: str) -> str | None:
        """The form with this fingerprint. None if this worker does not have its value."""
        if fingerprint not in self._by_fingerprint:
            self._by_fingerprint = {self.fingerprint(form): form for form in self._values}
        return self._by_fingerprint.get(fingerprint)

    def is_setting(self, form: str) -> bool:
        """Whether this is a mere setting, such as `production`, that may be published.

        `env` carries tokens as well, so the value must be short words, and its name must not suggest a secret.
        """
        value = self._values[form]
        if value in self._credentials or any(map(_SECRET_NAME.search, self._names[value])):
            return False
        return bool(_SHORT_WORDS.fullmatch(value))

    def data(self, value: JsonValue) -> JsonValue:
        match value:
            case str():
                return self(value)
            case list():
                return [self.data(item) for item in value]
            case dict():
                return {self(key): self.data(item) for key, item in value.items()}
        return value

    def after(self, text: str, start: int) -> str:
        """Mask `text[start:]`, with all of a secret that begins earlier and reaches into it."""
        for match in self._pattern.finditer(text, 0, start + self.longest_bytes):
            if match.start() < start < match.end():
                return self(text[match.start() :])
        return self(text[start:])

    def split(self, text: str) -> tuple[str, str]:
        """Part a stream's text into what is safe to show, masked, and an end that may begin a secret."""
        for at in range(max(0, len(text) - self.longest_bytes), len(text)):
            if self._may_go_on(text[at:]):
                inside = (match for match in self._pattern.finditer(text) if match.start() < at < match.end())
                at = next((match.start() for match in inside), at)
                return self(text[:at]), text[at:]
        return self(text), ""

    def _may_go_on(self, text: str) -> bool:
        """Whether a longer form begins with `text`. If any does, the next in sorted order does."""
        following = bisect.bisect_right(self._sorted, text)
        return following < len(self._sorted) and self._sorted[following].startswith(text)


def is_placeholder(key: str) -> bool:
    """Whether an API key is only what a local server is sent, such as `not-needed`. No vendor's is so short."""
    return bool(_SHORT_WORDS.fullmatch(key))


def spellings(value: str) -> set[bytes]:
    """The forms that give a value away. Of its lines only those count that are a key's body, and not its frame."""
    return set(map(_bytes, _forms(value, _KEY_LINE)))


def _forms(value: str, telling: re.Pattern[str] = _ANY_LINE) -> set[str]:
    """Lines that are `telling` count by themselves, since tools number, indent and filter them."""
    lines = re.split(r"\r?\n", value)
    forms = {value, "\n".join(lines), "\r\n".join(lines)}
    forms |= {line.strip() for line in lines if telling.fullmatch(line.strip())}
    for _ in range(3):  # Up to a JSON file, in a tool call's arguments, in a raw event.
        forms |= {json.dumps(form, ensure_ascii=ascii)[1:-1] for form in forms for ascii in (True, False)}
    return forms | {form.replace("/", "\\/") for form in forms}


@functools.cache
def _stretched(value: str) -> bytes:
    """A slow hash, since fingerprints are stored, and a value may be a password that could be guessed."""
    return hashlib.pbkdf2_hmac("sha256", _bytes(value), b"outpost mask", 20_000)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
