"""Turning what a program wrote to a terminal into the text that the terminal would show."""

import io
import re

_CONTROL = re.compile(
    r"\x1b\[([0-?]*)[ -/]*([@-~])"  # A control sequence, with its arguments and its final letter.
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # A window's title, or a link's address.
    r"|\x1b[ -/]*[0-~]|[\r\b\x07]"
)
_MAX_COLUMN = 1000
"""How far a program may move the cursor past the end of a line."""


def as_shown(output: str) -> str:
    """Without colours, and with each line that was redrawn as it was left. Cleared screens stay, as in scrollback."""
    output = output.replace("\r\n", "\n")
    if not _CONTROL.search(output):
        return output
    screen, position = _Screen(), 0
    for control in _CONTROL.finditer(output):
        screen.write(output[position : control.start()])
        screen.obey(control[2] or control[0], control[1] or "")
        position = control.end()
    screen.write(output[position:])
    return screen.text()


class _Screen:
    """Lines of any length, and a cursor. Text that is only appended is not copied, so a huge line stays quick."""

    def __init__(self) -> None:
        self._lines = [io.StringIO()]
        self._row = 0
        self._column = 0

    def write(self, text: str) -> None:
        for number, piece in enumerate(text.split("\n")):
            if number:
                self._row, self._column = self._row + 1, 0
                if self._row == len(self._lines):
                    self._lines.append(io.StringIO())
            if piece:
                line = self._lines[self._row]
                line.write(" " * (self._column - line.seek(0, io.SEEK_END)))
                line.seek(self._column)
                self._column += line.write(piece)

    def obey(self, command: str, argument: str) -> None:
        number = min(int(argument[:9]), _MAX_COLUMN) if argument.isdecimal() else 0
        count = max(1, number)
        if command in "\rEF":
            self._column = 0
        match command:
            case "\b" | "D":
                self._column = max(0, self._column - count)
            case "C":
                self._column += count
            case "G":
                self._column = count - 1
            case "A" | "F":
                self._row = max(0, self._row - count)
            case "B" | "E":
                self._row = min(len(self._lines) - 1, self._row + count)
            case "K":
                self._lines[self._row].truncate(0 if number else self._column)
            case "J" if not number:
                self._lines[self._row].truncate(self._column)
                del self._lines[self._row + 1 :]

    def text(self) -> str:
        return "\n".join(line.getvalue() for line in self._lines)
