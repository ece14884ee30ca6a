"""Rewriting the paths that lead into the user's checkout, so that they lead into the clone."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePath
from urllib.parse import quote

MAX_TEXT_BYTES = 16 * 2**20
_MAX_SHEBANG_BYTES = 127
_PYTHON_SHEBANG = re.compile(rb"#!(/[^\n]*/(?:python|pypy)[\d.]*t?)( -\w+)?\r?\n")


class Moves:
    """Folders and their new places. Where folders are nested, the innermost one counts."""

    def __init__(self, folders: Mapping[Path, PurePath]) -> None:
        self.folders = dict(sorted(folders.items(), key=lambda move: -len(move[0].parts)))
        self._spellings = {
            os.fsencode(spell(old)): os.fsencode(spell(new))
            for old, new in self.folders.items()
            for spell in (lambda path: f"file://{quote(os.fsencode(path))}", str)
        }
        names = b"|".join(map(re.escape, self._spellings)) or rb"(?!)"
        # Whole names only: /a/shop is not part of /a/shop-2, or of /b/a/shop.
        self._pattern = re.compile(
            rb"(?:(?<![\w.\x80-\xff-])|(?<=-[IL]))(?:%s)(?![\w.+@~\x80-\xff-])" % names
        )

    def path(self, path: Path) -> PurePath | None:
        """The new place of an absolute path, as it is written or as its links resolve. None if it stays."""
        for spelling in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
            for old, new in self.folders.items():
                if spelling.is_relative_to(old):
                    return new / spelling.relative_to(old)
        return None

    def mentioned_in(self, data: bytes) -> bool:
        return any(name in data for name in self._spellings) and bool(self._pattern.search(data))

    def text(self, name: str, data: bytes) -> bytes:
        """The content of the text file `name`, with its paths moved."""

        def moved(match: re.Match[bytes]) -> bytes:
            new = self._spellings[match[0]]
            # A virtualenv's `activate` quotes its path only if the old one needed that.
            if name.startswith("activate") and data[match.start() - 1 : match.start()] in (b"=", b" "):
                return os.fsencode(shlex.quote(os.fsdecode(new)))
            return new

        return _runnable(self._pattern.sub(moved, data))


def read_text(file: Path) -> bytes | None:
    """A file's content, unless it is binary, very large or unreadable."""
    try:
        if not file.is_file() or file.stat().st_size > MAX_TEXT_BYTES:
            return None
        with file.open("rb") as stream:
            start = stream.read(1024)
            data = start if b"\0" in start else start + stream.read()
    except OSError:
        return None
    return None if b"\0" in data else data


def _runnable(script: bytes) -> bytes:
    """A `#!` line cannot be long or hold a space. Start such a Python script through the shell, as pip does."""
    match = _PYTHON_SHEBANG.match(script)
    if not match or b" /" in match[1] or (b" " not in match[1] and match.end() <= _MAX_SHEBANG_BYTES):
        return script
    python = os.fsencode(shlex.quote(os.fsdecode(match[1]))) + (match[2] or b"")
    return b"#!/bin/sh\n'''exec' %s \"$0\" \"$@\"\n' '''\n%s" % (python, script[match.end() :])
