"""Fitting a scrolling log to its terminal. The cursor is never moved, so the log reads the same in a file.

A terminal would wrap a long line to its left edge, where an agent's words could pass for the command's own. So
lines are wrapped or clipped here, and keep their indentation.
"""

import os
import re

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console

from outpost_temporal.cli.terminal import write
from outpost_temporal.domain.text import printable

_MAX_CLIPPED = 300
_MIN_WIDTH = 16
_WORD = re.compile(r" *[^ ]+| +")


class Layout:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._column = 0
        self._held = ""
        """The last word of a stream, which may go on in the next piece."""
        self._indent = 0

    def note(self, text: str, style: str = "") -> None:
        """The command's own words, as they are, so that a command among them can be copied."""
        self.end_line()
        write(self._console, text, style)

    def wrapped(self, indent: int, text: str, style: str = "", *, label: str = "") -> None:
        """All of a text. Its further lines go under the first, after `label`."""
        self.end_line()
        self._put(" " * indent + label, style)
        self._flow(indent + cell_len(label), text, style)
        self.end_line()

    def clipped(self, indent: int, text: str, style: str = "") -> None:
        """As much of one line as fits."""
        shown = " " * indent + printable(text[: 2 * _MAX_CLIPPED]).replace("\n", " ").expandtabs(4).rstrip()
        width = min(self._width() or _MAX_CLIPPED, _MAX_CLIPPED)
        self.note(shown if cell_len(shown) <= width else f"{set_cell_size(shown, width - 1)}…", style)

    def stream(self, indent: int, piece: str) -> None:
        """A piece of a text that goes on until `end_line`."""
        text, self._held, self._indent = self._held + piece, "", indent
        start = len(text[: max(text.rfind(" "), text.rfind("\n")) + 1].rstrip(" "))
        if len(text) - start < (self._width() or 0):
            text, self._held = text[:start], text[start:]
        self._flow(indent, text, "")

    def end_line(self) -> None:
        held, self._held = self._held, ""
        self._flow(self._indent, held, "")
        if self._column:
            self._break()

    def _flow(self, indent: int, text: str, style: str) -> None:
        width = self._width()
        for at, row in enumerate(printable(text).split("\n")):
            if at:
                self._break()
            pending, column = "", self._column or indent
            for word in _WORD.findall(row.expandtabs(4)) if width else filter(None, [row]):
                if width and column + cell_len(word) > width:
                    *whole, word = chop_cells(word.lstrip(" "), max(2, width - indent)) or [""]
                    for part in [pending, *whole] if column > indent else whole:
                        self._put_indented(indent, part, style)
                        self._break()
                    pending, column = "", indent
                pending, column = pending + word, column + cell_len(word)
            self._put_indented(indent, pending, style)

    def _put_indented(self, indent: int, text: str, style: str) -> None:
        if text:
            self._put(text if self._column else " " * indent + text, style)

    def _put(self, text: str, style: str) -> None:
        write(self._console, text, style, end="")
        self._column += cell_len(text)

    def _break(self) -> None:
        write(self._console, "", "")
        self._column = 0

    def _width(self) -> int | None:
        """None for a pipe, a file, or a terminal that does not know. It is asked each time, as windows get resized."""
        try:
            columns = os.get_terminal_size(self._console.file.fileno()).columns
        except (OSError, ValueError):
            return None
        return max(columns, _MIN_WIDTH) if columns else None
