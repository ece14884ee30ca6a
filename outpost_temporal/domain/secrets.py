"""Keeping the values of secrets out of everything that is stored, logged or shown."""

import json
import re
from collections.abc import Iterable

from pydantic import JsonValue

from outpost_temporal.domain.text import well_formed

MIN_SECRET_LENGTH = 8
"""A shorter value, such as the `1` of `CI=1`, is no secret, and masking it would ruin the text."""


class Masker:
    """Replaces each secret's value by its name, also where JSON has escaped it."""

    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        self._names: dict[str, str] = {}
        self.learn(secrets)

    def learn(self, secrets: Iterable[tuple[str, str]]) -> None:
        """Mask these too, from now on."""
        self._names = self._names | {
            form: f"[secret {name}]"
            for name, value in secrets
            if len(value.strip()) >= MIN_SECRET_LENGTH
            for form in (value.strip(), json.dumps(value.strip())[1:-1])
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._beginnings = {form[:length] for form in self._names for length in range(1, len(form))}
        self.longest_bytes = max((len(well_formed(form).encode()) for form in self._names), default=0)

    def __call__(self, text: str) -> str:
        if any(form in text for form in self._names):
            text = self._pattern.sub(lambda match: self._names[match[0]], text)
        return text if text.isascii() else well_formed(text)

    def data(self, value: JsonValue) -> JsonValue:
        match value:
            case str():
                return self(value)
            case list():
                return [self.data(item) for item in value]
            case dict():
                return {self(key): self.data(item) for key, item in value.items()}
        return value

    def in_place(self, data: bytes) -> bytes:
        """Mask a file without moving any of its bytes, on which its format may rely."""
        for form in self._names:
            secret = well_formed(form).encode()
            data = data.replace(secret, b"*" * len(secret))
        return data

    def after(self, text: str, start: int) -> str:
        """Mask `text[start:]`, with all of a secret that begins earlier and reaches into it."""
        for match in self._pattern.finditer(text, 0, start + self.longest_bytes):
            if match.start() < start < match.end():
                return self(text[match.start() :])
        return self(text[start:])

    def split(self, text: str) -> tuple[str, str]:
        """Part a stream's text into what is safe to show, masked, and an end that may begin a secret."""
        for at in range(max(0, len(text) - self.longest_bytes), len(text)):
            if text[at:] in self._beginnings:
                inside = (match for match in self._pattern.finditer(text) if match.start() < at < match.end())
                at = next((match.start() for match in inside), at)
                return self(text[:at]), text[at:]
        return self(text), ""
