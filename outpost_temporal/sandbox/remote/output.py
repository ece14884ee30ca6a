"""Copying what processes have put in a remote sandbox's `output` folder to the worker's."""

import os
import shlex
import uuid
from collections.abc import Sequence
from contextlib import suppress

from outpost_temporal.files import write_atomically
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.remote.shell import PIECE_BYTES

# The status is read first and written last, so that a process never seems to have ended before all else is here.
_NOTES = ("status", "reason", "cutoff", "age", "pid")
_STREAMS = ("out", "err")
_MAX_NOTE_BYTES = 32

_FUNCTIONS = """
stream() {{
    [ ! -f "$1" ] || [ ! -s "$1" ] || {{ tail -c "+$2" "$1" | head -c {limit}; }}
    printf {separator}
}}
report() {{
    for note in {notes}; do
        value=
        [ ! -f "output/$1.$note" ] || {{ read -r value <"output/$1.$note" || :; printf '=%s' "$value"; }}
        printf {separator}
    done
    stream "output/$1.out" "$2"
    stream "output/$1.err" "$3"
}}
"""


class OutputRequest:
    """One question to the sandbox about some processes: their notes, and what they have printed since last time."""

    def __init__(self, site: Site, keys: Sequence[str]) -> None:
        self._site = site
        self._offsets = {key: [self._size(f"{key}.{stream}") for stream in _STREAMS] for key in keys}
        self._separator = uuid.uuid4().hex
        self.has_news = False
        self.is_partial = False
        """Whether there was more output than one reply holds."""
        self.ended: list[str] = []

    def _size(self, name: str) -> int:
        with suppress(FileNotFoundError):
            return (self._site.output / name).stat().st_size
        return 0

    @property
    def script(self) -> str:
        functions = _FUNCTIONS.format(limit=PIECE_BYTES, separator=self._separator, notes=" ".join(_NOTES))
        reports = (
            f"report {shlex.quote(key)} {out + 1} {err + 1}" for key, (out, err) in self._offsets.items()
        )
        return functions + "\n".join(reports)

    def take(self, reply: bytes) -> None:
        parts = iter(reply.split(self._separator.encode()))
        for key, offsets in self._offsets.items():
            notes = {name: next(parts, b"") for name in _NOTES}
            streams = [next(parts, b"") for _ in _STREAMS]
            for name, data, offset in zip(_STREAMS, streams, offsets, strict=True):
                self._append(f"{key}.{name}", data, offset)
            if any(len(data) >= PIECE_BYTES for data in streams):
                self.is_partial, notes["status"] = True, b""
            for name in reversed(_NOTES):
                self._note(f"{key}.{name}", notes[name])
            if notes["status"]:
                self.has_news = True
                self.ended.append(key)

    def _append(self, name: str, data: bytes, offset: int) -> None:
        """At an offset, since another worker process on this host may have fetched the same bytes."""
        if data:
            self.has_news = True
            with open(os.open(self._site.output / name, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(offset)
                file.write(data)

    def _note(self, name: str, reported: bytes) -> None:
        path, value = self._site.output / name, reported[1 : 1 + _MAX_NOTE_BYTES]
        if reported and not (path.exists() and (not value or path.read_bytes() == value)):
            write_atomically(path, value)
